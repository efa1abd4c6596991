//! What an operator does to a running broker: commands, scrapes and probes.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::Output;

use prometheus_parse::{Scrape, Value};

use super::{Broker, Serve, TIMEOUT, corelog};

impl Serve {
    /// This many shards, however few the CPUs, and metrics on any free port.
    pub fn monitored(shards: usize) -> Serve {
        let shards = format!("corelog.shards={shards}");
        Serve::new().args(&["--set", &shards, "--metrics-listen", "127.0.0.1:0"])
    }
}

impl Broker {
    /// Runs a client command, whose words have spaces between them, against this broker.
    pub fn run(&self, line: &str) -> Output {
        corelog().args(line.split(' ')).args(["--bootstrap", &self.address()]).output().unwrap()
    }

    /// What a command that must fail prints on stderr.
    #[track_caller]
    pub fn refusal_of(&self, line: &str) -> String {
        let output = self.run(line);
        assert_eq!(output.status.code(), Some(1), "{line}");
        String::from_utf8(output.stderr).unwrap()
    }

    /// The output of a command that must succeed.
    #[track_caller]
    pub fn stdout_of(&self, line: &str) -> String {
        let Output { status, stdout, stderr } = self.run(line);
        assert!(status.success(), "{line}: {}", String::from_utf8_lossy(&stderr));
        String::from_utf8(stdout).unwrap()
    }

    #[track_caller]
    pub fn json_of(&self, line: &str) -> serde_json::Value {
        serde_json::from_str(&self.stdout_of(&format!("{line} --json"))).unwrap()
    }

    /// What `cluster status --json` prints, also in an outage, when it must fail.
    #[track_caller]
    pub fn cluster_status(&self) -> serde_json::Value {
        let Output { status, stdout, stderr } = self.run("cluster status --json");
        let stderr = String::from_utf8_lossy(&stderr);
        let shown: serde_json::Value = serde_json::from_slice(&stdout).expect(&stderr);
        let is_outage = shown["controller"].is_null() || shown["offline"][0].is_object();
        assert_eq!(status.code(), Some(is_outage.into()), "{shown}\n{stderr}");
        shown
    }

    pub fn metrics_address(&self) -> SocketAddr {
        let stderr = self.process.stderr();
        let (_, rest) = stderr.split_once("metrics on ").expect("the address is logged");
        rest.lines().next().unwrap().parse().unwrap()
    }

    /// Sends any bytes to the metrics port. Returns the response's status and body.
    pub fn http(&self, request: &str) -> (u16, String) {
        let mut stream = TcpStream::connect(self.metrics_address()).unwrap();
        stream.set_read_timeout(Some(TIMEOUT)).unwrap();
        stream.write_all(request.as_bytes()).unwrap();
        let mut response = String::new();
        stream.read_to_string(&mut response).unwrap();
        let (head, body) = response.split_once("\r\n\r\n").expect("a response has a head");
        (head.split(' ').nth(1).unwrap().parse().unwrap(), body.to_owned())
    }

    pub fn get(&self, path: &str) -> (u16, String) {
        self.http(&format!("GET {path} HTTP/1.1\r\nHost: test\r\n\r\n"))
    }

    pub fn scrape(&self) -> Metrics {
        let (status, body) = self.get("/metrics");
        assert_eq!(status, 200);
        Metrics(Scrape::parse(body.lines().map(|line| Ok(line.to_owned()))).unwrap())
    }
}

pub struct Metrics(pub Scrape);

impl Metrics {
    /// The values of the series that have this name and these labels, in the order of the shards.
    pub fn values(&self, name: &str, labels: &[(&str, &str)]) -> Vec<f64> {
        let matching = self.0.samples.iter().filter(|sample| {
            sample.metric == name && labels.iter().all(|&(k, v)| sample.labels.get(k) == Some(v))
        });
        let values = matching.map(|sample| match sample.value {
            Value::Counter(value) | Value::Gauge(value) | Value::Untyped(value) => value,
            _ => panic!("{name} is not one number"),
        });
        values.collect()
    }

    pub fn sum(&self, name: &str) -> f64 {
        self.values(name, &[]).iter().sum()
    }
}
