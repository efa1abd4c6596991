//! Erasing deleted records from a journal's files, within `file.delete.delay.ms`.
//!
//! A round marks all that the files hold, and then waits, since a busy journal writes over most of
//! it. It then moves the journal to another file, checkpoints the partitions that need the earlier
//! ones, and zeroes what is left. A deletion waits for at most two rounds.

use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::JournalWriter;
use crate::base::types::Result;
use crate::runtime::io;
use crate::storage::journal::Eraser;
use crate::storage::volume::Deletions;

const TICK: Duration = Duration::from_millis(250);
const STEP: Duration = Duration::from_millis(20);

pub async fn erase_forever(writer: Rc<JournalWriter>, eraser: Eraser, deletions: Arc<Deletions>) {
    while writer.check().is_ok() {
        until_due(&deletions, &eraser).await;
        let _ = writer.guard(erase(&writer, &eraser).await);
    }
}

async fn erase(writer: &JournalWriter, eraser: &Eraser) -> Result<()> {
    while eraser.keep_erasing() {
        if eraser.leave_stale_file() {
            writer.request_frame();
        }
        writer.checkpointer.release_earlier_files();
        // Were the frame that released a file the last, and lost, replay would need the file.
        let erasable = eraser.erasable();
        if !erasable.is_empty() {
            writer.write_another_frame().await?;
            eraser.erase(erasable).await?;
        }
        io::sleep(STEP).await;
        writer.check()?;
    }
    Ok(())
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
