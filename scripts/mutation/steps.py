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
        "journal/writer.rs",
        "file.write_durably(position, slices.clone()).await?",
        "file.write(position, slices.clone()).await?",
    ),
    Step(
        "journal-file-name",
        "journal/files.rs",
        "file::sync_directory(&self.volume.path.join(DIRECTORY)).await?",
    ),
    Step("journal-pre-write-sync", "journal/files.rs", "Ok(file.sync().await?)", "Ok(())"),
    Step("kept-journal-sync", "journal/files.rs", "kept_file.sync().await?"),
    Step("journal-directory-name", "journal/files.rs", "file::sync_directory(drive).await?"),
    Step("list-new-file", "journal/files.rs", "self.list(slot, Some(0)).await?"),
    Step("unlist-before-removal", "journal/files.rs", "stock.list(slot, None).await?"),
    Step("journal-seal", "log/checkpoint.rs", "self.seal()"),
    Step("generation-check", "journal/replay.rs", "frame.header.generation == generation", "true"),
    Step("run-check", "journal/replay.rs", "frame.header.run == run", "true"),
    Step(
        "frame-checksum",
        "journal/replay.rs",
        "crc_fast::crc32_iscsi(payload) == self.crc",
        "true",
    ),
    Step("replay-sync", "journal/replay.rs", "source.sync(path).await?"),
    Step(
        "wait-for-checkpoint",
        "log/checkpoint.rs",
        "self.pins.values().next().map_or(current, |pin| pin.generation)",
        "current",
    ),
    Step(
        "wait-for-journal",
        "log/lane.rs",
        "journal.write(frame, oldest_needed).await?",
        "included.drain(..).for_each(|(partition, mark): (Rc<Partition>, _)| "
        "drop(mark.map(|it| partition.on_journaled(it)))); "
        "journal.write(frame, oldest_needed).await?",
    ),
    Step(
        "stop-after-failed-write",
        "log/flush.rs",
        "self.lane.volume.patiently(write).await?",
        "drop(self.lane.volume.patiently(write).await)",
    ),
    Step(
        "segment-durable-flag",
        "log/flush.rs",
        "file.write_durably(range.start.0, slices.clone()).await?",
        "file.write(range.start.0, slices.clone()).await?",
    ),
    Step("wait-for-earlier-writes", "log/flush.rs", "write.0 == end", "write.0 <= end"),
    Step("segment-name", "log/flush.rs", "file::sync_directory(directory).await?"),
    Step(
        "partition-directory-name",
        "log/flush.rs",
        'file::sync_directory(directory.parent().expect("a partition is on a drive")).await?',
    ),
    Step("rest-sync", "log/lifecycle.rs", "Ok(file.sync().await?)", "Ok(())"),
    Step(
        "state-before-trim",
        "log/lifecycle.rs",
        "self.save_state().await?",
        after="let trimmed = async {",
    ),
    Step(
        "state-before-cut",
        "log/lifecycle.rs",
        "self.save_state().await?",
        after="inner.reset_marks(); }",
    ),
    Step(
        "last-block-journaled",
        "log/lifecycle.rs",
        "self.save_state().await",
        "Ok(())",
        after="self.start_segment(&mut self.inner.borrow_mut()); } }",
    ),
    Step(
        "removal-sync",
        "log/lifecycle.rs",
        "file::sync_directory(directory).await.map_err(Error::from)",
        "Ok::<(), Error>(())",
    ),
    Step("state-version-check", "log/replay.rs", "known.state.version >= state.version", "false"),
    Step(
        "wait-for-new-owner",
        "log/transfer.rs",
        "departure.adopted.await.unwrap_or(Err(Error::Closed))?",
    ),
    Step("draft-sync", "log/draft.rs", "file.sync().await?"),
    Step("state-before-swap", "log/swap.rs", "self.save_state().await?"),
    Step("swap-name", "log/swap.rs", "Ok(file::sync_directory(directory).await?)", "Ok(())"),
    Step(
        "draft-name-and-index-removal",
        "log/index.rs",
        "Ok(file::sync_directory(&self.directory).await?)",
        "Ok(())",
    ),
    Step(
        "recovery-sync",
        "log/recovery.rs",
        "Ok(file.sync().await?)",
        "Ok(())",
        after="file.truncate(tail.end().0).await?;",
    ),
    Step(
        "batch-checksum",
        "record/header.rs",
        "computed != u32::from_be_bytes(self.get(CRC))",
        "false",
    ),
    Step("file-checksum", "types/document.rs", "crc == Some(crc_fast::crc32_iscsi(body))", "true"),
    Step("replace-sync", "io/file.rs", "file.sync().await?"),
    Step(
        "replace-name",
        "io/file.rs",
        'sync_directory(path.parent().expect("a file is in a directory")).await',
        "Ok(())",
    ),
    Step("metadata-sync-at-start", "engine/drives.rs", "file::sync_directory(home).await?"),
    Step("data-directory-name", "engine/drives.rs", "file::sync_directory(parent).await", "Ok(())"),
    Step(
        "deletion-sync",
        "engine/topics.rs",
        "Ok(file::sync_directory(&volume.path).await?)",
        "Ok(())",
    ),
    Step(
        "states-before-journals",
        "engine/boot.rs",
        "file.save(drive).await?",
        after="StateFile::at_rest(states);",
    ),
]
