//! The audit log.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use kafka_protocol::messages::{DeleteGroupsRequest, GroupId};
use serde_json::Value;

use crate::support::redis::REDIS;
use crate::support::requests::{PRODUCE, produce, text};
use crate::support::{Batch, Broker, Serve, wait_until};

const FILE: &str = "corelog.audit.file=audit.log";

/// Each line's values for `keys`, with spaces between them.
fn lines(broker: &Broker, keys: &[&str]) -> Vec<String> {
    let show = |line: &str| {
        let line: Value = line.parse().unwrap();
        Vec::from_iter(keys.iter().filter_map(|key| line[key].as_str())).join(" ")
    };
    fs::read_to_string(broker.serve.path("audit.log")).unwrap().lines().map(show).collect()
}

#[test]
fn each_level_has_its_logins_and_checks_once_for_each_request() {
    let all = [
        ("changes", "allowed User:admin Login"),
        ("changes", "allowed User:admin CreateTopics create topic T"),
        ("all", "allowed User:admin Produce write topic T"),
        ("all", "allowed User:admin Produce write topic T"),
        ("changes", "allowed User:ada Login"),
        ("denied", "denied User:ada Produce write topic T"),
        ("denied", "denied User:ada Login"),
        ("denied", "denied Login"),
    ];
    let levels = ["denied", "changes", "all"];
    for (index, level) in levels.iter().enumerate() {
        let mut broker =
            Serve::new().guarded().set(&[FILE, &format!("corelog.audit.level={level}")]).start();
        let mut admin = broker.connect_as("admin");
        let topic = admin.create_topic(2);
        let both = produce(&topic, [0, 1].map(|index| (index, Batch::of(["a"]).encode())));

        (0..2).for_each(|_| drop(admin.call(PRODUCE, &both)));
        broker.connect_as("ada").call(PRODUCE, &both);
        assert_ne!(broker.connect().log_in("PLAIN", "\0ada\0hush".into()), 0);
        assert_ne!(broker.connect().log_in("PLAIN", "\0hush\0ada".into()), 0);
        broker.stop();

        let keys = ["outcome", "principal", "request", "operation", "resource_type", "resource"];
        // `create_topic` asks until the topic is there.
        let found = lines(&broker, &keys).into_iter().filter(|it| !it.contains(" describe "));
        let expected = all.iter().filter(|(least, _)| levels[..=index].contains(least));
        let expected = expected.map(|(_, line)| line.replace(" T", &format!(" {}", topic.name)));
        assert_eq!(Vec::from_iter(found), Vec::from_iter(expected));
        assert!(!fs::read_to_string(broker.serve.path("audit.log")).unwrap().contains("hush"));
    }
}

#[test]
fn a_clients_text_stays_in_its_string_and_the_file_is_private() {
    let mut broker = Serve::new().set(&[FILE]).args(&REDIS).start();
    let name = "a\"}\n{\"outcome\":\"x\x1b[2J\u{9b}\u{2028}";

    let delete = DeleteGroupsRequest::default().with_groups_names(vec![GroupId(text(name))]);
    broker.connect().call(2, &delete);
    assert_eq!(broker.redis().ask("set a b"), "OK");
    broker.stop();

    let found = lines(&broker, &["principal", "request", "resource"]);
    assert_eq!(
        found,
        [&format!("User:ANONYMOUS DeleteGroups {name}"), "User:ANONYMOUS Redis redis"]
    );
    let path = broker.serve.path("audit.log");
    assert!(fs::read(&path).unwrap().iter().all(|it| *it == b'\n' || (b' '..=b'~').contains(it)));
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn lines_that_cannot_be_written_are_counted_and_requests_go_on() {
    let serve = Serve::monitored(2).set(&["corelog.audit.level=changes", FILE]);
    let refusal = serve.clone().set(&["corelog.audit.file=no/such"]).refusal();
    assert!(refusal.contains("corelog.audit.file: cannot write to no/such"), "{refusal}");
    let broker = serve.start();
    let path = broker.serve.path("audit.log");
    fs::remove_file(&path).and_then(|()| fs::create_dir(&path)).unwrap();

    (0..3).for_each(|_| drop(broker.connect().create_topic(1)));

    wait_until("the count", || broker.scrape().sum("corelog_audit_lost_lines_total") == 3.0);
    broker.wait_for_log("the audit log has lost lines");
    fs::remove_dir(&path).unwrap();
    wait_until("the note", || {
        fs::read_to_string(&path).is_ok_and(|text| text.ends_with("\"lost_lines\":3}\n"))
    });
}
