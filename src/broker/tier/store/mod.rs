//! The few requests that corelog makes of an object store.

mod client;
mod directory;
#[cfg(test)]
pub mod simulated;

use std::ops::Range;

use bytes::Bytes;
pub use client::Client;
use futures_util::future::LocalBoxFuture;

use crate::base::types::{Error, Refusal};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    NotFound,
    Exists,
    /// Another attempt cannot succeed until an operator changes something.
    Refused,
    /// A write may have taken effect, or may yet.
    Unavailable,
    Damaged,
}

/// The message holds no secret.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Fault {
    pub cause: Cause,
    message: String,
}

impl Cause {
    pub fn because(self, message: impl ToString) -> Fault {
        Fault { cause: self, message: message.to_string() }
    }
}

impl From<Fault> for Error {
    fn from(Fault { cause, message }: Fault) -> Error {
        let kind = if cause == Cause::Damaged {
            Refusal::DamagedObject
        } else {
            Refusal::StoreUnavailable
        };
        kind.because(message).into()
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Fault {
        Cause::Unavailable.because(error)
    }
}

pub type Reply<T> = LocalBoxFuture<'static, Result<T, Fault>>;

#[derive(Clone, Copy, PartialEq)]
pub enum Put {
    /// The key is never used for other contents.
    Unique,
    /// It fails with [`Cause::Exists`] if the key is taken.
    IfAbsent,
}

/// A key is a whole path within the bucket. Replies can be awaited on any runtime.
pub trait Store: Send + Sync {
    fn get(&self, key: String, range: Option<Range<u64>>) -> Reply<Bytes>;

    /// The object is durable when this succeeds.
    fn put(&self, key: String, parts: Vec<Bytes>, mode: Put) -> Reply<()>;

    /// The names of the objects in a folder, in any order.
    fn list(&self, folder: String) -> Reply<Vec<String>>;

    fn delete(&self, keys: Vec<String>) -> Reply<()>;

    /// Makes folders, where the store has any. Nothing can be put in one that is missing.
    fn prepare(&self, folders: Vec<String>) -> Reply<()>;
}
