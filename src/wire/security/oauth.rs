//! Checking signed tokens against a set of public keys.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::jwk::{AlgorithmParameters, Jwk};
use jsonwebtoken::{DecodingKey, Validation};
use serde_json::Value;
use twox_hash::XxHash3_128;

use super::{Renewed, certificates};
use crate::base::types::Timestamp;
use crate::settings::OauthSettings;

/// A hash of a key's public part.
#[derive(Clone, Copy, PartialEq)]
pub struct KeyId(u128);

struct Key {
    /// The name that tokens give it.
    name: Option<String>,
    id: KeyId,
    decoding: DecodingKey,
}

/// What a session needs to know of its token.
#[derive(Clone, Copy)]
pub struct Token {
    pub key: KeyId,
    /// From when it was checked.
    pub life: Duration,
}

const MALFORMED: &str = "the token is malformed, or lacks its expiry, audience or issuer";

pub struct Tokens {
    keys: Renewed<Vec<Key>>,
    settings: OauthSettings,
}

impl Tokens {
    pub fn watch(path: &Path, settings: OauthSettings) -> Result<Tokens> {
        let path = path.to_owned();
        let lack =
            format!("{} has no RSA, EC or Ed25519 key; give a JSON Web Key Set", path.display());
        let keys = Renewed::watch(vec![path.clone()], move || read_keys(&path))?;
        // Only at start-up: later, an empty set is the way to revoke the last key.
        ensure!(!keys.get().is_empty(), lack);
        Ok(Tokens { keys, settings })
    }

    pub fn has_key(&self, id: KeyId) -> bool {
        self.keys.get().iter().any(|key| key.id == id)
    }

    /// The token's user, or why it is refused.
    pub fn check(&self, token: &str) -> Result<(String, Token), &'static str> {
        let OauthSettings { audiences, issuer, subject_claim, clock_skew, .. } = &self.settings;
        let header =
            jsonwebtoken::decode_header(token).map_err(|_| "the token is no signed JWT")?;
        let mut validation = Validation::new(header.alg);
        (validation.leeway, validation.validate_nbf) = (*clock_skew, true);
        if !audiences.is_empty() {
            validation.set_audience(audiences);
            validation.required_spec_claims.insert("aud".into());
        }
        if let Some(issuer) = issuer {
            validation.set_issuer(&[issuer]);
            validation.required_spec_claims.insert("iss".into());
        }
        let keys = self.keys.get();
        for key in keys.iter().filter(|key| header.kid.is_none() || key.name == header.kid) {
            let decoded = jsonwebtoken::decode::<Value>(token, &key.decoding, &validation);
            return match decoded.as_ref().map_err(|error| error.kind()) {
                Ok(decoded) => {
                    let user = decoded.claims[subject_claim].as_str().filter(|it| !it.is_empty());
                    let user =
                        user.ok_or("the token names no user; see sasl.oauthbearer.sub.claim.name")?;
                    let life = life(&decoded.claims, *clock_skew).ok_or(MALFORMED)?;
                    Ok((user.to_owned(), Token { key: key.id, life }))
                }
                Err(ErrorKind::InvalidSignature | ErrorKind::InvalidAlgorithm) => continue,
                Err(ErrorKind::ExpiredSignature) => Err("the token has expired; get another"),
                Err(ErrorKind::ImmatureSignature) => {
                    Err("the token is not valid yet; check the clocks")
                }
                Err(ErrorKind::InvalidAudience) => {
                    Err("the token is for another audience; see sasl.oauthbearer.expected.audience")
                }
                Err(ErrorKind::InvalidIssuer) => {
                    Err("the token has another issuer; see sasl.oauthbearer.expected.issuer")
                }
                Err(_) => Err(MALFORMED),
            };
        }
        Err("the token is not signed by a key of the key set")
    }
}

/// The time until the token expires. One that is accepted only for the clocks' `skew` gets the rest
/// of that. `None` if a time is no number, which the library would ignore.
fn life(claims: &Value, skew: u64) -> Option<Duration> {
    let now = Timestamp::now().0 as f64 / 1000.0;
    let start = claims.get("nbf").map_or(Some(0.0), Value::as_f64)?;
    let left = claims["exp"].as_f64().filter(|_| start <= now + 1.0 + skew as f64)? - now;
    let left = if left > 0.0 { left } else { (left + skew as f64).max(0.0) };
    Some(Duration::from_secs_f64(left.min(u32::MAX.into())))
}

/// Shared secrets are left out: whoever could read the set could sign with one.
fn read_keys(path: &Path) -> Result<Vec<Key>> {
    let (contents, shown) = (certificates::read(path)?, path.display());
    let text = encoding_rs::UTF_8.decode(&contents).0;
    let set: Value = serde_json::from_str(if text.trim().is_empty() { "{}" } else { &text })
        .map_err(|error| anyhow!("{shown} is not JSON: {error}; give a JSON Web Key Set"))?;
    let usable = |key: &Value| {
        let key: Jwk = serde_json::from_value(key.clone()).ok().filter(|_| key["use"] != "enc")?;
        let is_public = !matches!(key.algorithm, AlgorithmParameters::OctetKey(_));
        let decoding = DecodingKey::from_jwk(&key).ok().filter(|_| is_public)?;
        let id = KeyId(XxHash3_128::oneshot(&serde_json::to_vec(&key.algorithm).ok()?));
        Some(Key { name: key.common.key_id, id, decoding })
    };
    Ok(set["keys"].as_array().into_iter().flatten().filter_map(usable).collect())
}
