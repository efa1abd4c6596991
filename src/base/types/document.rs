//! The envelope of a file that is replaced whole: a line with its kind and format version, a line
//! with the CRC-32C of the rest, and the body.
//!
//! A body that cannot be parsed counts as damage, for which a cluster's node sets its files aside.
//! So a new variant, or a field that an older release must not drop, raises the version.

use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Error, Result};

/// One kind of file.
pub struct Document {
    pub kind: &'static str,
    /// The first version that can still be read.
    pub oldest: u32,
    /// The one that is written.
    pub version: u32,
}

impl Document {
    pub fn seal(&self, body: &[u8]) -> Vec<u8> {
        let crc = crc_fast::crc32_iscsi(body);
        [format!("corelog {} {}\n{crc:08x}\n", self.kind, self.version).as_bytes(), body].concat()
    }

    pub fn seal_json(&self, value: &impl Serialize) -> Vec<u8> {
        let mut body = serde_json::to_vec(value).expect("stored values have a JSON form");
        body.push(b'\n');
        self.seal(&body)
    }

    /// The body. The version is checked first, because another format may differ in all the rest.
    pub fn open<'a>(&self, path: &Path, contents: &'a [u8]) -> Result<&'a [u8]> {
        let mut lines = contents.splitn(3, |byte| *byte == b'\n');
        let mut text = || lines.next().and_then(|line| str::from_utf8(line).ok());
        let found = text()
            .and_then(|line| line.strip_prefix(&format!("corelog {} ", self.kind))?.parse().ok())
            .filter(|version| *version > 0)
            .ok_or_else(|| Error::damaged(path, "its first line is not its kind and version"))?;
        if found > self.version {
            return Err(Error::NewerFormat { path: path.into(), found, supported: self.version });
        }
        if found < self.oldest {
            return Err(Error::OlderFormat { path: path.into(), found, oldest: self.oldest });
        }
        let crc = text().and_then(|line| u32::from_str_radix(line, 16).ok());
        let body = lines.next().filter(|body| crc == Some(crc_fast::crc32_iscsi(body)));
        body.ok_or_else(|| Error::damaged(path, "its checksum does not match"))
    }

    /// A damaged file with its checksum made to match, to show what is left of it.
    #[cfg(feature = "broker")]
    pub fn reseal(contents: &[u8]) -> Vec<u8> {
        let mut lines = contents.splitn(3, |byte| *byte == b'\n');
        let (first, body) = (lines.next().unwrap_or_default(), lines.nth(1).unwrap_or_default());
        [first, format!("\n{:08x}\n", crc_fast::crc32_iscsi(body)).as_bytes(), body].concat()
    }

    pub fn open_json<T: DeserializeOwned>(&self, path: &Path, contents: &[u8]) -> Result<T> {
        serde_json::from_slice(self.open(path, contents)?).map_err(|e| Error::damaged(path, e))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOTE: Document = Document { kind: "note", oldest: 1, version: 1 };

    #[test]
    fn every_changed_byte_is_noticed() {
        let sealed = NOTE.seal(b"two\nlines");
        assert_eq!(NOTE.open("n".as_ref(), &sealed).unwrap(), b"two\nlines");
        for index in 0..sealed.len() {
            let mut changed = sealed.clone();
            changed[index] ^= 1;
            assert!(NOTE.open("n".as_ref(), &changed).is_err(), "byte {index}");
        }
    }

    #[test]
    fn a_newer_version_is_named_whatever_follows_it() {
        let error = NOTE.open("n".as_ref(), b"corelog note 2\n\xff").unwrap_err();
        assert!(matches!(error, Error::NewerFormat { found: 2, supported: 1, .. }), "{error}");
    }

    #[test]
    fn an_older_version_is_read_or_named_and_is_never_damage() {
        let sealed = NOTE.seal(b"body");
        let later = Document { version: 3, ..NOTE };
        assert_eq!(later.open("n".as_ref(), &sealed).unwrap(), b"body");

        let error = Document { oldest: 2, ..later }.open("n".as_ref(), &sealed).unwrap_err();
        assert!(matches!(error, Error::OlderFormat { found: 1, oldest: 2, .. }), "{error}");
    }
}
