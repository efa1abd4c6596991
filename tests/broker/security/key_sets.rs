//! Key sets that the broker fetches, from a server that each test runs on loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::json;

use super::logins::{Signer, bearer};
use crate::support::security::{Authority, provider};
use crate::support::{Broker, Serve, wait_until};

const FAILURES: &str = "corelog_key_set_fetch_failures_total";

struct Issuer {
    port: u16,
    authority: Authority,
    /// An empty one leaves the client waiting.
    response: Arc<Mutex<String>>,
    requests: Arc<AtomicUsize>,
}

impl Issuer {
    fn start() -> Issuer {
        let (socket, authority) = (TcpListener::bind("127.0.0.1:0").unwrap(), Authority::new("id"));
        let (certificate, key) = authority.issue("issuer", 2200);
        let chain = vec![CertificateDer::from_pem_slice(certificate.as_bytes()).unwrap()];
        let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).unwrap();
        let config =
            ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
        let config = config.unwrap().with_no_client_auth().with_single_cert(chain, key);
        let (config, port) = (Arc::new(config.unwrap()), socket.local_addr().unwrap().port());
        let issuer = Issuer { port, authority, response: Arc::default(), requests: Arc::default() };
        let (response, requests) = (issuer.response.clone(), issuer.requests.clone());
        std::thread::spawn(move || {
            let mut waiting = Vec::new();
            for tcp in socket.incoming().flatten() {
                let mut tls = StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), tcp);
                BufReader::new(&mut tls).lines().map_while(Result::ok).find(String::is_empty);
                requests.fetch_add(1, SeqCst);
                match response.lock().unwrap().clone() {
                    response if response.is_empty() => waiting.push(tls),
                    response => drop(tls.write_all(response.as_bytes())),
                }
            }
        });
        issuer
    }

    fn answer(&self, status: &str, body: &str) {
        let response = format!("HTTP/1.1 {status}\r\nContent-Length: {}\r\n\r\n{body}", body.len());
        *self.response.lock().unwrap() = response;
    }

    fn publish(&self, signer: &Signer) {
        self.answer("200 OK", &json!({"keys": [signer.public_key()]}).to_string());
    }

    fn broker(&self) -> Serve {
        Serve::monitored(2).file("id.crt", self.authority.pem()).set(&[
            &format!("sasl.oauthbearer.jwks.endpoint.url=https://127.0.0.1:{}/k?hush", self.port),
            "corelog.jwks.tls.ca=id.crt",
            "sasl.enabled.mechanisms=OAUTHBEARER",
            "sasl.oauthbearer.expected.audience=log",
            "connection.failed.authentication.delay.ms=0",
        ])
    }
}

fn accepts(broker: &Broker, signer: &Signer) -> bool {
    broker.connect().log_in("OAUTHBEARER", bearer(&signer.sign(json!({})))) == 0
}

#[test]
fn a_new_key_works_at_its_first_login_and_unknown_keys_cause_no_more_fetches() {
    let (issuer, [old, new, unknown]) = (Issuer::start(), [(); 3].map(|()| Signer::new()));
    issuer.publish(&old);
    let broker = issuer.broker().start();
    assert!(accepts(&broker, &old));

    issuer.publish(&new);

    assert!(accepts(&broker, &new));
    assert!(!accepts(&broker, &old) && (0..5).all(|_| !accepts(&broker, &unknown)));
    assert_eq!(issuer.requests.load(SeqCst), 2);
}

#[test]
fn an_outage_keeps_the_last_keys_and_a_withdrawn_key_ends_its_sessions() {
    let (issuer, signer) = (Issuer::start(), Signer::new());
    issuer.publish(&signer);
    let broker = issuer.broker().set(&["sasl.oauthbearer.jwks.endpoint.refresh.ms=100"]).start();
    let mut client = broker.connect();
    assert_eq!(client.log_in("OAUTHBEARER", bearer(&signer.sign(json!({})))), 0);

    for (status, body) in [("503 Busy", ""), ("200 OK", r#"{"error": "later"}"#)] {
        issuer.answer(status, body);
        let before = broker.scrape().sum(FAILURES);
        wait_until("two failures", || broker.scrape().sum(FAILURES) >= before + 2.0);
        assert!(accepts(&broker, &signer));
    }
    issuer.answer("200 OK", r#"{"keys": []}"#);

    assert!(client.closes_without_reply());
    assert_eq!(broker.process.stderr().matches("the last keys stay in use").count(), 1);
    assert!(!broker.process.stderr().contains("hush"));
}

#[test]
fn a_server_that_hangs_does_not_stop_the_start() {
    let (issuer, signer) = (Issuer::start(), Signer::new());

    let broker = issuer.broker().start();

    broker.wait_for_log("no token is accepted for now: it did not answer within 5 s");
    issuer.publish(&signer);
    wait_until("a login", || accepts(&broker, &signer));
}

#[test]
fn a_mistake_stops_the_start_with_its_cause() {
    let issuer = Issuer::start();
    let downgrade = format!("302 Found\r\nLocation: http://127.0.0.1:{}/", issuer.port);
    for (status, body, cause) in [
        ("404 Not Found", "", "HTTP status 404"),
        ("200 OK", "<html>", "not a JSON Web Key Set"),
        ("200 OK", r#"{"keys": [{"kty": "oct", "k": "AA"}]}"#, "has no RSA, EC or Ed25519 key"),
        ("200 OK", &" ".repeat(2 << 20), "over 1 MiB"),
        (&downgrade, "", "redirects away from HTTPS"),
        ("302 Found\r\nLocation: /again", "", "more than 3 times"),
    ] {
        issuer.answer(status, body);
        let refusal = issuer.broker().refusal();
        assert!(refusal.contains(cause), "{refusal}");
    }
    issuer.publish(&Signer::new());
    let refusal = issuer.broker().file("id.crt", Authority::new("other").pem()).refusal();
    assert!(refusal.contains("not from a trusted authority"), "{refusal}");
}
