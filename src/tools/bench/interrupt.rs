//! Ctrl-C, SIGTERM and a hang-up as a flag, so that a benchmark can stop and clean up.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, ensure};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

/// Whether the user has asked to stop. Clones share the flag. The default one is never set.
#[derive(Clone, Default)]
pub struct Interrupt(Arc<AtomicBool>);

impl Interrupt {
    /// From now on the signals only set the flag. Call this before creating any file.
    pub fn install() -> Result<Interrupt> {
        let interrupt = Interrupt::default();
        for signal in [SIGINT, SIGTERM, SIGHUP] {
            signal_hook::flag::register(signal, interrupt.0.clone())
                .context("cannot handle signals")?;
        }
        Ok(interrupt)
    }

    pub fn is_set(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    /// Fails if the flag is set, so that `?` unwinds through the guards that clean up.
    pub fn check(&self) -> Result<()> {
        ensure!(!self.is_set(), "interrupted before the benchmark ended");
        Ok(())
    }
}
