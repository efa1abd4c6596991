//! Finding offloaded records by their timestamps.

use std::ops::Range;
use std::rc::Rc;

use super::bucket::{BlockContents, Object, RemoteLog};
use super::reader::Reader;
use super::store::Fault;
use crate::base::types::{Error, Offset, PartitionId, Timestamp};

/// The first block from `from` on that has a record of `time` or later, with its offsets.
async fn block_reaching(
    reader: &Rc<Reader>,
    log: &RemoteLog,
    mut from: Offset,
    time: Timestamp,
) -> Result<Option<(Rc<BlockContents>, Range<Offset>)>, Fault> {
    while from < log.offsets.end {
        if let Some(page) = log.page_at(from).filter(|it| it.max_timestamp < time) {
            from = page.end;
            continue;
        }
        let object = reader.object(log, from).await?;
        let mut places = object.block_at(from)..object.blocks.len();
        if let Some(place) = places.find(|it| object.blocks[*it].max_timestamp >= time) {
            return Ok(Some((reader.contents(&object, place).await?, object.offsets_of(place))));
        }
        from = object.offsets.end;
    }
    Ok(None)
}

pub async fn find_time(
    reader: &Rc<Reader>,
    id: PartitionId,
    offsets: Range<Offset>,
    time: Timestamp,
) -> Result<Option<(Offset, Timestamp)>, Fault> {
    let (log, mut from) = (reader.log(id, &offsets).await?, offsets.start);
    while let Some((contents, within)) = block_reaching(reader, &log, from, time).await? {
        for batch in contents.batches().take_while(|it| it.header.base_offset() < within.end) {
            if let Some(found) =
                batch.first_at_or_after(time, from).map_err(Error::invalid_records)?
            {
                return Ok(Some(found).filter(|(offset, _)| *offset < offsets.end));
            }
        }
        from = within.end;
    }
    Ok(None)
}

/// Records after `offsets` may count too.
pub async fn latest_time(
    reader: &Rc<Reader>,
    id: PartitionId,
    offsets: Range<Offset>,
) -> Result<Timestamp, Fault> {
    let log = reader.log(id, &offsets).await?;
    let object = reader.object(&log, offsets.start).await?;
    let (first, mut times) = (object.block_at(offsets.start), Vec::new());
    // The first block may hold records that have been deleted.
    for batch in reader.contents(&object, first).await?.batches() {
        let records = batch.records().map_err(Error::invalid_records)?;
        times.extend(
            records.iter().filter(|it| offsets.contains(&it.offset)).map(|it| it.timestamp).max(),
        );
    }
    times.extend(object.blocks[first + 1..].iter().map(|it| it.max_timestamp));
    let (mut later, mut pages) =
        (log.recent.clone(), log.pages.iter().filter(|it| it.end > offsets.start));
    if let Some(page) = pages.next() {
        later.extend(reader.page(page).await?.iter().map(|it| Object::clone(it)));
    }
    times.extend(
        later.iter().filter(|it| it.offsets.start >= object.offsets.end).map(Object::max_timestamp),
    );
    Ok(pages.map(|it| it.max_timestamp).chain(times).fold(Timestamp::NONE, Ord::max))
}
