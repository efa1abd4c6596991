use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use super::setting::Fallback;
use super::*;
use crate::base::types::units::{GIB, MIB};

fn load(flags: Flags, variables: &[(&str, &str)]) -> Result<(Settings, Vec<String>), String> {
    let variables = variables.iter().map(|&(name, value)| (name.into(), value.into()));
    Settings::load(&flags, variables).map_err(|error| error.to_string())
}

fn from_set(pairs: &[&str]) -> Result<Settings, String> {
    let set = pairs.iter().map(|&pair| pair.to_owned()).collect();
    load(Flags { set, ..Flags::default() }, &[]).map(|(settings, _)| settings)
}

fn file_with(text: impl AsRef<[u8]>) -> tempfile::NamedTempFile {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    file
}

fn from_file(text: impl AsRef<[u8]>) -> Result<Settings, String> {
    let file = file_with(text);
    load(Flags { config: Some(file.path().into()), ..Flags::default() }, &[])
        .map(|(settings, _)| settings)
        .map_err(|error| error.replace(file.path().to_str().unwrap(), "FILE"))
}

fn listener(name: &str, bind: &str, advertise: Option<&str>) -> Listener {
    let (bind, advertise) = (bind.parse().unwrap(), advertise.map(|it| it.parse().unwrap()));
    Listener { name: name.into(), bind, advertise, protocol: Protocol::default() }
}

#[test]
fn with_nothing_set_the_broker_is_local() {
    let settings = Settings::standard();
    assert_eq!(settings.data_dirs, [PathBuf::from("./data")]);
    assert_eq!(settings.listeners, [listener("PLAINTEXT", "127.0.0.1:9092", None)]);
    assert_eq!((settings.node_id, settings.cores, settings.memory), (1, None, None));
    assert_eq!(settings.connections_max_idle, Duration::from_secs(600));
    assert_eq!(settings.topic_defaults, BTreeMap::new());
}

#[test]
fn each_source_overrides_the_weaker_ones() {
    let file = file_with("node.id = 2\nnum.partitions = 2\nmax.connections = 2\nmemory = '2GiB'");
    let variables = [
        ("CORELOG_CONFIG", file.path().to_str().unwrap()),
        ("CORELOG_NODE_ID", "3"),
        ("CORELOG_NUM_PARTITIONS", "3"),
        ("CORELOG_MAX_CONNECTIONS", "3"),
        ("CORELOG_MEMORY", ""),
    ];
    let set = vec!["node.id=4".into(), "num.partitions = 4".into()];

    let (s, _) =
        load(Flags { node_id: Some("5".into()), set, ..Flags::default() }, &variables).unwrap();

    assert_eq!((s.node_id, s.num_partitions, s.max_connections), (5, 4, 3));
    assert_eq!(s.memory, Some(2 * GIB));
}

#[test]
fn toml_keys_may_be_quoted_dotted_nested_or_spelt_as_flags() {
    let settings = from_file(
        "\u{feff}data_dir = ['/a,b', '/c']\r\ncores = [0, '2-3']\r\n\"num.partitions\" = 1_000\r\n\
         auto.create.topics.enable = false\r\n[corelog.journal]\r\nmax.bytes = '64 mib'",
    )
    .unwrap();
    assert_eq!(settings.data_dirs, ["/a,b", "/c"].map(PathBuf::from));
    assert_eq!(settings.cores, Some(vec![0, 2, 3]));
    assert_eq!((settings.num_partitions, settings.auto_create_topics), (1000, false));
    assert_eq!(settings.journal_max_bytes, Some(64 * MIB));
}

#[test]
fn an_error_in_a_file_names_its_line() {
    for (text, start) in [
        (
            "\nnum.partitons = 3",
            "FILE, line 2: \"num.partitons\" is not a setting; the nearest is \"num.partitions\"",
        ),
        ("\n\nmemory = 2GiB", "FILE, line 3: this is not valid TOML"),
        (
            "[log]\nsegment.bytes = 0",
            "FILE, line 2: log.segment.bytes: \"0\" is not allowed; write a whole number from",
        ),
        ("node.id = [1, 2]", "FILE, line 1: node.id: this takes one value"),
        ("log.dirs = 'a'\ndata-dir = 'b'", "FILE, line 2: log.dirs is already set by FILE, line 1"),
    ] {
        let error = from_file(text).unwrap_err();
        assert!(error.starts_with(start), "{error}");
    }
}

