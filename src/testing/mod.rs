//! Simulations and fuzz targets. They run the real code, and are in no release build.
//!
//! A seed decides everything that happens in a simulation, so every failure can be replayed.
//!
//! It may import from every other folder.

#[doc(hidden)]
pub mod fuzzing;
#[cfg(test)]
mod seeds;
#[cfg(test)]
mod simulation;
