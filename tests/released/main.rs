//! Data that a release has stored must open, whole, in every later one.
//!
//! `tests/fixtures/<version>` has the archives that `scripts/make-fixture` made with that release.
//! If a test here fails, fix the code: users have such files. No check may depend on their age.

#[path = "../support/mod.rs"]
mod support;

mod expected;
mod files;
mod groups;
mod records;
mod settings;
mod site;
mod tables;

use std::fs;
use std::path::Path;

use files::Files;
use site::Site;

#[test]
fn a_broker_that_was_killed_has_all_that_it_acknowledged() {
    check_in_each_release("killed.tar.xz");
}

#[test]
fn a_broker_that_stopped_cleanly_has_all_that_it_acknowledged() {
    check_in_each_release("stopped.tar.xz");
}

#[test]
fn a_cluster_forms_again_and_has_all_that_it_acknowledged() {
    check_in_each_release("cluster.tar.xz");
}

#[test]
fn a_backup_can_be_restored() {
    check_in_each_release("backup.tar.xz");
}

fn check_in_each_release(archive: &str) {
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures");
    let entries = fs::read_dir(fixtures).unwrap().map(|entry| entry.unwrap().path());
    let releases: Vec<_> = entries.filter(|path| path.is_dir()).collect();
    assert!(!releases.is_empty());
    releases.iter().for_each(|release| check(&release.join(archive)));
}

fn check(archive: &Path) {
    println!("checking {}", archive.display());
    let (files, expected) = Files::unpack(archive);
    files.finish_repairs(&expected);
    files.verify(&expected);
    files.check_producers(&expected);
    let derived = files.hold_derived(&expected);

    let mut site = Site::start(&files, &expected);
    records::await_time_out(&site, &expected);
    records::check(&site, &expected);
    tables::check(&site, &expected);
    derived.assert_kept();
    groups::check(&site, &expected);
    settings::check(&site, &expected);
    settings::check_access(&site, &expected);
    records::check_producers(&site, &expected);
    records::check_appends(&site, &expected);

    site.end();
    files.verify(&expected);
}
