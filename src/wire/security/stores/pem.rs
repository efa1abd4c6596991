//! PEM text, however it was indented or joined, with a key that may be encrypted.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use rustls::pki_types::PrivateKeyDer;

use super::{Contents, Problem, key_password, pkcs12};
use crate::settings::Passwords;

pub const DAMAGED: Problem = "is damaged PEM; copy it again";
const OLD_ENCRYPTION: Problem =
    "has a key in OpenSSL's old encrypted format; convert it with `openssl pkcs8 -topk8`";

/// The label and the body of each section. Text between the sections is skipped.
pub fn sections(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.split("-----BEGIN ").skip(1).map(|section| {
        let (label, rest) = section.split_once("-----").unwrap_or((section, ""));
        // A section that is cut short has no body.
        (label, rest.split_once("-----END ").map_or("", |(body, _)| body))
    })
}

pub fn bytes(body: &str) -> Result<Vec<u8>, Problem> {
    let decoded = STANDARD.decode(body.split_whitespace().collect::<String>());
    decoded.ok().filter(|bytes| !bytes.is_empty()).ok_or(DAMAGED)
}

pub fn decode(text: &str, passwords: &Passwords) -> Result<Contents, Problem> {
    let mut contents = Contents::empty();
    for (label, body) in sections(text) {
        if label == "CERTIFICATE" {
            contents.chain.push(bytes(body)?.into());
        } else if label.ends_with("PRIVATE KEY") && contents.key_count == 0 {
            (contents.key, contents.key_count) = (key(label, body, passwords), 1);
        }
    }
    Ok(Contents { trusted: contents.chain.clone(), ..contents })
}

fn key(label: &str, body: &str, passwords: &Passwords) -> Result<PrivateKeyDer<'static>, Problem> {
    match label {
        _ if body.contains("Proc-Type:") => Err(OLD_ENCRYPTION),
        "ENCRYPTED PRIVATE KEY" => pkcs12::decrypt_key(&bytes(body)?, key_password(passwords)),
        "RSA PRIVATE KEY" => Ok(PrivateKeyDer::Pkcs1(bytes(body)?.into())),
        "EC PRIVATE KEY" => Ok(PrivateKeyDer::Sec1(bytes(body)?.into())),
        _ => Ok(PrivateKeyDer::Pkcs8(bytes(body)?.into())),
    }
}
