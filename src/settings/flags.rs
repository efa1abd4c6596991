//! Settings from the command line.

use std::path::PathBuf;

use super::assignment::Assignment;
use super::error::{Origin, SettingsError};
use super::kind::Text;
use super::names;

/// The flags of `corelog serve` that bear on settings, as they were typed.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct Flags {
    /// Where data is stored; repeat it for each drive [default: ./data]
    #[arg(long = "data-dir", value_name = "DIR")]
    pub data_dirs: Vec<PathBuf>,

    /// An address that accepts clients; may repeat [default: 127.0.0.1:9092]
    #[arg(long, value_name = "[NAME://]HOST:PORT")]
    pub listen: Vec<String>,

    /// The address that clients are told to use for a listener; may repeat
    #[arg(long, value_name = "[NAME://]HOST:PORT")]
    pub advertise: Vec<String>,

    /// The broker's certificate and its chain, in PEM; it is read again when it changes
    // PEM text starts with hyphens, and clap would print it whole as an unknown flag.
    #[arg(long, value_name = "FILE", allow_hyphen_values = true)]
    pub tls_cert: Option<PathBuf>,

    /// The certificate's private key, in PEM
    #[arg(long, value_name = "FILE", allow_hyphen_values = true)]
    pub tls_key: Option<PathBuf>,

    /// Serve /metrics, /health and /ready over HTTP at this address
    #[arg(long, value_name = "HOST:PORT")]
    pub metrics_listen: Option<String>,

    /// Accept Redis clients at this address
    #[arg(long, value_name = "HOST:PORT")]
    pub redis_listen: Option<String>,

    /// The table that Redis clients use; it is created if it is missing [default: redis]
    #[arg(long, value_name = "TOPIC")]
    pub redis_topic: Option<String>,

    /// The CPUs to run on, such as 0,1,4-7 [default: one thread of each usable physical core]
    #[arg(long, value_name = "CPUS")]
    pub cores: Option<String>,

    /// The budget for buffers and caches, such as 2GiB
    #[arg(long, value_name = "SIZE")]
    pub memory: Option<String>,

    /// This broker's id, or `hostname` for the number that ends the host's name [default: 1]
    #[arg(long, value_name = "ID")]
    pub node_id: Option<String>,

    /// The address that accepts the other nodes of a cluster
    #[arg(long, value_name = "HOST:PORT")]
    pub cluster_listen: Option<String>,

    /// The nodes that found the cluster, or through which a later node joins it
    #[arg(long, value_name = "ID@HOST:PORT,...")]
    pub peers: Option<String>,

    /// Keep all topics, and their history, in s3://BUCKET/PREFIX or file:///PATH
    #[arg(long, value_name = "URL")]
    pub tier: Option<String>,
    /// Serve the topics that another cluster keeps in --tier, and take no writes
    #[arg(long)]
    pub read_only: bool,
    /// A TOML file of settings, or Kafka's server.properties [env: CORELOG_CONFIG]
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,

    /// Any setting, such as num.partitions=8; may repeat
    #[arg(long, value_name = "KEY=VALUE")]
    pub set: Vec<String>,
}

impl Flags {
    /// Each `--set` in order, and then the dedicated flags.
    pub(super) fn assignments(&self) -> Result<Vec<Assignment>, SettingsError> {
        let list = |items: &[String]| (!items.is_empty()).then(|| Text::One(items.join(",")));
        let dedicated = [
            ("data-dir", (!self.data_dirs.is_empty()).then(|| Text::Paths(self.data_dirs.clone()))),
            ("listen", list(&self.listen)),
            ("advertise", list(&self.advertise)),
            ("tls-cert", self.tls_cert.clone().map(|path| Text::Paths(vec![path]))),
            ("tls-key", self.tls_key.clone().map(|path| Text::Paths(vec![path]))),
            ("metrics-listen", self.metrics_listen.clone().map(Text::One)),
            ("redis-listen", self.redis_listen.clone().map(Text::One)),
            ("redis-topic", self.redis_topic.clone().map(Text::One)),
            ("cores", self.cores.clone().map(Text::One)),
            ("memory", self.memory.clone().map(Text::One)),
            ("node-id", self.node_id.clone().map(Text::One)),
            ("cluster-listen", self.cluster_listen.clone().map(Text::One)),
            ("peers", self.peers.clone().map(Text::One)),
            ("tier", self.tier.clone().map(Text::One)),
            ("read-only", self.read_only.then(|| Text::One("true".into()))),
        ];
        let dedicated = dedicated.into_iter().filter_map(|(flag, text)| {
            let setting = names::find(flag).expect("each flag is in the table");
            Some(Ok(Assignment { setting, text: text?, origin: Origin::Flag(flag) }))
        });
        self.set.iter().map(|pair| parse_pair(pair)).chain(dedicated).collect()
    }
}

fn parse_pair(pair: &str) -> Result<Assignment, SettingsError> {
    let fail = |problem| SettingsError::new(Origin::Set, problem);
    // Only the name is ever shown: what follows it may be a secret, with an `=` of its own.
    let pair = pair.trim_start();
    let end = pair.find(|c: char| !c.is_alphanumeric() && !"._-".contains(c));
    let (key, rest) = pair.split_at(end.unwrap_or(pair.len()));
    let value = rest.trim_start().strip_prefix('=').ok_or_else(|| {
        fail(format!("{key:?} has no value; write KEY=VALUE, such as num.partitions=8"))
    })?;
    let setting = names::find(key).map_err(fail)?;
    Ok(Assignment { setting, text: Text::One(value.to_owned()), origin: Origin::Set })
}
