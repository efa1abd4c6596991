//! The keys under which the Redis port stores all but the strings of database 0.
//!
//! Such a key is the prefix of a [`Space`] and then a name. Every other key is *plain*. A Redis key
//! that looks like one of these is stored in a space too, so that no two things share a key.

use bytes::Bytes;

pub const DATABASES: u8 = 16;
const TAG: &[u8; 9] = b"\0corelog:";
const PREFIX_LEN: usize = TAG.len() + 3;
const DIGITS: &[u8; DATABASES as usize] = b"0123456789abcdef";
const LETTERS: &[u8; 4] = b"shfx";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    String,
    /// It stands for a hash. Its value is the number of fields.
    Head,
    /// Its name is its hash's [`Space::owner`], and then the field.
    Field,
    /// It deletes the earlier records of the hash that owns it, or without a name those of its
    /// database. It is itself deleted when each of them has a tombstone.
    Marker,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Space {
    pub database: u8,
    pub kind: Kind,
}

impl Kind {
    pub fn of(self, database: u8) -> Space {
        Space { database, kind: self }
    }
}

impl Space {
    #[inline]
    pub fn of(key: &[u8]) -> Option<Space> {
        let [digit, letter, b':', ..] = key.strip_prefix(TAG)? else { return None };
        let database = DIGITS.iter().position(|it| it == digit)? as u8;
        let kinds = [Kind::String, Kind::Head, Kind::Field, Kind::Marker];
        Some(kinds[LETTERS.iter().position(|it| it == letter)?].of(database))
    }

    /// For a plain key, the strings of database 0.
    pub fn holding(key: &[u8]) -> Space {
        Space::of(key).unwrap_or(Kind::String.of(0))
    }

    /// What follows the key's prefix, if it has one.
    pub fn name(key: &Bytes) -> Bytes {
        key.slice(Space::of(key).map_or(0, |_| PREFIX_LEN)..)
    }

    /// Its place in a set of spaces.
    pub fn bit(self) -> u64 {
        1 << (4 * self.database + self.kind as u8)
    }

    pub fn prefix(self) -> [u8; PREFIX_LEN] {
        let mut prefix = [b':'; PREFIX_LEN];
        prefix[..TAG.len()].copy_from_slice(TAG);
        prefix[TAG.len()] = DIGITS[usize::from(self.database)];
        prefix[TAG.len() + 1] = LETTERS[self.kind as usize];
        prefix
    }

    /// The first key after all of the space's.
    pub fn end(self) -> Bytes {
        [&self.prefix()[..PREFIX_LEN - 1], b";"].concat().into()
    }

    pub fn key(self, name: &[u8]) -> Bytes {
        [&self.prefix(), name].concat().into()
    }

    /// The marker of a hash, or what the keys of its fields start with.
    pub fn owner(self, hash: &[u8]) -> Bytes {
        [&self.prefix(), hash.len().to_string().as_bytes(), b":", hash, b":"].concat().into()
    }

    /// The marker that would delete `field`, which is of this space, with the rest of its hash.
    pub fn marker_of(self, field: &[u8]) -> Option<Bytes> {
        let name = &field[PREFIX_LEN..];
        let digits = name.iter().position(|byte| *byte == b':')?;
        let len: u32 = str::from_utf8(&name[..digits]).ok()?.parse().ok()?;
        Some(Kind::Marker.of(self.database).key(name.get(..digits + len as usize + 2)?))
    }
}

#[test]
fn reserved_keys_keep_their_bytes() {
    let fields = Kind::Field.of(10);
    let field = [&fields.owner(b"a:b")[..], b"name"].concat();

    assert_eq!(field, b"\0corelog:af:3:a:b:name");
    assert_eq!(fields.marker_of(&field).unwrap(), "\0corelog:ax:3:a:b:");
    assert_eq!(Kind::Head.of(0).key(b"k"), "\0corelog:0h:k");
    assert_eq!(Space::of(b"\0corelog:fs:"), Some(Kind::String.of(15)));
    assert_eq!(
        [b"\0corelog:gs:", b"\0corelog:0z:", b"\0corelog:0s;"].map(|it| Space::of(it)),
        [None; 3]
    );
}