#[test]
fn a_toml_file_reads_the_same_however_it_was_saved() {
    let text = "# Zoë\n\ndata-dir = '/données'\nmemory = '2GiB'\nlog.cleanup.policy = 'compact'\n";
    let marked = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    for saved in [
        text.trim_end().into(),
        text.replace('\n', "\r").into_bytes(),
        text.replace("2GiB", "2\u{a0}gib").replace("compact", "COMPACT").into_bytes(),
        text.replace("memory", "\u{feff}MEMORY").into_bytes(),
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        marked.into_bytes(),
    ] {
        let settings = from_file(&saved).unwrap();

        assert_eq!((settings.data_dirs, settings.memory), (vec!["/données".into()], Some(2 * GIB)));
        assert_eq!(settings.topic_defaults["cleanup.policy"], "compact");
    }
}

#[test]
fn a_character_that_cannot_be_seen_or_read_is_named_with_its_line() {
    let cases: [(&[u8], &str); 7] = [
        (
            "\r\nmemory =\u{a0}'1G'".as_bytes(),
            "the line has a no-break space; type a space instead",
        ),
        ("\rmemory = “1G”".as_bytes(), "the line has a curly quote; type \" instead"),
        (b"\r\ndata-dir = '/donn\xe9es'", "this is not UTF-8 text; save the file as UTF-8"),
        (b"\n\0m\0", "this is not UTF-8 text; save the file as UTF-8"),
        (b"\xff\xfe\n\0\0\xd8m\0", "this is not UTF-8 text; save the file as UTF-8"),
        (b"\ndata-dir = \"\\u001b,\\u001b\"", "\\u{1b} is listed twice; remove one"),
        (
            b"\nlog.retention.ms = '6M'",
            "minutes or months; write a duration such as 500ms, 2s, 10m or 7d",
        ),
    ];
    for (saved, end) in cases {
        let error = from_file(saved).unwrap_err();
        assert!(error.starts_with("FILE, line 2: ") && error.ends_with(end), "{error}");
    }
}

#[test]
fn a_misspelt_variable_is_refused_with_the_right_one() {
    for (wrong, right) in [
        ("CORELOG_NUM_PARTITION", "CORELOG_NUM_PARTITIONS"),
        ("CORELOG_MEMROY", "CORELOG_MEMORY"),
        ("CORELOG_DATADIR", "CORELOG_DATA_DIR"),
        ("CORELOG_CONFG", "CORELOG_CONFIG"),
        ("CORELOG_SEGMENT_BYTES", "CORELOG_LOG_SEGMENT_BYTES"),
    ] {
        assert_eq!(
            load(Flags::default(), &[(wrong, "1")]).unwrap_err(),
            format!("{wrong}: this is not a setting; the nearest is {right}")
        );
    }
}

#[test]
fn variables_that_belong_to_others_do_not_stop_the_broker() {
    let names = [
        "CORELOG_BOOTSTRAP",
        "CORELOG_LOG",
        "CORELOG_PORT",
        "CORELOG_PORT_9092_TCP_ADDR",
        "CORELOG_SERVICE_HOST",
        "CORELOG_0_SERVICE_PORT",
        "CORELOG_VERSION",
        "HOME",
    ];
    let (settings, warnings) = load(Flags::default(), &names.map(|name| (name, "x"))).unwrap();
    assert_eq!(settings, Settings::standard());
    assert_eq!(warnings, ["CORELOG_VERSION is not a setting, and is ignored"]);
}

