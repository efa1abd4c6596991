//! The formats that hold certificates and keys: PEM, PKCS #12 and JKS.
//!
//! A file's own bytes tell its format. Each problem is a fixed text that follows the file's name,
//! so it cannot hold a password or a part of a key.

mod der;
mod jks;
pub mod pem;
mod pkcs12;
#[cfg(test)]
mod tests;

use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::settings::{Passwords, Secret};

pub type Chain = Vec<CertificateDer<'static>>;
type Problem = &'static str;

const NO_KEY: Problem = "has no private key; give one in PEM, or a key store that has one";
const WRONG_STORE_PASSWORD: Problem = "is damaged, or its password is wrong or missing; check \
                                       ssl.keystore.password or ssl.truststore.password";
const WRONG_KEY_PASSWORD: Problem =
    "has an encrypted key, whose password is wrong or missing; check ssl.key.password";

pub struct Contents {
    /// The key's certificate, and then those of its issuers.
    pub chain: Chain,
    /// As in Java, a store vouches for its trusted entries and for its keys' own certificates.
    pub trusted: Chain,
    /// The first key. A problem with it matters only to those who need the key.
    pub key: Result<PrivateKeyDer<'static>, Problem>,
    pub key_count: usize,
}

impl Contents {
    fn empty() -> Contents {
        Contents { chain: Vec::new(), trusted: Vec::new(), key: Err(NO_KEY), key_count: 0 }
    }

    fn add_key(&mut self, key: Result<PrivateKeyDer<'static>, Problem>, chain: Chain) {
        self.trusted.extend(chain.first().cloned());
        if self.key_count == 0 {
            (self.key, self.chain) = (key, chain);
        }
        self.key_count += 1;
    }
}

pub fn decode(bytes: &[u8], passwords: &Passwords) -> Result<Contents, Problem> {
    match bytes {
        [0xfe, 0xed, 0xfe, 0xed, ..] => jks::decode(bytes, passwords),
        [0xce, 0xce, 0xce, 0xce, ..] => Err(
            "is in Java's JCEKS format; convert it with `keytool -importkeystore -deststoretype \
             pkcs12`",
        ),
        [0x30, 0x80..=0x83, ..] => pkcs12::decode(bytes, passwords),
        _ => pem::decode(&encoding_rs::UTF_8.decode(bytes).0, passwords),
    }
}

/// An elliptic-curve key with `public` as its public part, or `None` for another kind of key.
///
/// Java leaves that part out. ring needs it, and checks that it belongs to the key.
pub fn with_public_part(key: &PrivateKeyDer, public: &[u8]) -> Option<PrivateKeyDer<'static>> {
    use der::{BITS, EXPLICIT, OCTETS, SEQUENCE, der, field};
    const VERSION_1: &[u8] = b"\x02\x01\x01";
    let own = match key {
        PrivateKeyDer::Pkcs8(key) => field(key.secret_pkcs8_der(), 2)?,
        key => key.secret_der(),
    };
    let secret =
        field(own, 1).filter(|it| field(own, 0) == Some(&[1]) && matches!(it.len(), 32 | 48))?;
    let public = der(EXPLICIT + 1, &der(BITS, &[&[0], public].concat()));
    let fields = [VERSION_1, &der(OCTETS, secret), &public].concat();
    Some(PrivateKeyDer::Sec1(der(SEQUENCE, &fields).into()))
}

/// A key has its store's password, unless it is given its own.
fn key_password(Passwords { store, key }: &Passwords) -> &str {
    key.as_ref().or(store.as_ref()).map_or("", Secret::reveal)
}
