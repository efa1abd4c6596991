//! The storage engine. A program that embeds corelog compiles this folder and those before it.
//!
//! An append is acknowledged only when it is durable, and a partition is touched only by the shard
//! that owns it. The modules form a stack: `volume`, `journal`, `log`, `table`, `metadata`,
//! `engine`.
//!
//! It may import from `base` and `runtime`.

pub(crate) mod engine;
pub(crate) mod journal;
pub(crate) mod log;
pub(crate) mod metadata;
pub(crate) mod table;
pub(crate) mod volume;
