//! JSON Web Key Sets: the public keys that sign tokens.

mod download;
mod refresh;
mod transport;

use jsonwebtoken::DecodingKey;
use jsonwebtoken::jwk::{AlgorithmParameters, Jwk};
use serde_json::Value;
use twox_hash::XxHash3_128;

pub use refresh::FetchedKeys;

/// A hash of a key's public part.
#[derive(Clone, Copy, PartialEq)]
pub struct KeyId(u128);

pub struct Key {
    /// The name that tokens give it.
    pub name: Option<String>,
    pub id: KeyId,
    pub decoding: DecodingKey,
}

/// The keys that can check a signature, or `None` if the document has no list of keys.
///
/// Shared secrets are left out: whoever could read the set could sign with one.
pub fn parse(contents: &[u8]) -> serde_json::Result<Option<Vec<Key>>> {
    let text = encoding_rs::UTF_8.decode(contents).0;
    let set: Value = serde_json::from_str(if text.trim().is_empty() { "{}" } else { &text })?;
    let usable = |key: &Value| {
        let key: Jwk = serde_json::from_value(key.clone()).ok().filter(|_| key["use"] != "enc")?;
        let is_public = !matches!(key.algorithm, AlgorithmParameters::OctetKey(_));
        let decoding = DecodingKey::from_jwk(&key).ok().filter(|_| is_public)?;
        let id = KeyId(XxHash3_128::oneshot(&serde_json::to_vec(&key.algorithm).ok()?));
        Some(Key { name: key.common.key_id, id, decoding })
    };
    Ok(set["keys"].as_array().map(|keys| keys.iter().filter_map(usable).collect()))
}
