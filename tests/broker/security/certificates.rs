//! Which certificates count, whom they name, and how they are revoked.

use std::io::{Read, Write};
use std::net::TcpStream;

use rcgen::{CertificateParams, DnType};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use super::assert_fails;
use crate::support::security::{Authority, named, provider};
use crate::support::{Broker, Cluster, Serve, TIMEOUT};

const ASKS: [&str; 2] = ["ssl.client.auth=required", "corelog.tls.ca=ca.crt"];

fn run_as(broker: &Broker, name: &str, line: &str) -> Result<String, String> {
    broker.try_run(&format!("{line} --tls-ca ca.crt --tls-cert {name}.crt --tls-key {name}.key"))
}

fn connect_as(broker: &Broker, name: &str) -> StreamOwned<ClientConnection, TcpStream> {
    let certificate = |name: &str| CertificateDer::from_pem_file(broker.serve.path(name)).unwrap();
    let key = PrivateKeyDer::from_pem_file(broker.serve.path(&format!("{name}.key"))).unwrap();
    let mut roots = RootCertStore::empty();
    roots.add(certificate("ca.crt")).unwrap();
    let config = ClientConfig::builder_with_provider(provider());
    let config =
        config.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
    let config = config.with_client_auth_cert(vec![certificate(&format!("{name}.crt"))], key);
    let session = ClientConnection::new(config.unwrap().into(), "127.0.0.1".try_into().unwrap());
    let socket = TcpStream::connect(broker.address()).unwrap();
    socket.set_read_timeout(Some(TIMEOUT)).unwrap();
    StreamOwned::new(session.unwrap(), socket)
}

/// Whether ApiVersions gets an answer.
fn is_served(stream: &mut (impl Read + Write)) -> bool {
    let mut len = [0; 4];
    stream.write_all(b"\0\0\0\x0a\0\x12\0\0\0\0\0\x01\0\0").is_ok()
        && stream.read_exact(&mut len).is_ok()
        && stream.read_exact(&mut vec![0; u32::from_be_bytes(len) as usize]).is_ok()
}

fn with_pair(serve: Serve, name: &str, (certificate, key): (String, String)) -> Serve {
    serve.file(&format!("{name}.crt"), certificate).file(&format!("{name}.key"), key)
}

/// Without alternative names.
fn only_subject(name: &str) -> CertificateParams {
    let mut params = named(name);
    params.subject_alt_names.clear();
    params
}

#[test]
fn a_revoked_certificate_loses_its_connections_and_gets_no_new_ones() {
    let authority = Authority::new("ca");
    let serve = (Serve::new().tls(&authority).set(&ASKS).set(&["corelog.tls.crl=ca.crl"]))
        .certificate(&authority, "ada", 2200)
        .certificate(&authority, "bo", 2200);
    let broker = serve.file("ca.crl", authority.revoke(&[])).start();
    let [mut ada, mut bo] = ["ada", "bo"].map(|name| connect_as(&broker, name));
    assert!(is_served(&mut ada) && is_served(&mut bo));

    broker.serve.clone().file("ca.crl", authority.revoke(&[]) + &authority.revoke(&["ada"]));

    broker.wait_for_log("its certificate has been revoked");
    assert!(!is_served(&mut ada) && is_served(&mut bo));
    assert_fails(run_as(&broker, "ada", "topic list"), "has been revoked");
    broker.serve.clone().file("ca.crl", "");
    broker.wait_for_log("ca.crl has no revocation list");
    assert_fails(run_as(&broker, "ada", "topic list"), "has been revoked");
    run_as(&broker, "bo", "topic list").unwrap();
}

#[test]
fn a_list_from_another_authority_lets_nobody_in() {
    let authority = Authority::new("ca");
    for (other, cause) in [("other", "no revocation list for"), ("ca", "not signed by its")] {
        let serve = Serve::new().tls(&authority).set(&ASKS).set(&["corelog.tls.crl=ca.crl"]);
        let serve = serve.file("ca.crl", Authority::new(other).revoke(&[]));
        let broker = serve.certificate(&authority, "ada", 2200).start();

        assert!(!is_served(&mut connect_as(&broker, "ada")));
        broker.wait_for_log(cause);
    }
}

#[test]
fn mapping_rules_name_the_user_and_a_subject_without_a_rule_is_refused() {
    let authority = Authority::new("ca");
    let serve = Serve::new().tls(&authority).set(&ASKS).set(&[
        "ssl.principal.mapping.rules=RULE:^CN=(A[^,]*),O=.*$/$1/L",
        "authorizer.enabled=true",
        "super.users=User:admin",
    ]);
    let names = ["Admin", "Ada", "Bo"].into_iter();
    let broker = names.fold(serve, |it, name| it.certificate(&authority, name, 2200)).start();

    run_as(&broker, "Admin", "topic create t").unwrap();
    assert_fails(run_as(&broker, "Ada", "topic create u"), "\"User:ada\" at");
    assert!(!is_served(&mut connect_as(&broker, "Bo")));
    broker.wait_for_log("no rule gives a name to the subject \"CN=Bo,");
}

