//! PKCS #12 stores, and keys that are encrypted in the same ways.

use p12_keystore::error::Error;
use p12_keystore::{Certificate, KeyStore, KeyStoreEntry, Pkcs12Archive, Pkcs12ImportPolicy};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use x509_parser::prelude::{FromDer, X509Certificate};

use super::der::{EXPLICIT, OCTETS, SEQUENCE, der};
use super::{Contents, Problem, WRONG_KEY_PASSWORD, WRONG_STORE_PASSWORD};
use crate::settings::{Passwords, Secret};

const UNKNOWN_STORE: Problem = "is not PEM, JKS or a kind of PKCS #12 that corelog reads; convert \
                                it with `keytool -importkeystore -deststoretype pkcs12`";
const UNKNOWN_CIPHER: Problem = "has a key that is encrypted in a way that corelog does not read; \
                                 convert it with `openssl pkcs8 -topk8 -v2 aes256`";

pub fn decode(bytes: &[u8], passwords: &Passwords) -> Result<Contents, Problem> {
    // One certificate in DER starts as a store does.
    if X509Certificate::from_der(bytes).is_ok() {
        let chain = vec![bytes.to_vec().into()];
        return Ok(Contents { trusted: chain.clone(), chain, ..Contents::empty() });
    }
    // keytool and openssl give a store and its key the same password.
    let password = passwords.store.as_ref().or(passwords.key.as_ref()).map_or("", Secret::reveal);
    let contents = entries(bytes, password, Pkcs12ImportPolicy::Relaxed)?;
    match contents.trusted.is_empty() {
        // `openssl pkcs12 -export -nokeys` does not mark its certificates as trusted.
        true => entries(bytes, password, Pkcs12ImportPolicy::Raw),
        false => Ok(contents),
    }
}

fn entries(bytes: &[u8], password: &str, policy: Pkcs12ImportPolicy) -> Result<Contents, Problem> {
    let store = KeyStore::from_pkcs12(bytes, password, policy).map_err(|error| match error {
        Error::MacError(_) | Error::UnpadError | Error::Pkcs5Error(_) => WRONG_STORE_PASSWORD,
        _ => UNKNOWN_STORE,
    })?;
    let owned = |it: &Certificate| CertificateDer::from(it.as_der().to_vec());
    let mut contents = Contents::empty();
    for (_, entry) in store.entries() {
        match entry {
            KeyStoreEntry::Certificate(certificate) => contents.trusted.push(owned(certificate)),
            KeyStoreEntry::PrivateKeyChain(entry) => {
                let key = PrivateKeyDer::Pkcs8(entry.key().as_der().to_vec().into());
                contents.add_key(Ok(key), entry.certs().iter().map(owned).collect());
            }
            KeyStoreEntry::Secret(_) => {}
        }
    }
    Ok(contents)
}

/// Decrypts an `EncryptedPrivateKeyInfo` of PKCS #8.
///
/// The key is put in a store of its own first. The `pkcs8` crate lacks PBE-SHA1-3DES, which is what
/// Kafka's manual has people use, and the crate for stores has both that and PBES2.
pub fn decrypt_key(encrypted: &[u8], password: &str) -> Result<PrivateKeyDer<'static>, Problem> {
    const VERSION_3: &[u8] = b"\x02\x01\x03";
    const DATA: &[u8] = b"\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x07\x01";
    const SHROUDED_KEY: &[u8] = b"\x06\x0b\x2a\x86\x48\x86\xf7\x0d\x01\x0c\x0a\x01\x02";
    let typed = |kind: &[u8], value: &[u8]| der(SEQUENCE, &[kind, &der(EXPLICIT, value)].concat());
    let list_of = |item: &[u8]| typed(DATA, &der(OCTETS, &der(SEQUENCE, item)));
    let safes = list_of(&list_of(&typed(SHROUDED_KEY, encrypted)));
    let store = der(SEQUENCE, &[VERSION_3, &safes].concat());

    match Pkcs12Archive::from_pkcs12(&store, password).map(|it| it.keys.into_iter().next()) {
        Ok(Some(bag)) => Ok(PrivateKeyDer::Pkcs8(bag.key.as_der().to_vec().into())),
        Err(Error::UnsupportedEncryptionScheme | Error::InvalidParameters) => Err(UNKNOWN_CIPHER),
        Ok(None) | Err(_) => Err(WRONG_KEY_PASSWORD),
    }
}
