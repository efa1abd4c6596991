//! Encryption, certificates and their renewal, for clients and between nodes.

use super::assert_fails;
use crate::support::security::{Authority, outcome};
use crate::support::{Broker, Cluster, Serve, corelog, wait_until};

#[test]
fn records_of_all_sizes_come_back_whole_and_a_renewal_needs_no_restart() {
    let mut broker = Serve::new().tls(&Authority::new("first")).start();
    let lines: String = (0..300).map(|n| format!("{n}{}\n", "x".repeat(n * n % 70_001))).collect();

    broker.try_with("produce t --tls-ca ca.crt", &lines).unwrap();
    assert!(broker.try_run("consume t --tls-ca ca.crt").unwrap() == lines);
    let bench = "bench broker --tls-ca ca.crt --duration 300ms --warm-up 100ms --consumers 1";
    broker.try_run(bench).unwrap();

    let next = Authority::new("next");
    broker.serve = broker.serve.clone().file("broker.key", next.issue("other", 2200).1);
    broker.wait_for_log("does not match");
    broker.try_run("topic list --tls-ca ca.crt").unwrap();
    broker.serve =
        broker.serve.clone().file("next.crt", next.pem()).certificate(&next, "broker", 2200);
    wait_until("the new certificate", || broker.try_run("topic list --tls-ca next.crt").is_ok());
    assert_fails(broker.try_run("topic list --tls-ca ca.crt"), "not from a trusted authority");
}

#[test]
fn each_mistake_is_named() {
    let authority = Authority::new("ca");
    let serve = || Serve::new().tls(&authority);
    assert!(serve().certificate(&authority, "broker", 2001).refusal().contains("expired on"));
    assert!(
        serve()
            .file("broker.key", authority.issue("x", 2200).1)
            .refusal()
            .contains("does not match")
    );
    assert!(serve().file("broker.crt", "hello").refusal().contains("has no certificate"));

    let (secure, plain) = (serve().start(), Broker::start());
    assert_fails(secure.try_run("topic list"), "it speaks TLS");
    secure.wait_for_log("it sent plain text where TLS is expected");
    assert_fails(plain.try_run("topic list --tls"), "that its listener has TLS");
    plain.wait_for_log("it speaks TLS, and this listener does not");
}

#[test]
fn a_key_in_place_of_its_path_is_refused_and_not_shown() {
    let authority = Authority::new("ca");
    let broker = Serve::new().tls(&authority).start();
    let key = authority.issue("broker", 2200).1;
    let secret = key.lines().nth(1).unwrap();
    let body = format!("{secret}\n{secret}");

    for text in [&key, &key.replace('\n', " "), &body] {
        let serve = || Serve::new().args(&["--tls-cert", "broker.crt"]);
        let (mut by_variable, mut client) = (serve().command(), corelog());
        by_variable.current_dir(broker.serve.path("")).env("CORELOG_TLS_KEY", text);
        client.current_dir(broker.serve.path("")).args(["topic", "list", "--bootstrap"]);
        client.args([&broker.address(), "--tls-cert", "broker.crt", "--tls-key", text]);
        for error in [
            Serve::refusal_of(by_variable),
            serve().args(&["--tls-key", text]).refusal(),
            serve().set(&[&format!("corelog.cluster.tls.key={text}")]).refusal(),
            outcome(client, b"").unwrap_err(),
        ] {
            assert!(error.contains("give that file's path") && !error.contains(secret), "{error}");
        }
    }
}

#[test]
fn pem_is_read_however_it_was_saved() {
    let authority = Authority::new("ca");
    let (certificate, key) = authority.issue("broker", 2200);
    let both = format!("\u{feff}Bag Attributes\n{key}\n{certificate}").replace('\n', "  \r\n");
    let utf16: Vec<_> = both.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let inline = authority.pem().replace('\n', " ");
    let properties = format!("security.protocol=ssl\nssl.truststore.certificates={inline}");

    let serve = Serve::new().tls(&authority).file("broker.crt", both).file("broker.key", utf16);
    let broker = serve.file("client.properties", properties).start();

    broker.try_run("topic list --command-config client.properties").unwrap();
}

#[test]
fn a_client_is_who_its_certificate_says() {
    let authority = Authority::new("ca");
    let broker = (Serve::new().tls(&authority))
        .certificate(&authority, "admin", 2200)
        .certificate(&authority, "ada", 2200)
        .certificate(&authority, "old", 2001)
        .certificate(&Authority::new("other"), "stranger", 2200)
        .set(&["ssl.client.auth=required", "corelog.tls.ca=ca.crt", "authorizer.enabled=true"])
        .set(&["super.users=User:CN=admin,O=Tests\\, Inc"])
        .start();
    let create = |name| {
        broker.try_run(&format!(
            "topic create t --tls-ca ca.crt --tls-cert {name}.crt --tls-key {name}.key"
        ))
    };

    assert_fails(broker.try_run("topic create t --tls-ca ca.crt"), "requires a certificate");
    assert_fails(create("stranger"), "does not accept this end's certificate");
    assert_fails(create("old"), "expired");
    assert_fails(create("ada"), "may not Create");
    create("admin").unwrap();
}

#[test]
fn nodes_need_the_authority_of_their_cluster_and_share_its_users() {
    let (clients, nodes) = (Authority::new("clients"), Authority::new("nodes"));
    let mut cluster = Cluster::plan(3, &[]);
    assert!(cluster.serve(1).guarded().refusal().contains("corelog.cluster.tls.ca"));
    let secure = |serve: Serve, signer| {
        let serve =
            serve.tls(&clients).file("nodes.crt", nodes.pem()).certificate(signer, "node", 2200);
        serve
            .set(&["corelog.cluster.tls.ca=nodes.crt", "corelog.cluster.tls.cert=node.crt"])
            .set(&["corelog.cluster.tls.key=node.key", "sasl.enabled.mechanisms=SCRAM-SHA-256"])
            .set(&["authorizer.enabled=true", "super.users=User:admin"])
    };
    cluster.launch(secure(cluster.serve(1), &nodes));
    cluster.launch(secure(cluster.serve(2), &nodes).users(&["admin"]));
    cluster.launch(secure(cluster.serve(3), &clients));
    cluster.node(1).wait_for_log("not from a trusted authority");

    cluster.node(3).serve.clone().certificate(&nodes, "node", 2200);
    (1..=3).for_each(|id| cluster.wait_until_ready(id));
    let run = |id, user, line, input: &str| {
        cluster.node(id).try_with(&format!("{line} --tls-ca ca.crt --user {user}"), input)
    };
    wait_until("the first user", || {
        run(1, "admin", "user add ada --password-stdin", "correct horse").is_ok()
    });
    wait_until("the ACL", || run(3, "admin", "acl add ada --producer --topic t", "").is_ok());
    let lines = format!("{}\n", "x".repeat(100_000)).repeat(30);
    run(2, "admin", "topic create t --partitions 3", "").unwrap();
    run(2, "ada", "produce t", &lines).unwrap();

    assert!(run(1, "admin", "consume t", "").unwrap() == lines);
    assert_fails(run(1, "ada", "cluster status", ""), "may not Describe Cluster");
    run(3, "admin", "cluster status", "").unwrap();
}