#[test]
fn topic_defaults_are_kept_under_their_topic_names_as_plain_values() {
    let settings = from_set(&[
        "message.max.bytes=2MiB",
        "log.message.timestamp.type=logappendtime",
        "log.message.timestamp.after.max.ms=unbounded",
        "log.message.timestamp.before.max.ms=2s",
        "unclean.leader.election.enable=true",
    ]);
    let expected = [
        ("max.message.bytes", "2097152"),
        ("message.timestamp.type", "LogAppendTime"),
        ("message.timestamp.after.max.ms", "9223372036854775807"),
        ("message.timestamp.before.max.ms", "2000"),
        ("unclean.leader.election.enable", "true"),
    ];
    assert_eq!(
        settings.unwrap().topic_defaults,
        expected.map(|(k, v)| (k.into(), v.into())).into()
    );
}

#[test]
fn listeners_are_paired_with_advertised_addresses_by_name() {
    let settings = from_set(&[
        "listeners=:9092, outside://[::]:9093, localhost:0",
        "advertised.listeners=OUTSIDE://[2001:db8::1]:19093,broker:9092",
    ]);
    assert_eq!(
        settings.unwrap().listeners,
        [
            listener("PLAINTEXT", "0.0.0.0:9092", Some("broker:9092")),
            listener("OUTSIDE", "[::]:9093", Some("[2001:db8::1]:19093")),
            listener("PLAINTEXT_2", "localhost:0", None),
        ]
    );
}

#[test]
fn a_bad_value_is_refused_with_its_cause() {
    for (pair, cause) in [
        ("num.partitions", "has no value"),
        ("num.partitions=0", "a whole number from 1 to 100000"),
        ("num.partitions=100001", "a whole number from 1 to 100000"),
        ("max.message.bytes=1", "the broker's is \"message.max.bytes\""),
        ("auto.create.topics.enable=maybe", "true or false"),
        ("connections.max.idle.ms=-1", "a duration from 1ms to 365d"),
        ("log.dirs=a,a/", "listed twice"),
        ("log.dirs=", "is empty"),
        ("listeners=9092", "is not a host and a port"),
        ("listeners=::1:9092", "needs brackets"),
        ("listeners=a:70000", "no port from 0 to 65535"),
        ("listeners=a:1,a:1", "listed twice"),
        ("listeners=A://a:1,a://a:2", "two addresses are named A"),
        ("advertise=0.0.0.0:9092", "clients cannot connect"),
        ("advertise=[::]:9092", "clients cannot connect"),
        ("advertise=OTHER://a:1", "no listener is named OTHER"),
    ] {
        let error = from_set(&[pair]).unwrap_err();
        assert!(error.contains(cause), "{pair}: {error}");
    }
}

#[test]
fn a_pair_without_its_equals_sign_is_shown_only_by_its_name() {
    for rest in [":SECRET", " SECRET", ":SECRET=="] {
        assert_eq!(
            from_set(&[&format!("ssl.key.pasword{rest}")]).unwrap_err(),
            "--set: \"ssl.key.pasword\" has no value; write KEY=VALUE, such as num.partitions=8"
        );
    }
}

#[test]
fn every_name_in_the_table_leads_to_its_own_setting() {
    for (name, setting) in names::spellings() {
        assert_eq!(names::find(name).unwrap().key, setting.key);
        assert_eq!(names::find(&names::variable(name)).unwrap().key, setting.key);
    }
}

#[test]
fn a_topic_default_as_the_reference_shows_it_loads_as_the_same_default() {
    for setting in table::all() {
        if let Fallback::Topic(topic) = setting.default {
            let settings = from_set(&[&format!("{}={}", setting.key, topic.readable_default())]);
            let expected = [(topic.key.into(), topic.default.into())].into();
            assert_eq!(settings.unwrap().topic_defaults, expected);
        }
    }
}

#[test]
fn the_reference_page_matches_the_table_and_its_example_loads() {
    let page = include_str!("../../docs/reference/configuration.md");
    let rows = reference().map(|[key, rest @ ..]| format!("| `{key}` | {} |\n", rest.join(" | ")));
    let reference = format!("|---|---|---|---|\n{}", rows.collect::<String>());
    assert!(
        page.ends_with(&reference),
        "docs/reference/configuration.md should end with:\n{reference}"
    );

    let example = page.split("```toml").nth(1).unwrap().split("```").next().unwrap();
    assert_eq!(from_file(example).unwrap().num_partitions, 8);
}

