//! Freeing the space of large files in steps.
//!
//! A file system that frees a gigabyte at once can hold up every write to the drive for a tenth of
//! a second. So a large file loses its name while it is open, and then shrinks in the background.

use std::path::Path;
use std::sync::Arc;

use super::Volume;
use crate::base::types::DiskError;
use crate::runtime::io::{self, Access, File, file};

/// What is freed at a time. Tests have small files.
const STEP: u64 = if cfg!(test) { 8 << 10 } else { 16 << 20 };
/// The files of one drive that are open to be freed in the background. Whoever brings another waits
/// while it shrinks, without pauses, which takes about as long as removing it would.
pub(super) const MAX_FILES: usize = 8;

impl Volume {
    /// Removes a file if it exists.
    pub async fn remove(self: &Arc<Self>, path: &Path) -> Result<(), DiskError> {
        let opened = File::open(path, Access::Direct).await;
        file::remove(path).await?;
        if let Ok(opened) = opened {
            self.free(opened).await;
        }
        Ok(())
    }

    /// Starts to free a file that has been removed or replaced. One that still has a name, such as
    /// a hard link that an operator has made, is left whole.
    pub async fn free(self: &Arc<Self>, file: File) {
        let Ok(size @ STEP..) = file.size().await else { return file.close().await };
        let Ok(false) = file.is_linked().await else { return };
        let Ok(place) = self.removals.clone().try_acquire_owned() else {
            return shrink(file, size, || false).await;
        };
        let volume = self.clone();
        io::spawn(async move {
            let (_place, _turn) = (place, volume.removal_turn.lock().await);
            shrink(file, size, || volume.check_space(false).is_ok()).await;
        });
    }
}

async fn shrink(file: File, mut size: u64, may_pause: impl Fn() -> bool) {
    while size > 0 {
        let began = io::now();
        size = size.saturating_sub(STEP);
        // Closing the file frees the rest.
        if file.truncate(size).await.is_err() {
            break;
        }
        if may_pause() {
            io::sleep(io::now() - began).await;
        }
    }
    file.close().await;
}

#[test]
fn a_large_file_shrinks_to_nothing_unless_it_has_another_name() {
    let dir = tempfile::tempdir_in(".").unwrap();
    let [lone, linked, link, late] =
        ["lone", "linked", "link", "late"].map(|name| dir.path().join(name));
    let opened = [&lone, &linked, &late].map(|path| {
        std::fs::write(path, [1; 5 * STEP as usize]).unwrap();
        std::fs::File::open(path).unwrap()
    });
    std::fs::hard_link(&linked, link).unwrap();
    let budget =
        super::Budget { max_bytes: None, journal_bytes: 0, kept_free: None, least_reserve: 0 };
    let volume = Arc::new(Volume::new(dir.path(), budget));

    io::Runtime::light().unwrap().run(async move {
        for path in [lone, linked] {
            volume.remove(&path).await.unwrap();
            assert!(!path.exists());
        }
        let _all_places = volume.removals.acquire_many(MAX_FILES as u32).await;
        volume.remove(&late).await.unwrap();
    });

    assert_eq!(opened.map(|file| file.metadata().unwrap().len()), [0, 5 * STEP, 0]);
}
