//! How rows and points travel between nodes, and to the commands: `#[serde(with = "twin")]`.
//!
//! The public types have no serde form. It would be a promise to embedders, and a new field would
//! change what nodes send. Each has a twin here, whose layout stays.

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{AsOf, Row};
use crate::base::record::Header;
use crate::base::types::{Offset, Timestamp};

pub trait Twinned {
    type Twin: Serialize + DeserializeOwned;

    fn to_twin(&self) -> Self::Twin;

    fn from_twin(twin: Self::Twin) -> Self;
}

pub fn serialize<S: Serializer>(value: &impl Twinned, serializer: S) -> Result<S::Ok, S::Error> {
    value.to_twin().serialize(serializer)
}

pub fn deserialize<'de, T: Twinned, D: Deserializer<'de>>(deserializer: D) -> Result<T, D::Error> {
    T::Twin::deserialize(deserializer).map(T::from_twin)
}

/// Append only: nodes send these by position.
#[derive(Serialize, Deserialize)]
pub enum SentAsOf {
    Now,
    Offset(Offset),
    Time(Timestamp),
}

/// Nodes send the fields by position.
#[derive(Serialize, Deserialize)]
pub struct SentRow {
    partition: u32,
    offset: Offset,
    timestamp: Timestamp,
    key: Bytes,
    value: Option<Bytes>,
    headers: Vec<(String, Option<Bytes>)>,
}

impl Twinned for AsOf {
    type Twin = SentAsOf;

    fn to_twin(&self) -> SentAsOf {
        match *self {
            AsOf::Now => SentAsOf::Now,
            AsOf::Offset(offset) => SentAsOf::Offset(offset),
            AsOf::Time(time) => SentAsOf::Time(time),
        }
    }

    fn from_twin(twin: SentAsOf) -> AsOf {
        match twin {
            SentAsOf::Now => AsOf::Now,
            SentAsOf::Offset(offset) => AsOf::Offset(offset),
            SentAsOf::Time(time) => AsOf::Time(time),
        }
    }
}

impl Twinned for Row {
    type Twin = SentRow;

    fn to_twin(&self) -> SentRow {
        let Row { partition, offset, timestamp, key, value, headers } = self.clone();
        let headers = headers.into_iter().map(|Header { name, value }| (name, value)).collect();
        SentRow { partition, offset, timestamp, key, value, headers }
    }

    fn from_twin(SentRow { partition, offset, timestamp, key, value, headers }: SentRow) -> Row {
        let headers = headers.into_iter().map(|(name, value)| Header { name, value }).collect();
        Row { partition, offset, timestamp, key, value, headers }
    }
}

impl<T: Twinned> Twinned for Option<T> {
    type Twin = Option<T::Twin>;

    fn to_twin(&self) -> Self::Twin {
        self.as_ref().map(T::to_twin)
    }

    fn from_twin(twin: Self::Twin) -> Self {
        twin.map(T::from_twin)
    }
}

impl<T: Twinned> Twinned for Vec<T> {
    type Twin = Vec<T::Twin>;

    fn to_twin(&self) -> Self::Twin {
        self.iter().map(T::to_twin).collect()
    }

    fn from_twin(twin: Self::Twin) -> Self {
        twin.into_iter().map(T::from_twin).collect()
    }
}
