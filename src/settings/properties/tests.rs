use std::path::PathBuf;

use crate::settings::{Flags, Settings};

const STOCK: &str = include_str!("../../../tests/fixtures/server.properties");

fn load(text: impl AsRef<[u8]>) -> Result<(Settings, String), String> {
    let flags = Flags { config: Some("server.properties".into()), ..Flags::default() };
    let shorten = |text: String| text.replace("server.properties", "FILE");
    Settings::load_with(&flags, [], |_| Ok(text.as_ref().to_vec()))
        .map(|(settings, warnings)| (settings, shorten(warnings.join("\n"))))
        .map_err(|error| shorten(error.to_string()))
}

#[test]
fn kafkas_stock_file_gives_one_listener_and_lists_what_does_not_apply() {
    let (settings, warnings) = load(STOCK).unwrap();

    let [listener] = &settings.listeners[..] else { panic!("{:?}", settings.listeners) };
    assert_eq!(listener.bind.to_string(), "0.0.0.0:9092");
    assert_eq!(listener.advertise, Some("localhost:9092".parse().unwrap()));
    assert_eq!(settings.data_dirs, [PathBuf::from("/tmp/kraft-combined-logs")]);
    assert_eq!(settings.topic_defaults["retention.ms"], "604800000");
    assert!(warnings.starts_with("FILE: these keys do not apply to corelog: process.roles, "));
    assert!(warnings.contains(" num.io.threads,") && !warnings.contains("log.retention"));
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let expected = load(STOCK).unwrap();
    for text in [
        format!("\u{feff}{}", STOCK.replace('\n', "\r\n")).into_bytes(),
        STOCK.replace('\n', "\r").into_bytes(),
        STOCK.replace("\nlog.", "\n\u{feff}log.").into_bytes(),
        format!("\u{feff}{STOCK}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        STOCK.replace('=', " : ").replace('\n', " \t\n  ").into_bytes(),
        STOCK.replace(',', ", \\\n    ").replace("with, \\\n", "").into_bytes(),
        [b"! Ren\xe9 keeps this in C:\\users\n", STOCK.trim_end().as_bytes()].concat(),
    ] {
        assert_eq!(load(&text).as_ref(), Ok(&expected), "{}", String::from_utf8_lossy(&text));
    }
}

#[test]
fn the_last_of_a_repeated_key_wins_and_old_names_yield_to_new_ones() {
    let (old, _) =
        load("broker.id=7\nlog.dir=/d\\u00e9j\u{e0}\nnum.partitions=x\nnum.partitions 3").unwrap();
    let (both, _) = load("node.id=2\nbroker.id=7\nlog.dirs=/new\nlog.dir=/old").unwrap();

    assert_eq!((old.node_id, old.data_dirs, old.num_partitions), (7, vec!["/déjà".into()], 3));
    assert_eq!((both.node_id, both.data_dirs), (2, vec!["/new".into()]));
}

#[test]
fn a_guarantee_that_cannot_be_met_stops_start_up_with_its_key_and_line() {
    for line in [
        "listeners=UNMAPPED://:9092",
        "sasl.enabled.mechanisms=GSSAPI",
        "security.inter.broker.protocol=SSL",
        "listener.name.outside.ssl.keystore.password=secret",
        "listener.name.outside.plain.sasl.jaas.config=secret",
        "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "create.topic.policy.class.name=com.example.Policy",
        "default.replication.factor=3",
        "offsets.topic.replication.factor=2",
        "transaction.state.log.min.isr=2",
        "min.insync.replicas=2",
        "controller.quorum.voters=1@a:9093,2@b:9093,3@c:9093",
        "process.roles=controller",
        "host.name=10.0.0.1",
        "max.connection.creation.rate=10",
        "max.connections.per.ip.overrides=gateway:10",
        "remote.log.storage.system.enable=true",
        "corelog.memroy=1GiB",
        "num.partitions=many",
        "log.dirs=/var/lib/kafka # the fast drive",
        "log.dirs=\"/var/lib/kafka\"",
    ] {
        let error = load(format!("# A comment.\n\n{line}")).unwrap_err();

        let key = line.split('=').next().unwrap();
        assert!(error.starts_with(&format!("FILE, line 3: {key}: ")), "{error}");
        assert!(!error.contains("secret"), "{error}");
    }
}

#[test]
fn all_refusals_come_at_once() {
    let error = load("min.insync.replicas=2\nssl.client.auth=none\nssl.protocol=TLS").unwrap_err();

    let places: Vec<_> = error.lines().map(|line| line.split(':').next().unwrap()).collect();
    assert_eq!(places, ["FILE, line 1", "FILE, line 3"]);
}

#[test]
fn a_typo_and_a_missing_listener_are_pointed_out() {
    let (_, warnings) = load("log.retention.hour=1\nauthorizer.class.name=").unwrap();

    assert!(
        warnings.contains("log.retention.hour (a typo for log.retention.hours?)"),
        "{warnings}"
    );
    assert!(warnings.contains("FILE sets no listeners"), "{warnings}");
}

#[test]
fn a_node_of_a_cluster_accepts_the_replication_keys() {
    let cluster = "corelog.cluster.listen=a:9093\ncorelog.cluster.peers=1@a:9093,2@b:9093,3@c:9093";
    let copies = "default.replication.factor=3\nmin.insync.replicas=3\n\
                  offsets.topic.replication.factor=3\ncontroller.quorum.voters=1@a:1,2@b:1";

    let (settings, _) = load(format!("{copies}\n{cluster}")).unwrap();

    assert_eq!(settings.cluster.replicas, Some(3));
    assert_eq!(settings.topic_defaults["min.insync.replicas"], "3");
    let error = load(format!("offsets.topic.replication.factor=5\n{cluster}")).unwrap_err();
    assert!(error.ends_with("write 3 or less"), "{error}");
}

#[test]
fn a_rule_over_several_settings_names_the_line_too() {
    let store = "ssl.keystore.location=a";
    for (first, line) in [
        ("", "advertised.listeners=SSL://a:1"),
        ("", "listeners=SSL://a:1"),
        ("", "listeners=SASL_PLAINTEXT://a:1"),
        ("", "corelog.redis.topic=__consumer_offsets"),
        ("", "corelog.cluster.peers=1@a:1"),
        ("", "corelog.cluster.listen=a:1"),
        ("", "corelog.cluster.tls.key=a"),
        ("", "corelog.tls.cert=a"),
        ("", "super.users=User:a"),
        ("", "sasl.enabled.mechanisms=OAUTHBEARER"),
        ("", "sasl.oauthbearer.jwks.endpoint.url=https://a/keys"),
        ("corelog.cluster.listen=:1", "corelog.cluster.peers=2@a:1"),
        (store, "ssl.client.auth=required"),
        (store, "ssl.keystore.key=secret"),
    ] {
        let error = load(format!("{first}\n\n{line}")).unwrap_err();

        let key = line.split('=').next().unwrap();
        assert!(error.starts_with(&format!("FILE, line 3: {key}: ")), "{error}");
        assert!(!error.contains("secret"), "{error}");
    }
    let lasting = load("\nlog.dirs=a").unwrap().0.into_ephemeral("b".as_ref()).unwrap_err();
    assert!(lasting.to_string().starts_with("server.properties, line 2: log.dirs: "), "{lasting}");
}

#[test]
fn an_advertised_listener_without_a_host_gets_the_hosts_name() {
    let file = "listeners=PLAINTEXT://:9092\nadvertised.listeners=PLAINTEXT://:9092";

    let (settings, _) = load(file).unwrap();

    let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap();
    let advertised = settings.listeners[0].advertise.as_ref().unwrap();
    assert_eq!(advertised.to_string(), format!("{}:9092", host.trim()));
}

#[test]
fn security_that_no_listener_uses_is_a_warning_with_its_line() {
    for (line, warning) in [
        ("sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-512", "nothing asks for a login"),
        ("sasl.enabled.mechanisms=GSSAPI,OAUTHBEARER", "nothing asks for a login"),
        ("ssl.keystore.location=a", "nothing is encrypted"),
        ("ssl.truststore.location=a", "no client is asked for a certificate"),
        ("ssl.principal.mapping.rules=DEFAULT", "no client is asked for a certificate"),
        ("ssl.key.password=a", "no key is given"),
        ("ssl.endpoint.identification.algorithm=", "no TLS connections to other nodes"),
        ("sasl.oauthbearer.jwks.endpoint.refresh.ms=1000", "no key set is fetched"),
        ("allow.everyone.if.no.acl.found=false", "everyone may do everything"),
        ("corelog.audit.level=denied", "without corelog.audit.file"),
    ] {
        let (settings, warnings) = load(format!("listeners=PLAINTEXT://:9092\n{line}")).unwrap();

        let key = line.split('=').next().unwrap();
        assert!(warnings.starts_with(&format!("FILE, line 2: {key}: ")), "{warnings}");
        assert!(warnings.contains(warning) && !warnings.contains('\n'), "{warnings}");
        assert!(settings.listener_tls().is_none() && settings.security.mechanisms.is_empty());
    }
}

#[test]
fn a_secret_is_taken_as_it_is_and_shown_nowhere() {
    let keys = [
        "ssl.keystore.password",
        "ssl.keystore.key",
        "ssl.keystore.certificate.chain",
        "ssl.key.password",
        "ssl.truststore.password",
        "ssl.truststore.certificates",
    ];

    let (settings, warnings) =
        load(keys.map(|key| format!("{key}='hush, #1'\n")).concat()).unwrap();

    assert_eq!(settings.security.stores.key_password.as_ref().unwrap().reveal(), "'hush, #1'");
    assert!(!format!("{settings:?}{warnings}").contains("hush"));
    let secrets = settings.fixed().filter(|it| it.is_secret).map(|it| (it.key, it.given));
    assert_eq!(Vec::from_iter(secrets), keys.map(|key| (key, None)));
}

#[test]
fn a_key_whose_lines_are_not_joined_is_refused_and_not_listed() {
    let pem = "-----BEGIN PRIVATE KEY-----\nhush\nhush==\n-----END PRIVATE KEY-----";

    let error = load(format!("ssl.keystore.key={pem}")).unwrap_err();

    assert!(error.starts_with("FILE, line 4: ") && error.ends_with("with a backslash"), "{error}");
    assert!(!error.contains("hush"), "{error}");
}
