//! A settings file as text, however it was saved. Lines keep their numbers.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use encoding_rs::{DecoderResult, Encoding, UTF_8};

use super::error::{Origin, SettingsError};
use crate::base::types::units::MIB;

const MAX_FILE_BYTES: u64 = MIB;

/// What becomes of a file that has no byte-order mark and is not UTF-8.
#[derive(PartialEq)]
pub enum Legacy {
    Refused,
    Latin1,
}

/// The contents of a file that is small enough to be settings.
pub fn read(path: &Path) -> Result<Vec<u8>, SettingsError> {
    let fail = |problem: &str| {
        SettingsError::new(path.display(), format!("{problem}; check --config or CORELOG_CONFIG"))
    };
    let mut contents = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut contents))
        .map_err(|error| fail(&format!("cannot read it: {error}")))?;
    if contents.len() as u64 > MAX_FILE_BYTES {
        return Err(fail("it is too large to be settings"));
    }
    Ok(contents)
}

/// The text, with LF at the end of each line and without byte-order marks.
pub fn decode(path: &Path, contents: &[u8], legacy: Legacy) -> Result<String, SettingsError> {
    let mut decoder = UTF_8.new_decoder();
    let capacity = decoder.max_utf8_buffer_length_without_replacement(contents.len());
    let mut text = String::with_capacity(capacity.expect("the file is small"));
    let (result, _) = decoder.decode_to_string_without_replacement(contents, &mut text, true);
    let mut is_whole = result == DecoderResult::InputEmpty;
    if !is_whole && legacy == Legacy::Latin1 && Encoding::for_bom(contents).is_none() {
        (text, is_whole) = (encoding_rs::mem::decode_latin1(contents).into_owned(), true);
    }
    // Files that were joined each bring their own mark.
    let text = text.replace("\r\n", "\n").replace('\r', "\n").replace('\u{feff}', "");
    match text.find('\0').or((!is_whole).then_some(text.len())) {
        None => Ok(text),
        Some(fault) => Err(SettingsError::new(
            Origin::File { path: path.into(), line: 1 + text[..fault].matches('\n').count() },
            "this is not UTF-8 text; save the file as UTF-8",
        )),
    }
}

/// The items of a list that has commas between them.
pub fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}
