//! Reading, checking and repairing the data directories of a broker that is not running.
//!
//! Files are read with ordinary system calls and opened for reading only, so a read-only mount will
//! do. The engine's own decoders interpret them. Only `repair` and `rescue` change a directory,
//! `backup` makes a new one, and `set_aside` deletes what has been recovered.

mod backup;
mod disk;
mod drive;
mod finding;
mod image;
mod inspect;
mod inventory;
mod journals;
mod local_log;
mod locked;
mod member;
mod naming;
mod repair;
mod rescue;
mod set_aside;
mod users;
mod verify;

pub use backup::{Backup, Commits, LogCopy};
pub use finding::{Finding, Severity};
pub use inspect::{Item, inspect};
pub use inventory::Inventory;
pub use local_log::{LocalLog, NO_END, Piece};
pub use locked::LockedDirs;
pub use repair::{Plan, Rebuild, finish_repair, plan_repair};
pub use rescue::{Adoption, Fate, LostReplica, Rescue};
pub use set_aside::{LocalPartition, NodeCopy, RecordsFile, recognize_drive};
pub use users::Users;
pub use verify::{Verification, verify};

/// Where a repair builds its files. Nothing reads it until it is renamed.
const STAGING: &str = "repair.staging";
/// Holds a directory for each repair, with the files that it replaced or removed.
const ORIGINALS: &str = "repair.originals";
/// Marks a `set-aside/<number>` that holds what a rescue replaced, and is no copy of the node.
const REPLACED: &str = "replaced";
