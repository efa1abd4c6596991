//! One module for each page, with the changes that the page can make.

pub mod access;
pub mod cores;
pub mod groups;
pub mod message;
pub mod messages;
pub mod overview;
pub mod produce;
pub mod reset;
pub mod tables;
pub mod topic_changes;
pub mod topics;
