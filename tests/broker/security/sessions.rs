//! A connection does not outlive its token, its key or its user.

use std::time::Duration;

use kafka_protocol::ResponseError::SaslAuthenticationFailed;
use kafka_protocol::messages::{SaslAuthenticateRequest, SaslHandshakeRequest};
use serde_json::json;

use super::logins::{Signer, bearer};
use crate::support::batch::now_ms;
use crate::support::redis::REDIS;
use crate::support::requests::{METADATA, metadata};
use crate::support::security::PASSWORD;
use crate::support::{Broker, Connection, Serve, wait_until};

fn is_served(client: &mut Connection) -> bool {
    client.try_call(METADATA, &metadata(&[])).is_some()
}

/// Returns how long the session lasts, in milliseconds.
fn log_in(client: &mut Connection, mechanism: &'static str, message: String) -> i64 {
    let handshake = SaslHandshakeRequest::default().with_mechanism(mechanism.into());
    assert_eq!(client.call(1, &handshake).error_code, 0);
    let answer =
        client.call(2, &SaslAuthenticateRequest::default().with_auth_bytes(message.into()));
    assert_eq!(answer.error_code, 0, "{answer:?}");
    answer.session_lifetime_ms
}

fn trusting(signer: &Signer) -> Broker {
    let serve = Serve::new().file("keys.json", json!({"keys": [signer.public_key()]}).to_string());
    let keys = "sasl.oauthbearer.jwks.endpoint.url=file:keys.json";
    let audience = "sasl.oauthbearer.expected.audience=log";
    serve.set(&["sasl.enabled.mechanisms=OAUTHBEARER", keys, audience]).start()
}

#[test]
fn a_session_ends_with_its_token_unless_the_client_logs_in_again() {
    let signer = Signer::new();
    let broker = trusting(&signer);
    let [mut lapsing, mut renewing, mut changing] = [(); 3].map(|()| broker.connect());
    let brief = bearer(&signer.sign(json!({"exp": now_ms() / 1000 + 4})));
    for client in [&mut renewing, &mut changing, &mut lapsing] {
        assert!((1..=30_000).contains(&log_in(client, "OAUTHBEARER", brief.clone())));
    }

    wait_until("the end of the session", || !is_served(&mut lapsing));

    assert!(log_in(&mut renewing, "OAUTHBEARER", bearer(&signer.sign(json!({})))) > 1 << 30);
    assert!(is_served(&mut renewing));
    let other = bearer(&signer.sign(json!({"sub": "another"})));
    assert_eq!(changing.log_in("OAUTHBEARER", other), SaslAuthenticationFailed.code());
    assert!(!is_served(&mut changing));
}

#[test]
fn an_emptied_key_set_ends_sessions_and_refuses_tokens() {
    for emptied in [r#"{"keys": []}"#, ""] {
        let signer = Signer::new();
        let (broker, token) = (trusting(&signer), bearer(&signer.sign(json!({}))));
        let mut client = broker.connect();
        log_in(&mut client, "OAUTHBEARER", token.clone());

        std::fs::write(broker.serve.path("keys.json"), emptied).unwrap();

        assert!(client.closes_without_reply());
        assert_eq!(broker.connect().log_in("OAUTHBEARER", token), SaslAuthenticationFailed.code());
    }
}

#[test]
fn deleting_a_user_closes_its_connections_on_both_ports_and_no_others() {
    let broker = Serve::new().guarded().args(&REDIS).start();
    let (mut ada, mut admin, mut redis) =
        (broker.connect_as("ada"), broker.connect_as("admin"), broker.redis());
    let login = format!("*3\r\n$4\r\nauth\r\n$3\r\nada\r\n${}\r\n{PASSWORD}\r\n", PASSWORD.len());
    std::io::Write::write_all(redis.0.get_mut(), login.as_bytes()).unwrap();
    assert_eq!(redis.reply(), "OK");

    broker.try_run("user delete ada --user admin").unwrap();

    assert!(ada.closes_without_reply());
    assert_eq!(redis.reply(), "closed");
    assert!(is_served(&mut admin));
}

#[test]
fn a_password_holds_for_connections_max_reauth_ms_and_a_client_renews_it() {
    let broker =
        Serve::new().guarded().args(&REDIS).set(&["connections.max.reauth.ms=1500"]).start();
    let (mut client, mut redis) = (broker.connect(), broker.redis());
    let login = format!("*3\r\n$4\r\nauth\r\n$5\r\nadmin\r\n${}\r\n{PASSWORD}\r\n", PASSWORD.len());
    std::io::Write::write_all(redis.0.get_mut(), login.as_bytes()).unwrap();
    assert_eq!(redis.reply(), "OK");
    assert!((1..=1500).contains(&log_in(&mut client, "PLAIN", format!("\0ada\0{PASSWORD}"))));
    broker.try_run("topic create t --user admin").unwrap();
    let producer: rdkafka::producer::BaseProducer = rdkafka::ClientConfig::new()
        .set("bootstrap.servers", broker.address())
        .set("security.protocol", "sasl_plaintext")
        .set("sasl.mechanism", "PLAIN")
        .set("sasl.username", "admin")
        .set("sasl.password", PASSWORD)
        .create()
        .unwrap();
    let logins = || broker.process.stderr().matches("has expired").count();

    for _ in 0..20 {
        producer.send(rdkafka::producer::BaseRecord::<(), _>::to("t").payload("a")).unwrap();
        producer.poll(Duration::from_millis(200));
    }

    rdkafka::producer::Producer::flush(&producer, crate::support::TIMEOUT).unwrap();
    wait_until("the end of the session", || !is_served(&mut client));
    wait_until("the line in the log", || logins() > 0);
    let _ = std::io::Write::write_all(redis.0.get_mut(), b"get a\r\n");
    assert_eq!(redis.reply(), "closed");
    let topic = broker.try_run("consume t --from start --count 20 --user admin").unwrap();
    assert_eq!(topic, "a\n".repeat(20));
}
