//! Checking signed tokens against a set of public keys.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use jsonwebtoken::Validation;
use jsonwebtoken::errors::ErrorKind;
use serde_json::Value;

pub use super::key_set::KeyId;
use super::key_set::{self, FetchedKeys, Key};
use super::{Renewed, certificates};
use crate::base::types::Timestamp;
use crate::settings::{KeySet, OauthSettings, Settings};

/// What a session needs to know of its token.
#[derive(Clone, Copy)]
pub struct Token {
    pub key: KeyId,
    /// From when it was checked.
    pub life: Duration,
}

const MALFORMED: &str = "the token is malformed, or lacks its expiry, audience or issuer";

pub const UNKNOWN_KEY: &str = "the token is not signed by a key of the key set";

enum Keys {
    File(Renewed<Vec<Key>>),
    Fetched(FetchedKeys),
}

pub struct Tokens {
    keys: Keys,
    settings: OauthSettings,
}

impl Tokens {
    /// `None` if nobody can log in with a token.
    pub fn watch(all: &Settings) -> Result<Option<Tokens>> {
        let settings = all.security.oauth.clone();
        let place = all.origins.place(&["sasl.oauthbearer.jwks.endpoint.url"]);
        let keys = match settings.keys.clone() {
            None => return Ok(None),
            Some(KeySet::File(path)) => watch_file(path).map(Keys::File),
            Some(KeySet::Url(url)) => {
                FetchedKeys::start(url, all.key_set_authority(), &settings).map(Keys::Fetched)
            }
        };
        Ok(Some(Tokens { keys: keys.context(place)?, settings }))
    }

    pub fn has_key(&self, id: KeyId) -> bool {
        self.keys().iter().any(|key| key.id == id)
    }

    /// `None` if the key set is in a file.
    pub fn fetched(&self) -> Option<&FetchedKeys> {
        if let Keys::Fetched(keys) = &self.keys { Some(keys) } else { None }
    }

    fn keys(&self) -> Arc<Vec<Key>> {
        match &self.keys {
            Keys::File(keys) => keys.get(),
            Keys::Fetched(keys) => keys.get(),
        }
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
        let keys = self.keys();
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
        Err(UNKNOWN_KEY)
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

fn watch_file(path: std::path::PathBuf) -> Result<Renewed<Vec<Key>>> {
    let shown = path.display().to_string();
    let keys = Renewed::watch(vec![path.clone()], move || {
        let keys = key_set::parse(&certificates::read(&path)?).map_err(|error| {
            anyhow!("{} is not JSON: {error}; give a JSON Web Key Set", path.display())
        })?;
        Ok(keys.unwrap_or_default())
    })?;
    // Only at start-up: later, an empty set is the way to revoke the last key.
    ensure!(
        !keys.get().is_empty(),
        "{shown} has no RSA, EC or Ed25519 key; give a JSON Web Key Set"
    );
    Ok(keys)
}
