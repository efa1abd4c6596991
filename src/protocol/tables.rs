//! The commands for tables, which travel in [corelog's own request](super::admin).

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::table::{AsOf, Row, twin};
use crate::types::Offset;

#[derive(Debug, Serialize, Deserialize)]
pub struct TableCommand {
    pub topic: String,
    pub partition: Option<u32>,
    #[serde(with = "twin")]
    pub point: AsOf,
    pub request: TableRequest,
}

#[derive(Debug, Serialize, Deserialize)]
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
    Rows(#[serde(with = "twin")] Vec<Option<Row>>),
    Put { partition: u32, offset: Offset },
}
