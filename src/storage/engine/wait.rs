//! Using the engine from plain threads.

/// Blocks a thread on any of the engine's calls. Async code uses `.await` in its place.
///
/// ```
/// use corelog::{Engine, Wait};
/// # let dir = tempfile::tempdir_in(".")?;
///
/// let engine = Engine::open(&dir).wait()?;
/// engine.close().wait()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub trait Wait: Future + Sized {
    /// Blocks until the call has its result.
    fn wait(self) -> Self::Output {
        // Inside a tokio task, its channels would otherwise wait for the task to yield.
        futures_lite::future::block_on(tokio::task::unconstrained(self))
    }
}

impl<F: Future> Wait for F {}
