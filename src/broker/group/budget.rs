//! Estimates of the memory that groups take, which include the tables' slack.

/// A group's entry, and the first node of its offsets.
pub(super) const GROUP_BYTES: usize = 2 << 10;
/// The first nodes of a group's members.
pub(super) const MEMBER_TABLE_BYTES: usize = 3 << 10;
pub(super) const MEMBER_BYTES: usize = 768;
/// A string in a table, apart from its text.
pub(super) const NAME_BYTES: usize = 80;
