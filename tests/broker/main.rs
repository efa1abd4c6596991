//! The broker as its users meet it: the real binary, over TCP.

#[path = "../support/mod.rs"]
mod support;

mod cluster;
mod operation;
mod protocol;
mod security;
