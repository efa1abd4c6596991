use std::collections::BTreeSet;

use super::*;
use crate::base::record::{Batch, Compression};

#[test]
fn sealing_agrees_with_the_engine_on_every_kind_of_file() {
    let mut kinds = BTreeSet::new();
    for file in IMAGES.iter().flat_map(|image| &image.files) {
        let original = file.contents.as_ref().unwrap();
        let mut sealed = original.clone();
        seal::seal(&file.path, &mut sealed);
        assert!(sealed == *original, "{}", file.path.display());

        // This byte is under a checksum in each format.
        let Some(byte) = sealed.get_mut(31) else { continue };
        *byte ^= 1;
        let changed = sealed.clone();
        seal::seal(&file.path, &mut sealed);
        if sealed != changed {
            kinds.insert(file.path.extension().or(file.path.file_name()).unwrap());
        }
    }
    for kind in ["id", "index", "journal", "log", "metadata", "state"] {
        assert!(kinds.contains(std::ffi::OsStr::new(kind)), "{kind} is not among {kinds:?}");
    }
}

#[test]
fn unchanged_files_open_and_serve_without_an_error() {
    for image in IMAGES.iter() {
        reopen(image.clone(), 0).unwrap();
    }
}

/// Opens the files of a run, with a change to the first one named so, and with matching checksums.
fn forge(options: u8, name: &str, change: impl FnOnce(&mut Vec<u8>)) -> Result<()> {
    let mut image = IMAGES[usize::from(options & CLOSED)].clone();
    let file = image.files.iter_mut().find(|file| file.path.ends_with(name)).unwrap();
    let contents = file.contents.as_mut().unwrap();
    change(contents);
    seal::seal(&file.path, contents);
    reopen(image, options | SEAL)
}

#[test]
fn metadata_that_no_engine_wrote_stops_start_up() {
    for (old, new, fault) in [
        (r#""drives":[0]"#, r#""drives":[1]"#, "a drive that is not listed"),
        (r#""shards":[0]"#, r#""shards":[7]"#, "without a shard"),
        (r#""shards":[0]"#, r#""shards":[]"#, "without a shard"),
        (r#""pinned":[]"#, r#""pinned":[1]"#, "without a shard"),
        (r#""name":"plain""#, r#""name":"../plain""#, "an impossible name"),
    ] {
        let replace = |bytes: &mut Vec<u8>| {
            *bytes = str::from_utf8(bytes).unwrap().replace(old, new).into_bytes();
        };
        let error = forge(CLOSED | RESHARD, "metadata", replace).unwrap_err().to_string();
        assert!(error.contains("/data/metadata") && error.contains(fault), "{error}");
    }
}

#[test]
fn a_journaled_batch_that_is_longer_than_its_bytes_stops_start_up() {
    let records = [image::record(Offset(image::RECORDS - 1))];
    let last = Batch::build(&records, Compression::None, Timestamp(0), None).unwrap().to_bytes();
    let mut image = IMAGES[0].clone();
    for file in image.files.iter_mut().filter(|file| file.path.starts_with("/data/journal")) {
        let contents = file.contents.as_mut().unwrap();
        // From its version on, a batch is stored as it was built. Its length ends 4 bytes before.
        if let Some(at) = contents.windows(last.len() - 16).position(|it| it == &last[16..]) {
            contents[at - 5] += 1;
            seal::seal(&file.path, contents);
        }
    }

    let error = reopen(image, SEAL).unwrap_err().to_string();

    assert!(error.contains("the journal's batches and its bytes disagree"), "{error}");
}
