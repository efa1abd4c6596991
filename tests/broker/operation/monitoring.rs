//! Metrics, health and readiness, as a scraper or a probe sees them.

use std::fs;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use prometheus_parse::Value;

use crate::support::security::{Authority, PASSWORD};
use crate::support::{Batch, Cluster, Serve, TIMEOUT, admin, corelog, groups, wait_until};

#[test]
fn metrics_count_known_traffic() {
    let broker = Serve::monitored(2).start();
    let mut client = broker.connect();
    let topic = client.create_topic(3);
    let batch = Batch::filler(1000);
    let size = batch.encode().len() as f64;
    for partition in [0, 0, 0, 1, 1] {
        client.produce(&topic, partition, &batch).unwrap();
    }
    client.fetch(&topic, 1, 0);

    let metrics = broker.scrape();

    let values = |name| metrics.values(name, &[]);
    assert_eq!(values("corelog_partitions"), [2.0, 1.0]);
    assert_eq!(values("corelog_connections"), [1.0, 0.0]);
    assert_eq!(values("corelog_appended_bytes_total"), [3.0 * size, 2.0 * size]);
    assert_eq!(values("corelog_unflushed_bytes"), [3.0 * size, 2.0 * size]);
    assert_eq!(values("corelog_read_bytes_total"), [0.0, 2.0 * size]);
    assert_eq!(values("corelog_local_bytes_total"), [3.0 * size, 0.0]);
    assert_eq!(values("corelog_cross_core_bytes_total"), [4.0 * size, 0.0]);
    assert_eq!(values("corelog_mailbox_depth"), [0.0, 0.0]);
    assert_eq!(metrics.values("corelog_requests_total", &[("api", "Produce")]), [5.0, 0.0]);
    assert_eq!(metrics.values("corelog_requests_total", &[("api", "Fetch")]), [1.0, 0.0]);
    assert!(values("corelog_cpu_seconds_total").iter().all(|&seconds| seconds > 0.0));
    let last_cpu = broker.serve.cores.last().unwrap().to_string();
    assert_eq!(metrics.values("corelog_partitions", &[("shard", "1"), ("core", &last_cpu)]), [1.0]);

    assert_eq!(values("corelog_produce_seconds_count"), [5.0, 0.0]);
    assert!(metrics.sum("corelog_produce_seconds_sum") > 0.0);
    let mut latencies =
        metrics.0.samples.iter().filter(|it| it.metric == "corelog_produce_seconds");
    let buckets = latencies.find_map(|sample| match &sample.value {
        Value::Histogram(buckets) if sample.labels.get("shard") == Some("0") => Some(buckets),
        _ => None,
    });
    let buckets = buckets.expect("the latency is a histogram");
    assert!(buckets.is_sorted_by_key(|bucket| bucket.count));
    assert_eq!(buckets.last().map(|it| (it.less_than, it.count)), Some((f64::INFINITY, 5.0)));

    drop(client);
    wait_until("the connection to end", || broker.scrape().sum("corelog_connections") == 0.0);
}

#[test]
fn a_topics_totals_outlast_a_move_and_end_with_the_topic() {
    let broker = Serve::monitored(2).start();
    let mut client = broker.connect();
    let (topic, batch) = (client.create_topic(2), Batch::of(["a", "b", "c"]));
    let size = batch.encode().len() as f64;
    let totals = || {
        let metrics = broker.scrape();
        [
            "in_bytes_total",
            "in_records_total",
            "out_bytes_total",
            "out_records_total",
            "stored_bytes",
        ]
        .map(|name| {
            metrics.values(&format!("corelog_topic_{name}"), &[("topic", &topic.name)]).pop()
        })
    };
    for partition in [0, 0, 1] {
        client.produce(&topic, partition, &batch).unwrap();
    }
    client.fetch(&topic, 0, 3);
    assert_eq!(totals(), [3.0 * size, 9.0, size, 3.0, 3.0 * size].map(Some));

    broker.stdout_of(&format!("placement move {} 0 --shard 1", topic.name));
    client.produce(&topic, 0, &batch).unwrap();

    assert_eq!(totals(), [4.0 * size, 12.0, size, 3.0, 4.0 * size].map(Some));
    assert_eq!(client.delete_topic(&topic.name), None);
    assert_eq!(totals(), [None; 5]);
}