#[test]
fn the_topic_reference_matches_the_topics_table() {
    let code = |text: &str| if text.is_empty() { "none".into() } else { format!("`{text}`") };
    let rows = crate::base::types::TOPIC_SETTINGS.iter().map(|it| {
        format!("| `{}` | {} | {} | {} |\n", it.key, code(it.default), code(it.broker_key), it.help)
    });
    let reference = format!("|---|---|---|---|\n{}\n", rows.collect::<String>());
    let page = include_str!("../../docs/reference/configuration.md");
    assert!(page.contains(&reference), "docs/reference/configuration.md should have:\n{reference}");
}

#[test]
fn the_reference_has_the_settings_that_change_at_run_time() {
    use crate::base::types::{BROKER_RATES, BROKER_SETTINGS};
    let groups = super::group::GROUP_SETTINGS.iter().map(|it| (it.key, it.help));
    let brokers = BROKER_RATES.iter().chain(BROKER_SETTINGS).map(|it| (it.key, it.help));
    let page = include_str!("../../docs/reference/configuration.md");
    for table in [Vec::from_iter(brokers), groups.collect()] {
        let help = |help: &'static str| {
            if help.is_empty() { "See the [reference](#reference)." } else { help }
        };
        let rows = table.into_iter().map(|(key, text)| format!("| `{key}` | {} |\n", help(text)));
        let table = format!("|---|---|\n{}\n", rows.collect::<String>());
        assert!(page.contains(&table), "docs/reference/configuration.md should have:\n{table}");
    }
}

#[test]
fn a_listener_without_a_protocol_has_all_the_security_that_is_set_up() {
    let settings = from_set(&[
        "listeners=a:1,PLAINTEXT_9://a:2,SSL://a:3,INSIDE://a:4",
        "listener.security.protocol.map=inside:plaintext",
        "corelog.tls.cert=c",
        "corelog.tls.key=k",
        "sasl.enabled.mechanisms=plain",
    ]);

    let listeners = settings.unwrap().listeners;
    let shown: Vec<_> = listeners.iter().map(|it| format!("{}:{}", it.name, it.protocol)).collect();
    assert_eq!(shown, ["SASL_SSL:SASL_SSL", "PLAINTEXT_9:SASL_SSL", "SSL:SSL", "INSIDE:PLAINTEXT"]);
}

#[test]
fn security_that_is_half_set_up_is_refused() {
    let tls = "corelog.tls.cert=c corelog.tls.key=k";
    for (pairs, remedy) in [
        ("listeners=SASL_SSL://a:1", "give --tls-cert"),
        ("listeners=SASL_PLAINTEXT://a:1", "set sasl.enabled.mechanisms"),
        ("sasl.enabled.mechanisms=PLAIN,GSSAPI", "remove GSSAPI"),
        ("corelog.tls.cert=c", "needs --tls-key"),
        (&format!("{tls} listeners=PLAINTEXT://a:1"), "no listener has TLS"),
        (&format!("{tls} ssl.client.auth=required"), "needs corelog.tls.ca"),
        (&format!("{tls} corelog.tls.ca=a"), "ssl.client.auth=required"),
        (&format!("{tls} cluster-listen=a:2 peers=1@a:2"), "corelog.cluster.tls.ca"),
        ("authorizer.enabled=true cluster-listen=a:2 peers=1@a:2", "corelog.cluster.tls.ca"),
        ("sasl.enabled.mechanisms=OAUTHBEARER", "set both"),
        ("sasl.oauthbearer.jwks.endpoint.url=http://a/keys", "write https://HOST/PATH"),
        ("sasl.oauthbearer.jwks.endpoint.url=https://a:b@c/keys", "remove the user"),
        ("corelog.tls.crl=a", "ssl.client.auth=required"),
        ("ssl.keystore.type=PKCS11", "write JKS, PKCS12 or PEM"),
        ("super.users=User:a", "authorizer.enabled=true"),
        ("super.users=User:a,User:b", "User:ada;User:bo"),
    ] {
        let error = from_set(&pairs.split(' ').collect::<Vec<_>>()).unwrap_err();
        assert!(error.contains(remedy), "{pairs}: {error}");
    }
}
