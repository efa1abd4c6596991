use std::collections::BTreeSet;

use super::*;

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