#[test]
fn an_authoritys_own_certificate_counts_only_where_it_is_the_one_that_is_trusted() {
    let [own, twin] = ["ca", "ca"].map(Authority::new);
    let serve = with_pair(Serve::new().tls(&own), "broker", (own.pem(), own.key()));
    let broker = with_pair(serve, "twin", (twin.pem(), twin.key())).set(&ASKS).start();

    run_as(&broker, "broker", "topic list").unwrap();
    assert_fails(run_as(&broker, "twin", "topic list"), "does not accept this end's certificate");
    assert_fails(broker.try_run("topic list --tls-ca twin.crt"), "that very certificate");
    let by_name = format!("topic list --bootstrap localhost:{}", broker.listeners[0].port());
    assert_fails(run_as(&broker, "broker", &by_name), "subjectAltName=DNS:localhost");
}

#[test]
fn the_subject_names_the_host_only_without_alternative_names_and_the_check_can_be_turned_off() {
    let authority = Authority::new("ca");
    let mut elsewhere = CertificateParams::new(["elsewhere".to_owned()]).unwrap();
    elsewhere.distinguished_name.push(DnType::CommonName, "localhost");
    let unchecked = |file| {
        format!(
            "security.protocol=SSL\nssl.endpoint.identification.algorithm=\nssl.ca.location={file}"
        )
    };
    for (params, is_named) in
        [(only_subject("localhost"), true), (only_subject("elsewhere"), false), (elsewhere, false)]
    {
        let broker = with_pair(Serve::new().tls(&authority), "broker", authority.sign(&params))
            .file("other.crt", Authority::new("other").pem())
            .file("ours", unchecked("ca.crt"))
            .file("theirs", unchecked("other.crt"))
            .start();

        match broker.try_run("topic list --tls-ca ca.crt") {
            outcome if is_named => drop(outcome.unwrap()),
            outcome => assert_fails(outcome, "not valid for the name \"127.0.0.1\""),
        }
        broker.try_run("topic list --command-config ours").unwrap();
        let untrusted = broker.try_run("topic list --command-config theirs");
        assert_fails(untrusted.clone(), "turns off the check of host names");
        assert_fails(untrusted, "not from a trusted authority");
    }
}

#[test]
fn nodes_can_do_without_host_names_and_refuse_a_revoked_node() {
    let (authority, mut cluster) = (Authority::new("nodes"), Cluster::plan(3, &[]));
    for id in 1..=3 {
        let pair = authority.sign(&only_subject(&format!("node{id}")));
        let serve = with_pair(cluster.serve(id), "node", pair)
            .file("ca.crt", authority.pem())
            .file("ca.crl", authority.revoke(&["node3"]))
            .set(&["corelog.cluster.tls.ca=ca.crt", "corelog.cluster.tls.crl=ca.crl"])
            .set(&["corelog.cluster.tls.cert=node.crt", "corelog.cluster.tls.key=node.key"]);
        cluster.launch(serve.set(&["ssl.endpoint.identification.algorithm="]));
    }
    cluster.node(1).wait_for_log("does not check the host names");
    cluster.node(1).wait_for_log("has been revoked");

    cluster.node(3).serve.clone().certificate(&authority, "node", 2200);

    (1..=3).for_each(|id| cluster.wait_until_ready(id));
}

#[test]
fn kafkas_settings_take_pem_text_and_a_mistake_in_them_names_its_line() {
    let authority = Authority::new("ca");
    let (certificate, key) = authority.issue("broker", 2200);
    let serve = |key: &str| {
        let [chain, key, ca] =
            [&certificate, key, &authority.pem()].map(|it| it.replace('\n', " "));
        let properties = format!(
            "ssl.keystore.certificate.chain={chain}\nssl.keystore.key={key}\n\
             ssl.truststore.certificates={ca}\nssl.client.auth=required"
        );
        let serve = Serve::new().file("ca.crt", authority.pem()).file("k.properties", properties);
        serve.certificate(&authority, "ada", 2200).args(&["--config", "k.properties"])
    };

    let refusal = serve(&key.replace("-----END", "")).refusal();
    let broker = serve(&key).start();

    assert!(refusal.contains("k.properties, line 2: ssl.keystore.key: its value is damaged"));
    assert!(!refusal.contains(key.lines().nth(1).unwrap()), "{refusal}");
    assert!(is_served(&mut connect_as(&broker, "ada")));
    assert_fails(broker.try_run("topic list --tls-ca ca.crt"), "requires a certificate");
}
