//! Java's JKS stores, as `sun.security.provider.JavaKeyStore` writes them.
//!
//! The `jks` crate allocates by the counts in a file before it checks them, so a damaged store
//! would end a running broker. Here nothing is allocated that the file does not hold.

use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA1_OUTPUT_LEN, digest};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::{
    Chain, Contents, Problem, WRONG_KEY_PASSWORD, WRONG_STORE_PASSWORD, der, key_password,
};
use crate::settings::Passwords;

const DAMAGED: Problem = "is a damaged JKS store; copy it again";
/// What Java mixes into a store's checksum.
const WHITENER: &[u8] = b"Mighty Aphrodite";
const KEY_ENTRY: u32 = 1;
const TRUSTED_ENTRY: u32 = 2;

/// As in Java, a store is read without checking it if no password is given.
pub fn decode(bytes: &[u8], passwords: &Passwords) -> Result<Contents, Problem> {
    let (body, checksum) = bytes.split_last_chunk::<SHA1_OUTPUT_LEN>().ok_or(DAMAGED)?;
    if let Some(password) = &passwords.store
        && sha1(&[&utf16(password.reveal()), WHITENER, body]) != *checksum
    {
        return Err(WRONG_STORE_PASSWORD);
    }
    entries(&mut Reader(body), &utf16(key_password(passwords))).ok_or(DAMAGED)
}

fn entries(reader: &mut Reader, password: &[u8]) -> Option<Contents> {
    let (_magic, version) = (reader.number()?, reader.number()?);
    let (mut contents, mut keys) = (Contents::empty(), Vec::new());
    for _ in 0..reader.number()? {
        let (tag, alias, _created) = (reader.number()?, reader.text()?, reader.take(8)?);
        match tag {
            KEY_ENTRY => {
                let key = reader.bytes()?;
                let chain = (0..reader.number()?).map(|_| reader.certificate(version));
                keys.push((alias, key, chain.collect::<Option<Chain>>()?));
            }
            TRUSTED_ENTRY => contents.trusted.push(reader.certificate(version)?),
            _ => return None,
        }
    }
    keys.sort_by_key(|(alias, ..)| *alias);
    for (_, key, chain) in keys {
        contents.add_key(decrypt(key, password), chain);
    }
    reader.0.is_empty().then_some(contents)
}

/// The protected form is a salt, the key XOR a chain of hashes, and a hash of the key.
fn decrypt(entry: &[u8], password: &[u8]) -> Result<PrivateKeyDer<'static>, Problem> {
    let parts = || {
        let (salt, rest) = der::field(entry, 1)?.split_first_chunk()?;
        Some((*salt, rest.split_last_chunk::<SHA1_OUTPUT_LEN>()?))
    };
    let (salt, (encrypted, checksum)) = parts().ok_or(DAMAGED)?;
    let hashes = std::iter::successors(Some(salt), |last| Some(sha1(&[password, last])));
    let key: Vec<u8> = encrypted.iter().zip(hashes.skip(1).flatten()).map(|(a, b)| a ^ b).collect();
    match sha1(&[password, &key]) == *checksum {
        true => Ok(PrivateKeyDer::Pkcs8(key.into())),
        false => Err(WRONG_KEY_PASSWORD),
    }
}

fn sha1(parts: &[&[u8]]) -> [u8; SHA1_OUTPUT_LEN] {
    digest(&SHA1_FOR_LEGACY_USE_ONLY, &parts.concat()).as_ref().try_into().expect("it is SHA-1")
}

fn utf16(password: &str) -> Vec<u8> {
    password.encode_utf16().flat_map(u16::to_be_bytes).collect()
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn take(&mut self, len: usize) -> Option<&'a [u8]> {
        self.0.split_off(..len)
    }

    fn number(&mut self) -> Option<u32> {
        Some(u32::from_be_bytes(self.take(4)?.try_into().ok()?))
    }

    fn text(&mut self) -> Option<&'a [u8]> {
        let len = u16::from_be_bytes(self.take(2)?.try_into().ok()?);
        self.take(len.into())
    }

    fn bytes(&mut self) -> Option<&'a [u8]> {
        let len = self.number()?;
        self.take(len as usize)
    }

    fn certificate(&mut self, version: u32) -> Option<CertificateDer<'static>> {
        if version > 1 {
            let _kind = self.text()?;
        }
        Some(self.bytes()?.to_vec().into())
    }
}
