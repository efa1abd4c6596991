"""The steps that keep acknowledged records safe, and what the code is without each."""

from typing import NamedTuple


class Step(NamedTuple):
    name: str
    file: str
    code: str
    """An expression that is in the file once, or once with `after` in front of it."""
    instead: str = ""
    after: str = ""


STEPS = [
    Step(
        "journal-durable-flag",
        "storage/journal/writer.rs",
        "file.write_durably(position, slices.clone()).await?",
        "file.write(position, slices.clone()).await?",
    ),
    Step(
        "journal-file-name",
        "storage/journal/files.rs",
        "file::sync_directory(&self.volume.path.join(DIRECTORY)).await?",
    ),
    Step("journal-pre-write-sync", "storage/journal/files.rs", "Ok(file.sync().await?)", "Ok(())"),
    Step("kept-journal-sync", "storage/journal/files.rs", "kept_file.sync().await?"),
    Step(
        "journal-directory-name", "storage/journal/files.rs", "file::sync_directory(drive).await?"
    ),
    Step("list-new-file", "storage/journal/files.rs", "self.list(slot, Some(0)).await?"),
    Step("unlist-before-removal", "storage/journal/files.rs", "stock.list(slot, None).await?"),
    Step("journal-seal", "storage/log/commit/journal_writer.rs", "self.seal()"),
    Step(
        "generation-check",
        "storage/journal/replay.rs",
        "frame.header.generation == generation",
        "true",
    ),
    Step("run-check", "storage/journal/replay.rs", "frame.header.run == run", "true"),
    Step(
        "frame-checksum",
        "storage/journal/replay.rs",
        "crc_fast::crc32_iscsi(payload) == self.crc",
        "true",
    ),
    Step("replay-sync", "storage/journal/replay.rs", "source.sync(path).await?"),
    Step(
        "wait-for-checkpoint",
        "storage/log/commit/checkpoint.rs",
        "schedule.pins.values().next().map_or(current, |pin| pin.generation)",
        "current",
    ),
    Step(
        "wait-for-journal",
        "storage/log/commit/journal_writer.rs",
        "journal.write(frame, oldest_needed).await?",
        "included.drain(..).for_each(|(it, mark): (Rc<dyn Participant>, _)| "
        "drop(mark.map(|mark| it.on_durable(mark)))); journal.write(frame, "
        "oldest_needed).await?",
    ),
    Step(
        "stop-after-failed-write",
        "storage/log/segment/writer.rs",
        "volume.retry_while_full(write).await?",
        "drop(volume.retry_while_full(write).await)",
    ),
    Step(
        "segment-durable-flag",
        "storage/log/segment/writer.rs",
        "file.write_durably(range.start.0, slices.clone()).await?",
        "file.write(range.start.0, slices.clone()).await?",
    ),
    Step(
        "wait-for-earlier-writes",
        "storage/log/segment/flush.rs",
        "write.0 == end",
        "write.0 <= end",
    ),
    Step(
        "segment-name",
        "storage/log/files.rs",
        "file::sync_directory(directory).await?",
        after="Access::Direct).await?;",
    ),
    Step(
        "partition-directory-name",
        "storage/log/files.rs",
        'file::sync_directory(directory.parent().expect("a partition is on a drive")).await?',
    ),
    Step("deactivation-sync", "storage/log/segment/writer.rs", "Ok(file.sync().await?)", "Ok(())"),
    Step(
        "state-before-trim",
        "storage/log/partition/removal.rs",
        "self.writer.save_state().await?",
        after="let trimmed = async {",
    ),
    Step(
        "state-before-truncation",
        "storage/log/partition/removal.rs",
        "self.writer.save_state().await?",
        after="drop(lock);",
    ),
    Step(
        "last-block-journaled",
        "storage/log/segment/writer.rs",
        "self.save_state().await",
        "Ok(())",
        after="self.start_segment(); } }",
    ),
    Step(
        "removal-sync",
        "storage/log/files.rs",
        "file::sync_directory(directory).await.map_err(Error::from)",
        "Ok::<(), Error>(())",
    ),
    Step(
        "state-version-check",
        "storage/log/recovery/replay.rs",
        "known.state.version >= state.version",
        "false",
    ),
    Step(
        "wait-for-new-owner",
        "storage/log/partition/transfer.rs",
        "departure.adopted.await.unwrap_or(Err(Error::Closed))?",
    ),
    Step("temporary-segment-sync", "storage/log/segment/temporary.rs", "file.sync().await?"),
    Step("state-before-swap", "storage/log/partition/swap.rs", "self.writer.save_state().await?"),
    Step(
        "swap-name", "storage/log/files.rs", "Ok(file::sync_directory(directory).await?)", "Ok(())"
    ),
    Step(
        "index-removal-sync",
        "storage/log/segment/index.rs",
        "Ok(file::sync_directory(&self.context.directory).await?)",
        "Ok(())",
    ),
    Step(
        "recovery-sync",
        "storage/log/recovery/mod.rs",
        "Ok(file.sync().await?)",
        "Ok(())",
        after="file.truncate(tail.end().0).await?;",
    ),
    Step(
        "batch-checksum",
        "base/record/header.rs",
        "computed != u32::from_be_bytes(self.get(CRC))",
        "false",
    ),
    Step(
        "snapshot-takes-free-name",
        "storage/engine/metadata_file.rs",
        "obsolete.contains(&SNAPSHOTS[0])",
        "false",
    ),
    Step(
        "file-checksum",
        "base/types/document.rs",
        "crc == Some(crc_fast::crc32_iscsi(body))",
        "true",
    ),
    Step("replace-sync", "runtime/io/file.rs", "file.sync().await?"),
    Step(
        "replace-name",
        "runtime/io/file.rs",
        'sync_directory(path.parent().expect("a file is in a directory")).await',
        "Ok(())",
    ),
    Step("metadata-sync-at-start", "storage/engine/drives.rs", "file::sync_directory(home).await?"),
    Step(
        "data-directory-name",
        "storage/engine/drives.rs",
        "file::sync_directory(parent).await",
        "Ok(())",
    ),
    Step(
        "deletion-sync",
        "storage/engine/topics.rs",
        "Ok(file::sync_directory(&volume.path).await?)",
        "Ok(())",
    ),
    Step(
        "states-before-journals",
        "storage/engine/boot.rs",
        "file.save(drive).await?",
        after="StateFile::clean(states);",
    ),
]
