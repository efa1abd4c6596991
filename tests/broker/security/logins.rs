//! Users, passwords and tokens, and what a connection may do before it has logged in.

use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use kafka_protocol::ResponseError::{SaslAuthenticationFailed, UnsupportedSaslMechanism};
use kafka_protocol::messages::SaslHandshakeRequest;
use serde_json::{Value, json};

use super::assert_fails;
use crate::support::redis::REDIS;
use crate::support::security::{PASSWORD, outcome};
use crate::support::{Serve, corelog};

fn assert_private(path: &Path) {
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{path:?}");
    match path.read_dir() {
        Ok(entries) => entries.for_each(|entry| assert_private(&entry.unwrap().path())),
        Err(_) => {
            assert!(!String::from_utf8_lossy(&std::fs::read(path).unwrap()).contains(PASSWORD))
        }
    }
}

#[test]
fn passwords_work_by_each_mechanism_survive_a_kill_and_are_stored_nowhere() {
    let jaas =
        format!("x.ScramLoginModule required username=\"bo\" \\\r\n password=\"{PASSWORD}\";");
    let java = format!("security.protocol=SASL_PLAINTEXT\r\nsasl.jaas.config={jaas}\r\nacks=all");
    let serve = Serve::new().guarded().file("java.properties", java).file("wrong", "guess\n");
    let mut command = serve.command();
    command.env("CORELOG_LOG", "trace");
    let mut broker = serve.start_as(command);
    broker.try_with("user add bo --password-stdin --user admin", PASSWORD).unwrap();
    for mechanism in ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] {
        let list = |rest| broker.try_run(&format!("topic list --mechanism {mechanism} {rest}"));
        list("--user bo").unwrap();
        assert_fails(
            list("--user bo --password-file wrong"),
            "the user name or the password is wrong",
        );
        assert_fails(list("--user nobody"), "the user name or the password is wrong");
    }
    broker.wait_for_log("a login as \"bo\" from 127.0.0.1");
    broker.wait_for_log("a login as an unknown user from 127.0.0.1");
    let log = broker.process.stderr();
    assert!([PASSWORD, "guess", "\"nobody\""].iter().all(|secret| !log.contains(secret)));
    assert_fails(
        broker.try_with("user add x --password-stdin --data-dir data", "x"),
        "stop it first",
    );

    broker.kill_and_restart();
    broker.try_run("topic list --command-config java.properties").unwrap();
    broker.try_run("user delete bo --user admin").unwrap();
    assert_fails(broker.try_run("topic list --user bo"), "is wrong");
    assert_fails(broker.try_run("topic list"), "it needs a login");
    assert_fails(broker.try_run("top"), "it needs a login");
    broker.stop();
    let users = broker.try_run("user list --data-dir data").unwrap();
    assert!(users.contains("admin") && !users.contains("bo"), "{users}");
    assert_private(&broker.serve.data_dirs[0]);
}

#[test]
#[ignore = "needs root, to give a file to another user"]
fn root_does_not_take_the_metadata_from_its_owner_in_a_directory_of_its_own() {
    let serve = Serve::new().users(&["admin"]);
    let metadata = serve.data_dirs[0].join("metadata");
    std::os::unix::fs::chown(&metadata, Some(54_321), None).expect("run this test as root");
    let mut add = corelog();
    add.args(["user", "add", "bo", "--password-stdin", "--data-dir"]).arg(&serve.data_dirs[0]);

    assert_fails(outcome(add, PASSWORD.as_bytes()), "sudo -u '#54321'");
    assert_eq!(metadata.metadata().unwrap().uid(), 54_321);
}

#[test]
fn asking_for_the_mechanisms_is_not_logged_and_choosing_a_wrong_one_is() {
    let broker = Serve::new().users(&["ada"]).set(&["sasl.enabled.mechanisms=PLAIN"]).start();

    broker.try_with("produce t --user ada", "a\n").unwrap();
    assert_fails(broker.try_run("topic list"), "it needs a login");
    let wrong = broker.try_run("topic list --user ada --mechanism SCRAM-SHA-256");

    assert_fails(wrong, "it takes logins by PLAIN");
    broker.wait_for_log("\"SCRAM-SHA-256\" is not in sasl.enabled.mechanisms");
    assert_eq!(broker.process.stderr().matches("is not in sasl.enabled.mechanisms").count(), 1);
}

