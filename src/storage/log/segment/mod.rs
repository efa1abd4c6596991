//! A partition's segments: which exist, their indexes, and writing the active one.
//!
//! Only [`SegmentSet`] changes the list of segments, and only [`SegmentWriter`] writes to the
//! active one. A sealed segment's file never changes; compaction and repair replace it whole.

mod flush;
mod index;
mod set;
mod space;
mod staging;
mod temporary;
mod writer;

pub use index::SegmentIndex;
pub use set::SegmentSet;
pub use temporary::{STEP, TempSegment};
pub use writer::SegmentWriter;
