//! The console, as an HTTP client sees it. `scripts/compat console` drives its pages in a browser.

use std::io::{Read, Write};
use std::net::TcpStream;

use super::{Cli, Running, start};
use crate::support::{TIMEOUT, wait_until};

struct Console {
    _process: Running,
    host: String,
    base: String,
}

impl Console {
    fn start(cli: &Cli, line: &str) -> Console {
        let mut process = cli.spawn(line);
        let url = process.lines().recv_timeout(TIMEOUT).unwrap();
        let (host, base) = url.strip_prefix("http://").unwrap().split_once('/').unwrap();
        Console { _process: process, host: host.into(), base: format!("/{base}") }
    }

    /// The status, and the whole response.
    fn send(&self, line: &str, headers: &str, body: &str) -> (u16, String) {
        let (mut stream, mut response) = (TcpStream::connect(&self.host).unwrap(), String::new());
        let length = body.len();
        write!(stream, "{line} HTTP/1.1\r\n{headers}\r\nContent-Length: {length}\r\n\r\n{body}")
            .unwrap();
        stream.read_to_string(&mut response).unwrap();
        (response[9..12].parse().unwrap(), response)
    }

    fn get(&self, path: &str) -> (u16, String) {
        self.send(&format!("GET {}{path}", self.base), &format!("Host: {}", self.host), "")
    }

    fn post(&self, path: &str, origin: &str, form: &str) -> u16 {
        let headers = format!("Host: {}\r\nOrigin: {origin}", self.host);
        self.send(&format!("POST {}{path}", self.base), &headers, form).0
    }
}

#[test]
fn only_the_printed_address_gets_in_and_only_from_its_own_pages() {
    let (_broker, cli) = start();
    let console = Console::start(&cli, "console");
    let (host, base) = (&console.host, &console.base);
    let status = |path: &str, host: &str| {
        console.send(&format!("GET {path}"), &format!("Host: {host}"), "").0
    };
    assert!(host.starts_with("127.0.0.1:") && base.len() > 32, "{host}{base}");

    let wrong = ["/", "/topics", "/console.js", &base[..base.len() - 2], &format!("/x{base}")];
    assert_eq!(wrong.map(|path| status(path, host)), [403; 5]);
    let hosts = [host, "localhost:1", "[::1]:1", "rebound.example", "localhost.example"];
    assert_eq!(hosts.map(|host| status(base, host)), [200, 200, 200, 403, 403]);
    let origins = ["http://other.example", "null", "http://127.0.0.1:1"];
    assert_eq!(origins.map(|origin| console.post("topics/new", origin, "name=t")), [403; 3]);
    assert_eq!(console.get("topics/new?name=t").0, 200);
    assert_eq!(cli.json("topic list")[0]["topics"], serde_json::json!([]));

    assert_eq!(console.post("topics/new", &format!("http://{host}"), "name=t"), 303);
    assert_eq!(cli.json("topic list")[0]["topics"][0]["topic"], "t");
    assert!(console.get("").1.contains("content-security-policy: default-src 'none'"));
}

#[test]
fn a_read_only_console_refuses_every_change() {
    let (_broker, cli) = start();
    cli.feed("produce t", "a\n");
    let console = Console::start(&cli, "console --read-only");
    let origin = format!("http://{}", console.host);

    for path in [
        "topics/new",
        "topic/configure",
        "topic/delete",
        "messages/produce",
        "group/reset",
        "cores/place",
    ] {
        assert_eq!(console.post(path, &origin, "name=t&typed=t&topic=t"), 403, "{path}");
    }

    assert_eq!(console.get("messages?topic=t").0, 200);
    assert_eq!(cli.run("consume t"), "a\n");
}

#[test]
fn what_clients_have_written_stays_text_on_every_page() {
    let (_broker, cli) = start();
    let (text, encoded) = ("\"'><svg/onload=x>", "%22%27%3E%3Csvg/onload%3Dx%3E");
    cli.run("topic create t --set corelog.table=true");
    let record = serde_json::json!({"key": text, "value": text, "headers": {text: text}});
    cli.feed("produce t --format jsonl", record.to_string());
    cli.run(&format!("group reset {text} --to start --topic t"));
    let console = Console::start(&cli, "console");

    for path in [
        "messages?topic=t",
        "message?topic=t&partition=0&offset=0",
        "tables?topic=t",
        "tables?topic=t&key=TEXT",
        "groups",
        "group?id=TEXT",
        "group/reset?id=TEXT&to=end",
        "topic?name=TEXT",
        "topics?search=TEXT&done=TEXT",
    ] {
        wait_until(path, || {
            let (_, page) = console.get(&path.replace("TEXT", encoded));
            assert!(!page.contains("<svg/"), "{path}: {page}");
            page.contains("&gt;&lt;svg/onload=x&gt;")
        });
    }
}