#[test]
fn errors_latencies_and_the_start_of_a_log_are_reported() {
    let broker = Serve::monitored(2).start();
    let mut client = broker.connect();
    let (topic, group) = (client.create_topic(1), client.new_group());
    client.produce(&topic, 0, &Batch::of(["a", "b", "c"])).unwrap();
    client.call(2, &admin::delete_records(&topic, 0, 2));
    client.commit(8, &groups::commit(&group, &topic, &[(0, 0, "")]));
    (0..2).for_each(|_| drop(client.fetch(&topic, 0, 0)));
    client.produce(&topic, 7, &Batch::of(["d"])).unwrap_err();
    client.call(2, &admin::delete_records(&topic, 0, 99));

    let metrics = broker.scrape();

    let errors = |api, error| {
        metrics.values("corelog_request_errors_total", &[("api", api), ("error", error)])
    };
    assert_eq!(errors("Fetch", "OffsetOutOfRange"), [2.0]);
    assert_eq!(errors("DeleteRecords", "OffsetOutOfRange"), [1.0]);
    assert_eq!(errors("Produce", "UnknownTopicOrPartition"), [1.0]);
    let names = ["fetch_seconds_count", "commit_seconds_count", "partition_start_offset"];
    assert_eq!(names.map(|name| metrics.sum(&format!("corelog_{name}"))), [2.0, 1.0, 2.0]);
    assert_eq!(broker.json_of("group list")["groups"][0]["lag"], 1);
}

#[test]
fn the_metrics_need_a_login_and_an_acl_if_the_port_is_given_one() {
    let serve = Serve::monitored(2).guarded();
    let broker = serve.set(&["listener.security.protocol.map=METRICS:SASL_PLAINTEXT"]).start();
    let status = |user: &str, password: &str| {
        let login = STANDARD.encode(format!("{user}:{password}"));
        broker.http(&format!("GET /metrics HTTP/1.1\r\nAuthorization: Basic {login}\r\n\r\n")).0
    };

    assert_eq!(["/metrics", "/health", "/ready"].map(|path| broker.get(path).0), [401, 200, 200]);
    assert_eq!(
        [status("admin", "wrong"), status("ada", PASSWORD), status("admin", PASSWORD)],
        [401, 403, 200]
    );
    broker.try_run("acl add ada --operation describe --cluster --user admin").unwrap();
    assert_eq!(status("ada", PASSWORD), 200);
}

#[test]
fn the_port_has_tls_only_if_it_is_named() {
    let serve = || Serve::monitored(2).tls(&Authority::new("ca"));
    let broker = serve().set(&["listener.security.protocol.map=METRICS:SSL"]).start();
    let health = |flags| {
        broker.try_run(&format!("health --metrics-listen {} {flags}", broker.metrics_address()))
    };

    assert_eq!(health("--tls-ca ca.crt"), Ok("ready\n".into()));
    assert!(health("--tls").unwrap_err().contains("not from a trusted authority"));
    assert!(health("").unwrap_err().contains("--tls"));
    assert_eq!(serve().start().get("/metrics").0, 200);
}

#[test]
fn the_manual_lists_exactly_the_metrics_that_are_served() {
    let (_, page) = Serve::monitored(2).start().get("/metrics");
    let comments =
        |prefix| page.lines().filter_map(move |l| l.strip_prefix(prefix)?.split_once(' '));
    let served: Vec<_> = (comments("# HELP ").zip(comments("# TYPE ")))
        .map(|((name, help), (_, kind))| format!("| `{name}` | {kind} | {help} |"))
        .collect();

    let manual = include_str!("../../../docs/reference/metrics.md");
    let listed: Vec<_> = manual.lines().filter(|line| line.starts_with("| `corelog_")).collect();
    assert!(listed == served, "the table should be:\n{}", served.join("\n"));
}

