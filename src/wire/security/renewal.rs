//! A value that is loaded from files, and loaded again when they change.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use arc_swap::ArcSwap;

const INTERVAL: Duration = Duration::from_secs(1);
/// A file that is being written may be empty for a moment.
const SETTLING: Duration = Duration::from_millis(250);
/// The value is also loaded once a day, so that a certificate that expires soon is logged.
const CHECKS_PER_DAY: u64 = 24 * 60 * 60;

pub struct Renewed<T>(Arc<ArcSwap<T>>);

impl<T> Clone for Renewed<T> {
    fn clone(&self) -> Self {
        Renewed(self.0.clone())
    }
}

impl<T: Send + Sync + 'static> Renewed<T> {
    /// Later failures of `make` are logged, and leave the value as it is.
    pub fn watch(
        files: Vec<PathBuf>,
        make: impl Fn() -> Result<T> + Send + 'static,
    ) -> Result<Renewed<T>> {
        let names = files.clone();
        // Contents are compared, because modification times miss a swapped link to the directory.
        let read =
            move || Vec::from_iter(files.iter().map(|it| super::certificates::read(it).ok()));
        let mut known = read();
        let value = Arc::new(ArcSwap::from_pointee(make()?));
        let watched = Arc::downgrade(&value);
        let watch = move || {
            for check in 1_u64.. {
                std::thread::sleep(INTERVAL);
                let Some(value) = watched.upgrade() else { return };
                let found = read();
                if found != known {
                    std::thread::sleep(SETTLING);
                    if read() != found {
                        continue;
                    }
                }
                let changed = found.iter().zip(&known).position(|(new, old)| new != old);
                known = found;
                let is_due = changed.is_some() || check.is_multiple_of(CHECKS_PER_DAY);
                match (is_due.then(&make), changed) {
                    (Some(Ok(new)), Some(index)) => {
                        value.store(new.into());
                        tracing::info!("renewed {}", names[index].display());
                    }
                    (Some(Err(error)), _) => tracing::warn!("not renewed: {error:#}"),
                    (Some(Ok(_)), None) | (None, _) => {}
                }
            }
        };
        let builder = std::thread::Builder::new().name("corelog-renewal".into());
        builder.spawn(watch).context("cannot start a thread; raise `ulimit -u`")?;
        Ok(Renewed(value))
    }

    pub fn get(&self) -> Arc<T> {
        self.0.load_full()
    }
}
