//! The storage against the test suite of openraft.
