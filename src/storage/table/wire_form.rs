//! How rows and points travel between nodes, and to the commands: `#[serde(with = "wire_form")]`.
//!
//! The public types have no serde form. It would be a promise to embedders, and a new field would
//! change what nodes send. Each has a wire form here, whose layout is fixed.

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::row::{AsOf, Row};
use crate::base::record::Header;
use crate::base::types::{Offset, Timestamp};

pub trait HasWireForm {
    type WireForm: Serialize + DeserializeOwned;

    fn to_wire(&self) -> Self::WireForm;

    fn from_wire(sent: Self::WireForm) -> Self;
}

pub fn serialize<S: Serializer>(
    value: &impl HasWireForm,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    value.to_wire().serialize(serializer)
}

pub fn deserialize<'de, T: HasWireForm, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<T, D::Error> {
    T::WireForm::deserialize(deserializer).map(T::from_wire)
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

impl HasWireForm for AsOf {
    type WireForm = SentAsOf;

    fn to_wire(&self) -> SentAsOf {
        match *self {
            AsOf::Now => SentAsOf::Now,
            AsOf::Offset(offset) => SentAsOf::Offset(offset),
            AsOf::Time(time) => SentAsOf::Time(time),
        }
    }

    fn from_wire(sent: SentAsOf) -> AsOf {
        match sent {
            SentAsOf::Now => AsOf::Now,
            SentAsOf::Offset(offset) => AsOf::Offset(offset),
            SentAsOf::Time(time) => AsOf::Time(time),
        }
    }
}

impl HasWireForm for Row {
    type WireForm = SentRow;

    fn to_wire(&self) -> SentRow {
        let Row { partition, offset, timestamp, key, value, headers } = self.clone();
        let headers = headers.into_iter().map(|Header { name, value }| (name, value)).collect();
        SentRow { partition, offset, timestamp, key, value, headers }
    }

    fn from_wire(SentRow { partition, offset, timestamp, key, value, headers }: SentRow) -> Row {
        let headers = headers.into_iter().map(|(name, value)| Header { name, value }).collect();
        Row { partition, offset, timestamp, key, value, headers }
    }
}

impl<T: HasWireForm> HasWireForm for Option<T> {
    type WireForm = Option<T::WireForm>;

    fn to_wire(&self) -> Self::WireForm {
        self.as_ref().map(T::to_wire)
    }

    fn from_wire(sent: Self::WireForm) -> Self {
        sent.map(T::from_wire)
    }
}

impl<T: HasWireForm> HasWireForm for Vec<T> {
    type WireForm = Vec<T::WireForm>;

    fn to_wire(&self) -> Self::WireForm {
        self.iter().map(T::to_wire).collect()
    }

    fn from_wire(sent: Self::WireForm) -> Self {
        sent.into_iter().map(T::from_wire).collect()
    }
}
