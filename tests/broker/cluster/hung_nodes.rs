//! Commands while the first node of `--bootstrap` accepts connections and never answers.

use std::net::TcpListener;
use std::process::Output;
use std::time::{Duration, Instant};

use crate::support::{Batch, Cluster, Serve, corelog};

/// Far above what a command needs, and far below its time-out.
const BOUND: Duration = Duration::from_secs(20);

#[track_caller]
fn run_promptly(bootstrap: &str, line: &str) -> Output {
    let (mut command, started) = (corelog(), Instant::now());
    command.args(line.split(' ')).args(["--bootstrap", bootstrap, "--timeout", "60s"]);
    let output = command.env("CORELOG_PASSWORD", "wrong").output().unwrap();
    assert!(started.elapsed() < BOUND, "{line} took {:?}", started.elapsed());
    output
}

#[track_caller]
fn stdout_promptly(bootstrap: &str, line: &str) -> String {
    let Output { status, stdout, stderr } = run_promptly(bootstrap, line);
    assert!(status.success(), "{line}: {}", String::from_utf8_lossy(&stderr));
    String::from_utf8(stdout).unwrap()
}

#[test]
fn no_command_waits_out_its_time_out_on_a_stopped_node() {
    let mut cluster = Cluster::start(3, &[]);
    let topic = cluster.create_topic(2, 3, &[]);
    (0..3).for_each(|index| _ = cluster.produce(2, &topic, index, &Batch::of(["a"])));
    let (bootstrap, name) = (cluster.bootstrap(), &topic.name);

    cluster.node_mut(1).process.signal(libc::SIGSTOP);

    // The first command still finds the node in the metadata, as a leader.
    assert_eq!(stdout_promptly(&bootstrap, &format!("consume {name}")), "a\na\na\n");
    for (line, expected) in [
        ("cluster status", "down"),
        ("topic list", name),
        (&format!("topic describe {name}"), "PARTITION"),
        (&format!("produce {name} /dev/null"), ""),
        ("topic create other --replication-factor 2", "Created other"),
        ("group list --json", "groups"),
        ("top --count 1 --interval 100ms", "CORE"),
        ("cluster rebalance --dry-run", "move"),
    ] {
        let shown = stdout_promptly(&bootstrap, line);
        assert!(shown.contains(expected), "{line}: {shown}");
    }
}

#[test]
fn a_refused_login_is_reported_without_waiting_for_a_silent_address() {
    let (silent, broker) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), Serve::new().guarded().start());
    let bootstrap = format!("{},{}", silent.local_addr().unwrap(), broker.address());

    let output = run_promptly(&bootstrap, "topic list --user admin");

    let error = String::from_utf8(output.stderr).unwrap();
    assert!(error.contains(&format!("cannot log in to {}", broker.address())), "{error}");
}