#[test]
fn before_a_login_there_is_a_size_limit_and_a_deadline() {
    let serve = Serve::new().guarded().args(&REDIS);
    let broker = serve.clone().start();
    let mut large = broker.connect();
    large.write(&40_000_u32.to_be_bytes());
    assert!(large.closes_without_reply());
    broker.wait_for_log("it sent 40004 bytes before");
    assert_eq!(broker.connect().log_in("GSSAPI", String::new()), UnsupportedSaslMechanism.code());
    let as_another = format!("admin\0ada\0{PASSWORD}");
    assert_eq!(broker.connect().log_in("PLAIN", as_another), SaslAuthenticationFailed.code());

    // The first version of the handshake is followed by bare messages.
    let (mut old, message) = (broker.connect(), format!("\0ada\0{PASSWORD}"));
    old.call(0, &SaslHandshakeRequest::default().with_mechanism("PLAIN".into()));
    old.write(&[&(message.len() as u32).to_be_bytes(), message.as_bytes()].concat());
    assert_eq!(old.read_frame(), "");
    assert_eq!(old.describe("t").error_code, 29);

    drop(broker);
    let broker = serve.set(&["corelog.login.timeout.ms=100"]).start();
    assert!(broker.connect().closes_without_reply());
    assert_eq!(broker.redis().reply(), "closed");
}

pub struct Signer(rcgen::KeyPair);

fn sign(algorithm: Algorithm, key: EncodingKey, changes: Value) -> String {
    let mut claims = json!({"sub": "admin", "aud": "log", "iss": "us", "exp": 1_u64 << 33});
    claims.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    claims.as_object_mut().unwrap().retain(|_, value| !value.is_null());
    jsonwebtoken::encode(&Header::new(algorithm), &claims, &key).unwrap()
}

impl Signer {
    pub fn new() -> Signer {
        Signer(rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap())
    }

    pub fn public_key(&self) -> Value {
        let [x, y] = [1..33, 33..65].map(|it| URL_SAFE_NO_PAD.encode(&self.0.public_key_raw()[it]));
        json!({"kty": "EC", "crv": "P-256", "x": x, "y": y})
    }

    /// A good token, but for the claims that `changes` replaces or, with null, removes.
    pub fn sign(&self, changes: Value) -> String {
        sign(Algorithm::ES256, EncodingKey::from_ec_der(&self.0.serialize_der()), changes)
    }
}

pub fn bearer(token: &str) -> String {
    format!("n,,\x01auth=Bearer {token}\x01\x01")
}

#[test]
fn a_token_counts_only_if_it_is_signed_current_and_meant_for_this_broker() {
    let (key, other, by) = (Signer::new(), Signer::new(), Signer::sign);
    let keys = json!({"keys": [{"kty": "oct", "k": "c2VjcmV0"}, key.public_key()]});
    let broker =
        (Serve::new().file("keys.json", keys.to_string()).file("token", by(&key, json!({}))))
            .set(&[
                "sasl.enabled.mechanisms=OAUTHBEARER",
                "sasl.oauthbearer.jwks.endpoint.url=file:keys.json",
            ])
            .set(&["sasl.oauthbearer.expected.audience=log", "sasl.oauthbearer.expected.issuer=us"])
            .set(&["authorizer.enabled=true", "super.users=User:admin"])
            .start();

    broker.try_run("topic create t --token-file token").unwrap();
    let good = by(&key, json!({}));
    let unsigned = format!(
        "{}.{}.",
        URL_SAFE_NO_PAD.encode(r#"{"alg":"none"}"#),
        good.split('.').nth(1).unwrap()
    );
    let changes = ["exp", "aud", "iss", "sub"].map(|claim| json!({claim: null})).into_iter();
    let changes = changes.chain([
        json!({"exp": 1}),
        json!({"nbf": 1_u64 << 32}),
        json!({"nbf": "tomorrow"}),
        json!({"nbf": [1]}),
        json!({"aud": "x"}),
        json!({"iss": "x"}),
    ]);
    let shared = sign(Algorithm::HS256, EncodingKey::from_secret(b"secret"), json!({}));
    for token in changes.map(|it| by(&key, it)).chain([by(&other, json!({})), unsigned, shared]) {
        let code = broker.connect().log_in("OAUTHBEARER", bearer(&token));
        assert_eq!(code, SaslAuthenticationFailed.code(), "{token}");
        assert!(!broker.process.stderr().contains(&token));
    }
}
