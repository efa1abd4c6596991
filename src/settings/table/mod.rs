//! The one definition of every broker setting. A test compares the manual's reference with it.

mod coordinators;
mod logs;
mod node;
mod security;

use super::setting::{Fallback, Setting};

/// The settings that have a flag of their own in `corelog serve`, each with that flag.
const FLAGS: &[(&str, &str)] = &[
    ("log.dirs", "data-dir"),
    ("listeners", "listen"),
    ("advertised.listeners", "advertise"),
    ("corelog.tls.cert", "tls-cert"),
    ("corelog.tls.key", "tls-key"),
    ("corelog.metrics.listen", "metrics-listen"),
    ("corelog.redis.listen", "redis-listen"),
    ("corelog.redis.topic", "redis-topic"),
    ("node.id", "node-id"),
    ("corelog.cluster.listen", "cluster-listen"),
    ("corelog.cluster.peers", "peers"),
    ("corelog.cores", "cores"),
    ("corelog.memory", "memory"),
];

/// In the order of the reference.
pub fn all() -> impl Iterator<Item = &'static Setting> {
    let parts = [node::ESSENTIALS, security::ROWS, node::ROWS, coordinators::ROWS, logs::ROWS];
    parts.into_iter().flatten()
}

pub fn flag_of(setting: &Setting) -> Option<&'static str> {
    FLAGS.iter().find(|(key, _)| *key == setting.key).map(|(_, flag)| *flag)
}

/// Each setting's key, allowed values, default and meaning, for people to read.
pub fn reference() -> impl Iterator<Item = [String; 4]> {
    all().map(|setting| {
        let (default, note) = match setting.default {
            Fallback::Topic(it) => (it.readable_default(), format!(" On a topic: `{}`.", it.key)),
            Fallback::Value(default) | Fallback::Derived(default) => {
                let flag = flag_of(setting).map(|flag| format!(" Flag: `--{flag}`."));
                (default.to_owned(), flag.unwrap_or_default())
            }
        };
        [setting.key.into(), setting.kind.to_string(), default, format!("{}{note}", setting.help)]
    })
}
