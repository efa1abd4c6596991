//! Erasing deleted records from a journal's files, within `file.delete.delay.ms`.
//!
//! A round marks all that the files hold, and then waits, since a busy journal writes over most of
//! it. It then moves the journal to another file, checkpoints the partitions that need the earlier
//! ones, and zeroes what is left. A deletion waits for at most two rounds.

use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Lane;
use crate::base::types::Result;
use crate::runtime::io;
use crate::storage::journal::Eraser;
use crate::storage::volume::Deletions;

const TICK: Duration = Duration::from_millis(250);
const STEP: Duration = Duration::from_millis(20);

impl Lane {
    pub(super) async fn erase_forever(self: Rc<Self>, eraser: Eraser, deletions: Arc<Deletions>) {
        while self.check().is_ok() {
            until_due(&deletions, &eraser).await;
            let _ = self.guard(self.erase(&eraser).await);
        }
    }

    async fn erase(&self, eraser: &Eraser) -> Result<()> {
        while eraser.keep_erasing() {
            if eraser.leave_stale_file() {
                self.request_frame();
            }
            self.schedule.borrow_mut().give_up_earlier_files();
            self.pace();
            // Were the frame that gave a file up the last, and lost, replay would need the file.
            let erasable = eraser.erasable();
            if !erasable.is_empty() {
                self.write_another_frame().await?;
                eraser.erase(erasable).await?;
            }
            io::sleep(STEP).await;
            self.check()?;
        }
        Ok(())
    }
}

async fn until_due(deletions: &Deletions, eraser: &Eraser) {
    let mut due: Option<Instant> = None;
    while due.is_none_or(|due| io::now() < due) {
        io::sleep(TICK).await;
        let wanted = |delay| io::now() + delay / 3;
        if let Some(delay) = deletions.take_if(|delay| due.is_none_or(|due| wanted(delay) < due)) {
            eraser.mark();
            due = Some(wanted(delay));
        }
    }
}
