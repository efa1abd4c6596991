//! Checking signed tokens against a set of public keys.

use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::jwk::{AlgorithmParameters, Jwk};
use jsonwebtoken::{DecodingKey, Validation};
use serde_json::Value;

use super::{Renewed, certificates};
use crate::settings::OauthSettings;

/// Each with its id.
type Keys = Vec<(Option<String>, DecodingKey)>;

pub struct Tokens {
    keys: Renewed<Keys>,
    settings: OauthSettings,
}

impl Tokens {
    pub fn watch(path: &Path, settings: OauthSettings) -> Result<Tokens> {
        let path = path.to_owned();
        Ok(Tokens { keys: Renewed::watch(vec![path.clone()], move || read_keys(&path))?, settings })
    }

    /// The token's user, or why it is refused.
    pub fn check(&self, token: &str) -> Result<String, &'static str> {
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
        for (_, key) in keys.iter().filter(|(id, _)| header.kid.is_none() || *id == header.kid) {
            let decoded = jsonwebtoken::decode::<Value>(token, key, &validation);
            return match decoded.as_ref().map_err(|error| error.kind()) {
                Ok(decoded) => (decoded.claims[subject_claim].as_str())
                    .filter(|user| !user.is_empty())
                    .map(str::to_owned)
                    .ok_or("the token names no user; see sasl.oauthbearer.sub.claim.name"),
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
                Err(_) => Err("the token is malformed, or lacks its expiry, audience or issuer"),
            };
        }
        Err("the token is not signed by a key of the key set")
    }
}

/// Shared secrets are left out: whoever could read the set could sign with one.
fn read_keys(path: &Path) -> Result<Keys> {
    let (contents, shown) = (certificates::read(path)?, path.display());
    let set: Value = serde_json::from_str(&encoding_rs::UTF_8.decode(&contents).0)
        .map_err(|error| anyhow!("{shown} is not JSON: {error}; give a JSON Web Key Set"))?;
    let usable = |key: &Value| {
        let key: Jwk = serde_json::from_value(key.clone()).ok().filter(|_| key["use"] != "enc")?;
        let is_public = !matches!(key.algorithm, AlgorithmParameters::OctetKey(_));
        Some((key.common.key_id.clone(), DecodingKey::from_jwk(&key).ok().filter(|_| is_public)?))
    };
    let keys: Keys = set["keys"].as_array().into_iter().flatten().filter_map(usable).collect();
    ensure!(!keys.is_empty(), "{shown} has no RSA, EC or Ed25519 key; give a JSON Web Key Set");
    Ok(keys)
}
