//! Checks that a type is stored or sent as every release expects.
//!
//! A form that has been released stays in its test. If a check fails, the change needs a new
//! version of its document or of the peer protocol, and the old form must still be read.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub const ID: &str = "00000000-0000-0000-0000-000000000001";

fn parse<T: DeserializeOwned>(form: &Value) -> T {
    serde_json::from_str(&form.to_string()).unwrap_or_else(|error| panic!("{form}: {error}"))
}

fn form_of(value: &impl Serialize) -> Value {
    serde_json::from_slice(&serde_json::to_vec(value).unwrap()).unwrap()
}

/// Each of the array's forms is read as a `T`, which is written the same.
#[track_caller]
pub fn json<T: Serialize + DeserializeOwned>(forms: Value) {
    for form in forms.as_array().expect("an array of forms") {
        assert_eq!(form_of(&parse::<T>(form)), *form);
    }
}

/// Each pair of the array is a `T` by its names, and its bytes in postcard's encoding.
#[track_caller]
pub fn positional<T: Serialize + DeserializeOwned>(pairs: Value) {
    for pair in pairs.as_array().expect("an array of pairs") {
        let (value, expected) = (parse::<T>(&pair[0]), pair[1].as_str().unwrap());
        let bytes = postcard::to_allocvec(&value).unwrap();
        assert_eq!(hex(&bytes), expected.replace(' ', ""), "{}", pair[0]);
        assert_eq!(form_of(&postcard::from_bytes::<T>(&bytes).unwrap()), form_of(&value));
    }
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().concat()
}
