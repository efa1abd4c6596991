//! Reading a partition by offset and by time.
//!
//! A read returns whole batches, and checks whatever has been on the disk. It takes the quick way
//! through the caches first, and at any trouble repeats that part as a verification scan. A read
//! during which segments were dropped or replaced starts again.

mod aborted;
mod cursors;
mod fetched;
#[cfg(feature = "broker")]
mod follower;
#[cfg(feature = "broker")]
mod gaps;
mod offloaded;
mod pieces;
mod reader;
mod scan;
mod seek;
mod time;
mod verification;

#[cfg(feature = "broker")]
pub use cursors::Cursor;
pub use fetched::Fetched;
pub use pieces::Pieces;
pub use reader::{Reach, Reader};
pub use scan::{Scan, Sources};
pub use verification::scrub;
#[cfg(feature = "broker")]
pub use verification::{Step, Verification};
