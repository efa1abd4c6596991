//! `corelog bench`, run as a user runs it. These tests check values and clean-up, never speed.

#[path = "../support/mod.rs"]
mod support;

mod broker;
mod disk;
mod log;