#[test]
fn a_failed_lane_ends_readiness_and_not_health() {
    let broker = Serve::monitored(2).start();
    let mut client = broker.connect();
    let topic = client.create_topic(2);
    assert_eq!(broker.get("/ready"), (200, "ready\n".to_owned()));

    // A large batch goes straight to its segment, whose directory cannot be made.
    let name = format!("{}-1", topic.name);
    fs::write(broker.serve.data_dirs[0].join(&name), "").unwrap();
    assert!(client.produce(&topic, 1, &Batch::filler(900_000)).is_err());

    let (status, reason) = broker.get("/ready");
    assert_eq!((status, reason.lines().count()), (503, 1), "{reason}");
    assert!(reason.starts_with("shard 1: ") && reason.contains(&name), "{reason}");
    assert_eq!(broker.get("/health"), (200, "alive\n".to_owned()));
    assert_eq!(broker.scrape().sum("corelog_partitions"), 2.0);
}

#[test]
fn odd_requests_get_their_status() {
    let broker = Serve::monitored(2).start();
    assert_eq!(broker.get("/health?verbose=1").0, 200);
    assert_eq!(broker.http("HEAD /metrics HTTP/1.0\n\n"), (200, String::new()));
    assert_eq!(broker.get("/").0, 404);
    assert_eq!(broker.http("POST /ready HTTP/1.1\r\nContent-Length: 2\r\n\r\nhi").0, 405);
    assert_eq!(broker.http("hello\r\n\r\n").0, 400);
    assert_eq!(broker.get(&"/long".repeat(4000)).0, 431);
}

#[test]
fn stalled_clients_make_way_for_a_probe() {
    let broker = Serve::monitored(2).start();
    let stall = |_| {
        let mut stream = TcpStream::connect(broker.metrics_address()).unwrap();
        stream.write_all(b"GET /met").unwrap();
        stream
    };
    let mut stalled: Vec<_> = (0..100).map(stall).collect();

    assert_eq!(broker.get("/ready").0, 200);

    let newest = stalled.last_mut().unwrap();
    newest.set_read_timeout(Some(TIMEOUT)).unwrap();
    newest.write_all(b"rics HTTP/1.1\r\n\r\n").unwrap();
    let mut start = [0; 12];
    newest.read_exact(&mut start).expect("the probe did not wait for time-outs");
    assert_eq!(&start, b"HTTP/1.1 200");
    let tasks = fs::read_dir(format!("/proc/{}/task", broker.process.pid())).unwrap();
    let names = tasks.filter_map(|task| fs::read_to_string(task.ok()?.path().join("comm")).ok());
    assert!(names.filter(|name| name.trim() == "corelog-metrics").count() == 1);
}

#[test]
fn an_unusable_address_stops_start_up() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    for (address, cause) in [(address.as_str(), "in use"), ("9644", "write HOST:PORT")] {
        let refusal = Serve::new().args(&["--metrics-listen", address]).refusal();
        assert!(refusal.contains(cause) && refusal.contains("--metrics-listen"), "{refusal}");
    }
}

#[test]
fn the_health_command_succeeds_only_while_the_broker_is_ready() {
    let health = |address: std::net::SocketAddr| {
        let mut command = corelog();
        let output = command.arg("health").env("CORELOG_METRICS_LISTEN", address.to_string());
        let output = output.output().unwrap();
        (output.status.code(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
    };
    let broker = Serve::monitored(2).start();
    let mut cluster = Cluster::plan(3, &[]);
    cluster.launch(cluster.serve(1));

    assert_eq!(health(broker.metrics_address()), (Some(0), "ready\n".into()));
    let (status, reason) = health(cluster.node(1).metrics_address());
    assert!(status == Some(1) && reason.contains("not ready: cluster:"), "{reason}");
    let (status, reason) = health(broker.listeners[0]);
    assert!(status == Some(1) && reason.contains("--metrics-listen"), "{reason}");
}
