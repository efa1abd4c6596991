//! The log, as a collector reads it.

use serde_json::Value;

use crate::support::{Process, Serve, wait_until};

fn entries(stderr: &str) -> Vec<Value> {
    let parse = |line| serde_json::from_str::<Value>(line).unwrap_or_else(|_| panic!("{line}"));
    let entries: Vec<_> = stderr.lines().map(parse).collect();
    for entry in &entries {
        assert!(["timestamp", "level", "message"].iter().all(|key| entry[key].is_string()));
    }
    entries
}

#[test]
fn every_line_of_a_run_is_json_if_the_variable_says_so() {
    let serve = Serve::new().data_dirs(&["a \"quoted\"\nname"]);
    let mut command = serve.command();
    command.env("CORELOG_LOG_FORMAT", "json");
    let mut process = Process::spawn(command);
    wait_until("the broker to be ready", || process.stderr().contains("ready: "));
    process.end_with(libc::SIGTERM);
    wait_until("the last line", || process.stderr().contains("stopped\"}\n"));

    let entries = entries(&process.stderr());

    let messages: Vec<_> = entries.iter().filter_map(|it| it["message"].as_str()).collect();
    assert!(messages.iter().any(|it| it.ends_with("a \"quoted\"\nname")), "{messages:?}");
    assert!(messages.iter().all(|it| !it.contains("CORELOG_LOG_FORMAT")), "{messages:?}");
}

#[test]
fn the_error_that_stops_start_up_is_json_too() {
    let refusal = Serve::new().args(&["--log-format", "json", "--memory", "lots"]).refusal();
    let entries = entries(&refusal);
    assert_eq!((entries.len(), &entries[0]["level"]), (1, &Value::from("ERROR")));
}

#[test]
fn an_unknown_format_is_refused() {
    let serve = Serve::new();
    let mut command = serve.command();
    command.env("CORELOG_LOG_FORMAT", "xml");
    assert!(Serve::refusal_of(command).contains("write text or json"));
}
