//! What `corelog get`, `scan`, `history` and `put` ask of a broker. Any node answers.

use crate::base::types::{Error, PartitionId, Result};
use crate::broker::state::Core;
use crate::broker::state::tables::{Answer, Call};
use crate::storage::table::gather::Partitions;
use crate::wire::protocol::tables::{TableAnswer, TableCommand, TableRequest};

/// The most that the rows of one answer take.
const MAX_BYTES: usize = 16 << 20;

pub async fn execute(
    core: &Core,
    TableCommand { topic, partition, point, request }: TableCommand,
) -> Result<TableAnswer> {
    core.broker.catalog.is_current().await;
    let route =
        core.node().routes.load().by_name(&topic).cloned().ok_or(Error::UnknownTopic { topic })?;
    route.check_table()?;
    let indexes = match partition {
        Some(index) => route.placement(index).map(|_| index..index + 1)?,
        None => 0..route.partitions.len() as u32,
    };
    let topic = route.id;
    let (tables, id) = (&core.broker.tables, move |index| PartitionId { topic, index });
    let ask = |index, query, point| async move {
        tables.call(&core.shard, id(index), &Call::Query(query, point)).await.map(Answer::into_page)
    };
    let all = Partitions { indexes, point, ask, max_bytes: MAX_BYTES };
    Ok(match request {
        TableRequest::Get(keys) => TableAnswer::Rows(all.get(keys).await?),
        TableRequest::Scan { prefix, after, limit } => {
            TableAnswer::Rows(all.scan(prefix, after, limit).await?.into_iter().map(Some).collect())
        }
        TableRequest::History { key, limit } => {
            TableAnswer::Rows(all.history(key, limit).await?.into_iter().map(Some).collect())
        }
        TableRequest::Put { key, value, expected } => {
            let index = all.home_of(&key).await?;
            let put = Call::Put(key, expected.map(|it| it.offset), value);
            let Answer::Put(offset) = tables.call(&core.shard, id(index), &put).await? else {
                unreachable!("a put has an offset")
            };
            TableAnswer::Put { partition: index, offset }
        }
    })
}
