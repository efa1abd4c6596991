//! Groups: their offsets and their members.

use kafka_protocol::messages::{GroupId, OffsetFetchRequest};
use serde_json::json;

use crate::expected::Expected;
use crate::site::Site;
use crate::support::requests::text;
use crate::support::wait_for;

pub fn check(site: &Site, expected: &Expected) {
    let mut client = site.coordinator("__consumer_offsets");
    for (name, group) in &expected.groups {
        let request = OffsetFetchRequest::default().with_group_id(GroupId(text(name)));
        let request = request.with_topics(None).with_require_stable(true);
        let loaded = || Some(client.call(7, &request)).filter(|it| it.error_code == 0);
        let mut offsets = Vec::new();
        for topic in wait_for("the coordinator", loaded).topics {
            offsets.extend(topic.partitions.into_iter().map(|it| {
                let metadata = it.metadata.unwrap_or_default().to_string();
                (topic.name.to_string(), it.partition_index, it.committed_offset, metadata)
            }));
        }
        offsets.sort();
        assert_eq!(offsets, group.offsets, "{name}");

        let described = site.broker().json_of(&format!("group describe {name}"));
        let members = described["members"].as_array().unwrap();
        assert_eq!(members.len(), usize::from(group.protocol.is_some()), "{described}");
        for member in members {
            assert_eq!(described["type"], json!(group.protocol));
            assert_eq!(described["state"], "Stable");
            assert_eq!([&member["instance_id"], &member["client_id"]], ["instance", "member"]);
            assert_eq!(member["assignment"], json!({"kinds": [0, 1, 2]}));
        }
    }

    let listed = site.list("group list", "groups");
    let names = listed.iter().map(|it| it["group"].as_str().unwrap());
    assert_eq!(Vec::from_iter(names), Vec::from_iter(expected.groups.keys()));
}
