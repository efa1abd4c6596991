//! SCAN and DBSIZE, which go through the whole table.

use bytes::Bytes;

use super::topic;
use crate::base::types::{PartitionId, Result};
use crate::broker::state::Core;
use crate::broker::state::tables::{Answer, Call};
use crate::runtime::io;
use crate::storage::table::{AsOf, Page, Query};
use crate::wire::redis::{Reply, matches};

const KEYS_PER_YIELD: usize = 64;

async fn ask(core: &Core, id: PartitionId, query: Query) -> Result<Page> {
    let call = Call::Query(query, AsOf::Now);
    core.broker.tables.call(&core.shard, id, &call).await.map(Answer::into_page)
}

pub(super) async fn size(core: &Core) -> Result<Reply> {
    let (route, mut count) = (topic(core).await?, 0);
    for index in 0..route.partitions.len() as u32 {
        count += ask(core, PartitionId { topic: route.id, index }, Query::Count).await?.count;
    }
    Ok(Reply::Integer(count as i64))
}

pub(super) async fn scan(
    core: &Core,
    cursor: u64,
    pattern: Option<Bytes>,
    limit: usize,
) -> Result<Reply> {
    let (route, cursors) = (topic(core).await?, &core.broker.cursors);
    let position = if cursor == 0 { Some((0, None)) } else { cursors.get(cursor) };
    let Some((index, after)) = position else {
        let message = "invalid cursor: it is another node's, or too old; start again at 0";
        return Ok(Reply::error(message));
    };
    let pattern = pattern.unwrap_or(Bytes::from_static(b"*"));
    let prefix =
        pattern.slice(..pattern.iter().take_while(|byte| !b"*?[\\".contains(byte)).count());
    let query = Query::Scan { prefix, after, limit, values: false };
    let page = ask(core, PartitionId { topic: route.id, index }, query).await?;
    let place = match page.rest {
        Some(Query::Scan { after, .. }) => {
            Some((index, after.map(|key| Bytes::copy_from_slice(&key))))
        }
        _ => (index + 1 < route.partitions.len() as u32).then_some((index + 1, None)),
    };
    let next = place.map_or(0, |place| cursors.issue(place));
    let mut keys = Vec::new();
    for rows in page.rows.chunks(KEYS_PER_YIELD) {
        let matching = rows.iter().filter(|row| matches(&pattern, &row.key));
        keys.extend(matching.map(|row| Reply::Bulk(row.key.clone())));
        io::yield_now().await;
    }
    Ok(Reply::Array(vec![Reply::text(next.to_string()), Reply::Array(keys)]))
}
