//! The commands, run from the real binary against a real broker and its files.

mod altering;
mod console;
mod groups;
mod offline;
mod queues;
mod stable_names;
#[path = "../support/mod.rs"]
mod support;
mod tables;

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::process::{Child, Command, Output, Stdio};
use std::sync::mpsc;
use std::thread;

use serde_json::{Value, json};
use support::{Broker, Serve, TIMEOUT, corelog, wait_for, wait_until};

/// Runs client commands against one address. Their arguments are split at spaces.
struct Cli(String);

impl Cli {
    fn command(&self, arguments: &str) -> Command {
        let mut command = corelog();
        command.args(arguments.split(' ')).args(["--bootstrap", &self.0]);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    fn spawn(&self, arguments: &str) -> Running {
        Running(self.command(arguments).spawn().unwrap())
    }

    fn output(&self, arguments: &str, input: &[u8]) -> Output {
        let mut child = self.command(arguments).spawn().unwrap();
        // A command that fails may stop reading first.
        let _ = child.stdin.take().unwrap().write_all(input);
        child.wait_with_output().unwrap()
    }

    #[track_caller]
    fn feed(&self, arguments: &str, input: impl AsRef<[u8]>) -> String {
        let output = self.output(arguments, input.as_ref());
        assert_eq!(String::from_utf8_lossy(&output.stderr), "");
        assert!(output.status.success());
        String::from_utf8(output.stdout).unwrap()
    }

    #[track_caller]
    fn run(&self, arguments: &str) -> String {
        self.feed(arguments, "")
    }

    #[track_caller]
    fn json(&self, arguments: &str) -> Vec<Value> {
        let text = self.run(&format!("{arguments} --json"));
        serde_json::Deserializer::from_str(&text).into_iter().map(Result::unwrap).collect()
    }

    /// Expects one line on stderr that holds each of `parts`, and nothing on stdout.
    #[track_caller]
    fn fails(&self, arguments: &str, input: &str, parts: &[&str]) {
        let output = self.output(arguments, input.as_bytes());
        let stderr = String::from_utf8(output.stderr).unwrap();
        assert_eq!((output.status.code(), stderr.lines().count()), (Some(1), 1), "{stderr}");
        assert!(parts.iter().all(|part| stderr.contains(part)), "{stderr}");
        assert_eq!(output.stdout, b"");
    }
}

/// A command that is killed if its test ends first.
struct Running(Child);

impl Running {
    fn write(&mut self, text: &str) {
        self.0.stdin.as_mut().unwrap().write_all(text.as_bytes()).unwrap();
    }

    fn lines(&mut self) -> mpsc::Receiver<String> {
        let (sender, lines) = mpsc::channel();
        let stdout = BufReader::new(self.0.stdout.take().unwrap());
        thread::spawn(move || stdout.lines().try_for_each(|line| sender.send(line.unwrap())));
        lines
    }

