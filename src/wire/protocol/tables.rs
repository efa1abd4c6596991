//! The commands for tables, which travel in [corelog's own request](super::admin).

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::base::types::Offset;
use crate::storage::table::{AsOf, Row, wire_form};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TableCommand {
    pub topic: String,
    pub partition: Option<u32>,
    #[serde(with = "wire_form")]
    pub point: AsOf,
    pub request: TableRequest,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TableRequest {
    Get(Vec<Bytes>),
    /// Only an empty answer says that there are no more.
    Scan {
        prefix: Bytes,
        after: Option<Bytes>,
        limit: usize,
    },
    History {
        key: Bytes,
        limit: usize,
    },
    Put {
        key: Bytes,
        value: Option<Bytes>,
        expected: Option<Expected>,
    },
}

/// Where a key's value must be, or `None` if it must have none.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Expected {
    pub offset: Option<Offset>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TableAnswer {
    Rows(#[serde(with = "wire_form")] Vec<Option<Row>>),
    Put {
        partition: u32,
        offset: Offset,
    },
    /// Rows whose values follow the JSON, which would take four times as much for them.
    Detached {
        #[serde(with = "wire_form")]
        rows: Vec<Option<Row>>,
        lengths: Vec<usize>,
    },
}

/// The values that an answer's JSON holds itself.
const MAX_INLINE_BYTES: usize = 16 << 10;

fn values(rows: &mut [Option<Row>]) -> impl Iterator<Item = &mut Bytes> {
    rows.iter_mut().flatten().filter_map(|row| row.value.as_mut())
}

impl TableAnswer {
    /// The answer as it is sent, and the bytes that follow it.
    pub fn detach(self) -> (TableAnswer, Vec<Bytes>) {
        let TableAnswer::Rows(mut rows) = self else { return (self, Vec::new()) };
        let lengths: Vec<_> = values(&mut rows).map(|value| value.len()).collect();
        if lengths.iter().sum::<usize>() <= MAX_INLINE_BYTES {
            return (TableAnswer::Rows(rows), Vec::new());
        }
        let attached = values(&mut rows).map(std::mem::take).filter(|it| !it.is_empty()).collect();
        (TableAnswer::Detached { rows, lengths }, attached)
    }

    pub fn attach(self, mut attached: Bytes) -> Option<TableAnswer> {
        let TableAnswer::Detached { mut rows, lengths } = self else { return Some(self) };
        for (value, len) in values(&mut rows).zip(lengths) {
            *value = (len <= attached.len()).then(|| attached.split_to(len))?;
        }
        Some(TableAnswer::Rows(rows))
    }
}
