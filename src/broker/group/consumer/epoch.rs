//! The epochs of a group, of its assignment and of its members.

/// Counts a group's changes. A member's epoch is that of the last assignment that it reached.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Epoch(pub i32);

impl Epoch {
    pub const JOIN: Epoch = Epoch(0);
    /// A static member has left, and its partitions wait for its return.
    pub const AWAY: Epoch = Epoch(-2);

    /// Wraps around to 1, as the values below have meanings of their own.
    pub(super) fn next(self) -> Epoch {
        Epoch(self.0.checked_add(1).unwrap_or(1))
    }
}

/// All that is durable about a group, apart from its members.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Epochs {
    pub group: Epoch,
    /// The group's epoch when the members' targets were computed.
    pub assignment: Epoch,
}