    /// Closes stdin, and returns the exit code and stderr.
    fn finish(mut self) -> (Option<i32>, String) {
        self.0.stdin = None;
        let status = wait_for("the command to end", || self.0.try_wait().unwrap());
        let mut stderr = String::new();
        self.0.stderr.take().unwrap().read_to_string(&mut stderr).unwrap();
        (status.code(), stderr)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn start() -> (Broker, Cli) {
    let broker = Broker::start();
    let cli = Cli(broker.address());
    (broker, cli)
}

/// A line of 100 bytes for each number.
fn numbered(numbers: std::ops::Range<u32>) -> String {
    numbers.map(|number| format!("{number:099}\n")).collect()
}

#[test]
fn topics_are_created_listed_and_described() {
    let (_broker, cli) = start();
    assert_eq!(cli.run("topic create orders -p 2"), "Created orders with 2 partitions.\n");
    assert_eq!(cli.feed("produce orders -p 1", "a\nb\n"), "Produced 2 records to orders.\n");

    let listed = "TOPIC   PARTITIONS  REPLICAS  SIZE\norders  2           1         77B\n";
    assert_eq!(cli.run("topic list"), listed);
    assert_eq!(cli.json("topic list")[0]["topics"][0]["topic"], "orders");
    assert!(cli.run("topic describe orders").ends_with("1        0      2    77B\n"));
    assert_eq!(
        cli.json("topic describe orders")[0]["partitions"][1],
        json!({"partition": 1, "leader": 1, "replicas": [1], "in_sync": [1],
               "start_offset": 0, "end_offset": 2, "size_bytes": 77})
    );
}

#[test]
fn an_existing_topic_is_an_error_unless_that_is_allowed() {
    let (_broker, cli) = start();
    cli.run("topic create t -p 2");

    cli.fails("topic create t", "", &["TopicAlreadyExists", "--if-not-exists"]);
    assert_eq!(
        cli.json("topic create t -p 5 --if-not-exists"),
        [json!({"topic": "t", "partitions": 2, "created": false})]
    );
}

#[test]
fn what_does_not_exist_is_named_and_not_created() {
    let (_broker, cli) = start();
    cli.fails("consume nope", "", &["no topic \"nope\""]);
    cli.fails("topic describe nope", "", &["no topic \"nope\""]);
    cli.fails("produce nope missing.txt", "", &["cannot open missing.txt"]);
    cli.fails("topic create a/b", "", &["\"a/b\"", "249"]);
    assert_eq!(cli.json("topic list"), [json!({"topics": []})]);

    cli.run("topic create t -p 2");
    cli.fails("produce t -p 2", "a", &["no partition 2", "from 0 to 1"]);
    cli.fails("consume t -p 2", "", &["no partition 2"]);
    cli.fails("consume t --from 1", "", &["offset 1 is past the end"]);
}

#[test]
fn producing_to_a_topic_that_will_not_be_created_says_how_to_create_it() {
    let broker = Serve::new().args(&["--set", "auto.create.topics.enable=false"]).start();
    Cli(broker.address()).fails("produce t --timeout 4s", "a", &["corelog topic create"]);
}

#[test]
fn a_file_saved_on_windows_gives_clean_records() {
    let (broker, cli) = start();
    let path = broker.serve.path("input.txt");
    fs::write(&path, "\u{feff}one\r\n\r\n two \r\nthree").unwrap();

    let output = cli.command("produce t --json").arg(&path).output().unwrap();

    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(report, json!({"topic": "t", "records": 3}));
    assert_eq!(cli.run("consume t"), "one\n two \nthree\n");
}

#[test]
fn empty_lines_can_be_kept_and_binary_values_pass_through_a_pipe() {
    let (_broker, cli) = start();
    cli.feed("produce t --keep-empty", b"\x1b\xff\n\nb\n");
    assert_eq!(cli.output("consume t", b"").stdout, b"\x1b\xff\n\nb\n");
}

#[test]
fn keys_choose_the_partition_that_the_java_client_would() {
    let (_broker, cli) = start();
    cli.run("topic create t -p 7");
    cli.feed("produce t --key-separator : -H h=1 -H h=2", "abc:x:y\n");
    cli.feed("produce t --key abc", "z\n");

    assert_eq!(cli.run(r"consume t -p 4 --key-separator \t"), "abc\tx:y\nabc\tz\n");
    assert_eq!(
        cli.json("consume t")[0]["headers"],
        json!([{"key": "h", "value": "1"}, {"key": "h", "value": "2"}])
    );
}

#[test]
fn every_codec_carries_many_batches_in_order() {
    let (_broker, cli) = start();
    let input = numbered(0..12_000);
    for codec in ["none", "gzip", "snappy", "lz4", "zstd"] {
        cli.feed(&format!("produce {codec} -z {codec}"), &input);
        assert!(cli.run(&format!("consume {codec}")) == input, "{codec}");
    }
}

#[test]
fn json_lines_copy_a_topic_exactly() {
    let (_broker, cli) = start();
    let original = concat!(
        r#"{"topic":"t","partition":0,"offset":0,"timestamp":5,"key":null,"value":"","headers":[]}"#,
        "\n",
        r#"{"topic":"t","partition":1,"offset":0,"timestamp":9,"key":"","value":null,"headers":"#,
        r#"[{"key":"h","value":null},{"key":"h","value":""},{"key":"h","value_base64":"/w=="}]}"#,
        "\n",
        r#"{"topic":"t","partition":1,"offset":1,"timestamp":7,"key_base64":"gAA=","#,
        r#""value":"é\r\n\u001b","headers":[]}"#,
        "\n",
    );
    cli.run("topic create t -p 2");
    cli.feed("produce t --format jsonl", original);
    assert_eq!(cli.run("consume t --json"), original);

    cli.fails("produce copy", original, &["line 1", "--format jsonl"]);
    cli.fails("produce copy --format jsonl", original, &["line 2", "--repartition"]);
    cli.feed("produce merged --format jsonl --repartition", original);
    assert_eq!(cli.json("consume merged").len(), 3);
}

#[test]
fn a_bad_line_is_named_and_only_the_lines_before_it_are_stored() {
    let (_broker, cli) = start();
    let input = "{\"value\": \"a\"}\n\n{\"value\": oops}\n{\"value\": \"b\"}\n";

    cli.fails("produce t --format jsonl", input, &["line 3: ", "1 record acknowledged"]);

    assert_eq!(cli.run("consume t"), "a\n");
}

#[test]
fn batches_shrink_to_a_topic_limit_and_a_record_beyond_it_is_named() {
    let (_broker, cli) = start();
    cli.run("topic create t --set max.message.bytes=16KiB");
    let fitting = numbered(0..7_000);
    let input = format!("{fitting}{}\nafter\n", "x".repeat(20_000));

    cli.fails("produce t", &input, &["line 7001: ", "max.message.bytes", "7000 records"]);

    assert!(cli.run("consume t") == fitting);
}

#[test]
fn consuming_starts_at_an_offset_or_a_time_and_stops_at_a_count() {
    let (_broker, cli) = start();
    let record = |second| format!("{}\n", json!({"value": second, "timestamp": second * 1000}));
    cli.feed("produce t --format jsonl", (0..4).map(record).collect::<String>());
    assert_eq!(cli.run("consume t --from 1h"), "");
    cli.feed("produce t", "new");

    assert_eq!(cli.run("consume t --from 1 --count 2"), "1\n2\n");
    assert_eq!(cli.run("consume t --from 5"), "");
    assert_eq!(cli.run("consume t --from 1970-01-01T00:00:02.5Z"), "3\nnew\n");
    assert_eq!(cli.run("consume t --from 1h"), "new\n");
}

#[test]
fn a_typed_line_reaches_a_follower_while_the_input_is_still_open() {
    let (_broker, cli) = start();
    cli.run("topic create t");
    let (mut producer, mut follower) = (cli.spawn("produce t"), cli.spawn("consume t -f -n 2"));
    let lines = follower.lines();

    for word in ["one", "two"] {
        producer.write(&format!("{word}\n"));
        assert_eq!(lines.recv_timeout(TIMEOUT).unwrap(), word);
    }

    assert_eq!(producer.finish(), (Some(0), String::new()));
    assert_eq!(follower.finish(), (Some(0), String::new()));
}

#[test]
fn consuming_from_the_end_shows_only_new_records() {
    let (_broker, cli) = start();
    cli.feed("produce t", "old");
    let mut follower = cli.spawn("consume t --from end");
    let lines = follower.lines();

    let first = wait_for("a record to arrive", || {
        cli.feed("produce t", "new");
        lines.try_recv().ok()
    });

    assert_eq!(first, "new");
}

#[test]
fn a_producer_and_a_follower_outlive_a_broker_crash() {
    let (mut broker, cli) = start();
    cli.run("topic create t");
    let (mut producer, mut follower) = (cli.spawn("produce t"), cli.spawn("consume t -f -n 30000"));
    let lines = follower.lines();
    producer.write(&numbered(0..10));
    let mut seen = vec![lines.recv_timeout(TIMEOUT).unwrap()];

    producer.write(&numbered(10..20_000));
    broker.kill_and_restart();
    producer.write(&numbered(20_000..30_000));

    assert_eq!(producer.finish(), (Some(0), String::new()));
    assert_eq!(follower.finish(), (Some(0), String::new()));
    seen.extend(lines);
    assert!(seen.iter().eq(numbered(0..30_000).lines()));
    assert_eq!(cli.json("topic describe t")[0]["partitions"][0]["end_offset"], 30_000);
}

#[test]
fn producing_fails_when_the_broker_stays_away() {
    let (mut broker, cli) = start();
    cli.run("topic create t");
    let mut producer = cli.spawn("produce t --timeout 3s");
    producer.write("a\n");
    wait_until("the first record is stored", || cli.run("consume t") == "a\n");

    broker.kill();
    producer.write("b\n");

    let (code, stderr) = producer.finish();
    assert_eq!(code, Some(1));
    assert!(stderr.contains(&cli.0) && stderr.contains("gave up after 3s"), "{stderr}");
    cli.fails("topic list", "", &["cannot connect to", &cli.0, "--bootstrap"]);
}

#[test]
fn a_closed_pipe_ends_consuming_quietly_but_a_full_disk_does_not() {
    let (_broker, cli) = start();
    cli.feed("produce t", numbered(0..5_000));

    let mut follower = cli.spawn("consume t --follow");
    follower.0.stdout = None;
    assert_eq!(follower.finish(), (Some(0), String::new()));

    let full = File::options().write(true).open("/dev/full").unwrap();
    let (code, stderr) = Running(cli.command("consume t").stdout(full).spawn().unwrap()).finish();
    assert_eq!(code, Some(1));
    assert!(stderr.contains("cannot write to stdout"), "{stderr}");
}

#[test]
fn a_port_that_is_silent_or_speaks_another_protocol_is_named() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let cli = Cli(silent.local_addr().unwrap().to_string());
    cli.fails("topic list --timeout 200ms", "", &[&cli.0, "did not answer within 200ms"]);

    let web = TcpListener::bind("127.0.0.1:0").unwrap();
    let cli = Cli(web.local_addr().unwrap().to_string());
    thread::spawn(move || {
        let (mut stream, _) = web.accept().unwrap();
        stream.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n").unwrap();
        stream.read_to_end(&mut Vec::new())
    });
    cli.fails("topic list", "", &[&cli.0, "does not answer as a Kafka broker does"]);
}

#[test]
fn the_version_and_the_settings_are_shown_without_a_broker() {
    let stdout = |arguments: &[&str]| {
        String::from_utf8(corelog().args(arguments).output().unwrap().stdout).unwrap()
    };
    assert_eq!(stdout(&["--version"]), format!("corelog {}\n", env!("CARGO_PKG_VERSION")));
    assert!(stdout(&["serve", "--list-settings"]).contains("\nnum.partitions\n"));
}
