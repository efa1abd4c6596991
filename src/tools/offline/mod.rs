//! Reading, checking and repairing the data directories of a broker that is not running.
//!
//! Files are read with ordinary system calls and opened for reading only, so a read-only mount
//! will do. What their bytes mean is left to the engine's own decoders. Only `repair` and `rescue`
//! change a directory, `backup` makes a new one, and `set_aside` deletes what has been recovered.

mod backup;
mod claim;
mod disk;
mod drive;
mod finding;
mod held;
mod image;
mod inspect;
mod journals;
mod member;
mod naming;
mod repair;
mod rescue;
mod set_aside;
mod survey;
mod users;
mod verify;

pub use backup::{Backup, Commits, LogCopy};
pub use claim::Claim;
pub use finding::{Finding, Severity};
pub use held::{HeldLog, NO_END, Piece};
pub use inspect::{Item, inspect};
pub use repair::{Plan, Rebuild, finish_repair, plan_repair};
pub use rescue::{Adoption, Fate, LostReplica, Rescue};
pub use set_aside::{HeldPartition, NodeCopy, RecordsFile, recognize_drive};
pub use survey::Survey;
pub use users::Users;
pub use verify::{Verdict, verify};

/// Where a repair builds its files. Until it is renamed, it means nothing.
const STAGING: &str = "repair.staging";
/// Holds a directory for each repair, with the files that it replaced or removed.
const ORIGINALS: &str = "repair.originals";
/// Marks a `set-aside/<number>` that holds what a healing replaced, and is no copy of the node.
const REPLACED: &str = "replaced";
