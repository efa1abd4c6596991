//! The Redis protocol, without I/O: framing, commands, and what each does to a partition's table.
//!
//! A request is read as a [`Command`]. One that concerns keys is a list of *steps*, which may be
//! sent to another node. The steps for one partition run as one edit, and are stored as one batch.

mod action;
mod command;
mod execute;
mod frame;
mod hash;
mod keyed;
mod keyspace;
mod listing;
mod parse;
mod reply;
pub mod script;
mod spec;
mod string;

pub use action::{Action, Combine, Queued, Script, Step, Transaction};
pub use command::{Command, Eval, Local, Login, Source};
pub use execute::run;
pub use frame::Requests;
pub use reply::{Encoded, Reply, Version};
pub use spec::is_well_formed;
