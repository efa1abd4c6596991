//! `corelog bench disk`.

use std::collections::HashSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Process, allowed_cpus, corelog, scratch_dir, wait_for, wait_until};

const ONE_JOB: &str = "--pattern seq-write --block-size 64KiB --queue-depth 4 --file-size 4MiB";

fn disk(dir: &Path, flags: &str) -> Command {
    let mut command = corelog();
    command.current_dir(dir).args(["bench", "disk"]).args(flags.split_whitespace());
    command
}

fn names(dir: &Path) -> Vec<String> {
    let entries = fs::read_dir(dir).unwrap();
    entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}

/// The JSON of a run that succeeded and left nothing behind.
fn measure(flags: &str) -> Value {
    let dir = scratch_dir();
    let output = disk(dir.path(), flags).arg("--json").output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert_eq!(names(dir.path()), [""; 0]);
    serde_json::from_slice(&output.stdout).unwrap()
}

fn column(report: &Value, key: &str) -> Value {
    report["results"].as_array().unwrap().iter().map(|result| result[key].clone()).collect()
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

#[test]
fn a_job_that_is_fully_named_runs_alone_and_its_figures_agree() {
    let report = measure(&format!("{ONE_JOB} --duration 100ms"));

    assert_eq!(column(&report, "pattern"), json!(["seq-write"]));
    let result = &report["results"][0];
    assert_eq!(["block_bytes", "queue_depth", "core_count"].map(|key| &result[key]), [65536, 4, 1]);
    assert_eq!([&result["file_bytes"], &report["parameters"]["file_bytes"]], [4 << 20; 2]);
    let [bytes, seconds] = [&result["bytes"], &result["seconds"]].map(number);
    assert_eq!(bytes, number(&result["latency"]["count"]) * 65536.0);
    assert!(bytes > 0.0 && seconds >= 0.1);
    assert!((number(&result["bytes_per_second"]) * seconds / bytes - 1.0).abs() < 1e-9);
    let percentiles = ["p50_us", "p99_us", "p99_99_us", "max_us"];
    assert!(percentiles.map(|key| number(&result["latency"][key])).is_sorted());
    assert!(report["machine"]["drives"][0]["file_system"].is_string());
}

#[test]
fn the_default_suite_covers_every_choice_and_leads_with_durable_rates() {
    let report = measure("--duration 5ms --file-size 128MiB");

    for (key, count) in [("pattern", 4), ("io", 2), ("durability", 4), ("file_state", 3)] {
        let values = column(&report, key);
        assert_eq!(values.as_array().unwrap().iter().collect::<HashSet<_>>().len(), count, "{key}");
    }
    let rates = column(&report, "bytes_per_second");
    let ratio = number(&report["results"][0]["times_random"]);
    assert!((number(&rates[0]) / number(&rates[1]) / ratio - 1.0).abs() < 1e-9);
    for (line, load) in [(0, "1MiB, depth 1"), (1, "1MiB, depth 8"), (3, "4KiB, depth 32")] {
        let line = report["summary"][line].as_str().unwrap();
        assert!(line.starts_with("Durable writes reach ") && line.contains(" sequential and "));
        assert!(line.ends_with(&format!(" random ({load}, dsync).")), "{line}");
    }
    let summary = report["summary"].as_array().unwrap().iter().map(|it| it.as_str().unwrap());
    let compared = summary.filter(|it| it.starts_with("Buffered")).map(|it| it.split_once('('));
    assert_eq!(
        compared.map(|it| it.unwrap().1).collect::<Vec<_>>(),
        ["seq-read, 1MiB, depth 8).", "seq-write, 1MiB, depth 8, fdatasync)."]
    );
}

#[test]
fn the_table_fits_100_columns_with_as_many_percentiles_as_it_can() {
    let wide = "--pattern rand-write --block-size 128KiB --io direct,buffered \
                --durability none,fdatasync --file-state prewritten,growing";
    for (flags, last_headings) in [
        ("--file-size 128MiB", "ops/s p50 p99"),
        (ONE_JOB, "ops/s p50 p90 p99 p99.9 p99.99 max"),
        (&format!("{wide} --file-size 4MiB"), "ops/s p50 p99"),
        (
            "--sustained --dir a --dir a/long/path/to/drive --file-size 4MiB",
            "ops/s p50 p99 p99.9 max",
        ),
    ] {
        let dir = scratch_dir();

        let output = disk(dir.path(), flags).args(["--duration", "2ms"]).output().unwrap();

        let text = String::from_utf8(output.stdout).unwrap();
        let table = text.split("\n\n").nth(2).unwrap();
        assert!(table.lines().all(|line| line.chars().count() <= 100), "{table}");
        let headings: Vec<_> = table.lines().next().unwrap().split_whitespace().collect();
        assert!(headings.join(" ").ends_with(last_headings), "{table}");
    }
}

#[test]
fn lists_run_every_combination_and_a_fresh_file_is_written_once() {
    let report = measure(
        "--pattern rand-write,seq-read --block-size 256KiB --file-size 3MiB --duration 1h \
         --file-state growing,fallocated --durability dsync,fsync",
    );

    assert_eq!(column(&report, "durability"), json!(["dsync", "fsync", "dsync", "fsync"]));
    assert_eq!(column(&report, "operations"), json!([12, 12, 12, 12]));
}

#[test]
fn named_cores_share_a_job() {
    let cpus: Vec<_> = allowed_cpus().iter().take(2).map(usize::to_string).collect();

    let flags = format!("{ONE_JOB} --file-state growing --duration 1h --cores {}", cpus.join(","));
    let report = measure(&flags);

    assert_eq!(column(&report, "core_count"), json!([cpus.len()]));
    assert_eq!(report["parameters"]["cpus"], json!(allowed_cpus()[..cpus.len()]));
    assert!(number(&report["machine"]["cpu_count"]) >= cpus.len() as f64);
    assert_eq!(column(&report, "bytes"), json!([4 << 20]));
}

#[test]
fn a_rate_is_not_exceeded_and_falling_behind_it_counts_as_latency() {
    let slow = measure(&format!("{ONE_JOB} --rate 20 --duration 240ms"));
    let fast = measure(&format!("{ONE_JOB} --rate 1000000000 --file-state growing --duration 1h"));

    assert_eq!(number(&slow["parameters"]["operations_per_second"]), 20.0);
    assert!((1.0..=5.0).contains(&number(&slow["results"][0]["operations"])));
    let result = &fast["results"][0];
    assert!(number(&result["latency"]["max_us"]) > 0.5e6 * number(&result["seconds"]));
    assert!(fast["summary"].to_string().contains("Behind the rate"));
    assert!(!slow["summary"].to_string().contains("B/s"), "the limit is no result");
}

#[test]
fn a_sustained_run_follows_each_directory_over_time() {
    let report = measure("--sustained --dir a --dir b/c --file-size 4MiB --duration 120ms");

    assert_eq!(column(&report, "dir"), json!(["a", "b/c"]));
    let timeline = report["results"][1]["timeline"].as_array().unwrap();
    assert_eq!((timeline.len(), number(&timeline[0]["seconds"])), (60, 0.002));
}

#[test]
fn the_page_stands_alone_and_shows_a_directorys_name_as_text() {
    let dir = scratch_dir();

    let flags = format!("{ONE_JOB} --duration 60ms --dir <b>&x --report page.html");
    let output = disk(dir.path(), &flags).output().unwrap();

    assert!(String::from_utf8(output.stdout).unwrap().contains("p99.99"));
    assert_eq!(names(dir.path()), ["page.html"]);
    let page = fs::read_to_string(dir.path().join("page.html")).unwrap();
    assert_eq!(page.matches("<svg").count(), 2);
    assert!(page.contains("&lt;b&gt;&amp;x") && page.contains("Linux "));
    assert_eq!(["<b>", "<script", "src=", "href="].map(|it| page.contains(it)), [false; 4]);
}

#[test]
fn a_signal_ends_the_run_and_only_its_own_files_go() {
    for signal in [libc::SIGINT, libc::SIGTERM] {
        let dir = scratch_dir();
        fs::write(dir.path().join("mine"), "kept").unwrap();
        let mut run =
            Process::spawn(disk(dir.path(), &format!("{ONE_JOB} --rate 1 --duration 1h")));
        wait_until("the job to start", || run.stderr().contains("[2/2] seq-write"));

        assert_eq!(run.end_with(signal).code(), Some(1));

        assert!(run.stderr().contains("interrupted"));
        assert_eq!(names(dir.path()), ["mine"]);
    }
}

#[test]
fn the_data_can_be_neither_compressed_nor_deduplicated() {
    let dir = scratch_dir();
    let flags = "--pattern seq-read --block-size 4KiB --file-size 2MiB --rate 1 --duration 1h";
    let run = Process::spawn(disk(dir.path(), flags));
    wait_for("the file to be written", || run.stderr().find("[2/2]"));

    let data = fs::read(dir.path().join(&names(dir.path())[0]).join("prewritten")).unwrap();

    assert_eq!(data.chunks(4096).collect::<HashSet<_>>().len(), 512);
    assert!(zstd::bulk::compress(&data[..1 << 20], 1).unwrap().len() > 1_040_000);
}

#[test]
fn what_cannot_work_is_refused_with_a_remedy_before_anything_is_written() {
    for (flags, remedy) in [
        ("--report missing/page.html", "give --report a file in a writable directory"),
        ("--file-size 9000TiB --report page.html", "free some space"),
        ("--file-size 1MiB --block-size 4MiB", "make it at least 4MiB"),
        ("--block-size 1000", "a multiple of 4KiB"),
        ("--block-size 1GiB --queue-depth 4096", "lower --block-size or --queue-depth"),
        ("--duration 0", "1ms or more"),
        ("--cores 8000", "choose among those"),
        ("--core-counts 8000", "name more CPUs with --cores"),
        ("--pattern seq-read --durability fsync", "add a write to --pattern"),
        ("--dir a --dir b", "add --sustained"),
        ("--sustained --queue-depth 1,2", "give each flag one value"),
    ] {
        let dir = scratch_dir();

        let output = disk(dir.path(), flags).output().unwrap();

        let stderr = String::from_utf8(output.stderr).unwrap();
        assert!(!output.status.success() && stderr.starts_with("error: "), "{flags}: {stderr}");
        assert!(stderr.contains(remedy), "{flags}: {stderr}");
        assert_eq!(names(dir.path()), [""; 0], "{flags}");
    }
}
