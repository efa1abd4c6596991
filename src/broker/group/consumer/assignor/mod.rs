//! The assignors, which decide who should own each partition.
//!
//! Each gives every partition of every subscribed topic to exactly one of its subscribers, and the
//! same input always gives the same result.

mod range;
#[cfg(test)]
mod tests;
mod uniform;

use super::partitions::{Partitions, Subscriber, TopicSizes};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Assignor {
    #[default]
    Uniform,
    Range,
}

impl Assignor {
    pub fn named(name: &str) -> Option<Assignor> {
        [Assignor::Uniform, Assignor::Range].into_iter().find(|assignor| assignor.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Assignor::Uniform => "uniform",
            Assignor::Range => "range",
        }
    }

    /// Each member's share, in the members' order.
    pub(super) fn assign(
        self,
        subscriptions: &[TopicSizes],
        members: &[Subscriber],
    ) -> Vec<Partitions> {
        match self {
            Assignor::Uniform => uniform::assign(subscriptions, members),
            Assignor::Range => range::assign(subscriptions, members),
        }
    }
}
