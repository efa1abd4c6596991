//! Turns assigned values into [`Settings`], and checks the rules that span several settings.

use std::collections::BTreeMap;

use super::error::SettingsError;
use super::listener::{self, Endpoint};
use super::{Settings, security_rules};
use crate::base::types::{check_topic_name, is_internal};

const PEERS: &str = "corelog.cluster.peers";
const CLUSTER_LISTEN: &str = "corelog.cluster.listen";

/// Settings while they are being assigned.
#[derive(Default)]
pub struct Builder {
    pub settings: Settings,
    /// These two lists are paired into listeners once no source can replace either.
    pub bound: Vec<Endpoint>,
    pub advertised: Vec<Endpoint>,
    /// Topic defaults that were given in hours or minutes, by unit and key.
    pub coarse: BTreeMap<(i64, &'static str), String>,
}

impl Builder {
    /// Also returns a warning for each setting that has no effect, or that weakens security.
    pub fn finish(self) -> Result<(Settings, Vec<String>), SettingsError> {
        let Builder { mut settings, bound, advertised, coarse } = self;
        for ((_, key), millis) in coarse {
            settings.topic_defaults.entry(key.into()).or_insert(millis);
        }
        complete_cluster(&mut settings)?;
        settings.complete_tier()?;
        let refuse = |problem: &str| settings.origins.refuse(&["corelog.redis.topic"], problem);
        check_topic_name(&settings.redis_topic).map_err(|error| refuse(&error.to_string()))?;
        if is_internal(&settings.redis_topic) {
            return Err(refuse("that topic is the broker's own; choose another"));
        }
        settings.listeners = listener::pair(&bound, advertised)
            .map_err(|problem| settings.origins.refuse(&["advertised.listeners"], problem))?;
        let warnings = security_rules::complete(&mut settings, &bound)?;
        Ok((settings, warnings))
    }
}

/// Refuses incomplete cluster settings, and fills in the defaults that a cluster has.
fn complete_cluster(settings: &mut Settings) -> Result<(), SettingsError> {
    let fail = |key, problem: &str| Err(settings.origins.refuse(&[key], problem));
    match (&settings.cluster.listen, settings.cluster.peers.is_empty(), settings.peer_address()) {
        (None, true, _) if settings.cluster.replicas.is_some_and(|count| count > 1) => fail(
            "default.replication.factor",
            "a node on its own keeps one copy; write 1, or form a cluster with --peers",
        ),
        (None, true, _) => Ok(()),
        (None, false, _) => fail(
            PEERS,
            "it needs --cluster-listen, the address at which this node accepts the others",
        ),
        (Some(_), true, _) => fail(
            CLUSTER_LISTEN,
            "it needs --peers, such as 1@10.0.0.1:9093,2@10.0.0.2:9093,3@10.0.0.3:9093",
        ),
        (Some(_), false, Some(own)) if own.is_wildcard() || own.port == 0 => fail(
            PEERS,
            "other nodes cannot connect to --cluster-listen as it is; list this node, with an \
             address that reaches it",
        ),
        (Some(_), false, _) => {
            settings.topic_defaults.entry("min.insync.replicas".into()).or_insert("2".into());
            Ok(())
        }
    }
}
