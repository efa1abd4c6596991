//! An application's topology, as far as the broker knows it: who reads and writes which topics.

use std::collections::{BTreeMap, BTreeSet};

use bytes::BufMut;

use crate::base::types::{TopicSettings, check_topic_name, is_internal, quoted};
use crate::broker::coordinator::codec::{Decoder, Encoder, Unreadable};

const VERSION: i16 = 0;
const MAX_SUBTOPOLOGIES: usize = 2_000;
const MAX_ID_BYTES: usize = 255;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Topology {
    pub epoch: i32,
    /// In the order of their ids. Stored tasks refer to a subtopology by its place.
    pub parts: Vec<Subtopology>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Subtopology {
    pub id: String,
    pub sources: BTreeSet<String>,
    pub repartition_sources: BTreeMap<String, InternalTopic>,
    pub repartition_sinks: BTreeSet<String>,
    pub changelogs: BTreeMap<String, InternalTopic>,
    /// Sets of topics that must have equally many partitions.
    pub copartitioned: BTreeSet<BTreeSet<String>>,
}

/// A topic that the broker creates for the application.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct InternalTopic {
    /// 0 leaves these two to the broker.
    pub partitions: u32,
    pub replicas: u16,
    pub settings: TopicSettings,
}

impl Subtopology {
    /// The topics that its tasks consume.
    pub fn inputs(&self) -> impl Iterator<Item = &String> {
        self.sources.iter().chain(self.repartition_sources.keys())
    }

    pub fn internal_topics(&self) -> impl Iterator<Item = (&String, &InternalTopic)> {
        self.repartition_sources.iter().chain(&self.changelogs)
    }
}

impl Topology {
    /// Orders the parts, and refuses what no application can run.
    pub fn new(epoch: i32, mut parts: Vec<Subtopology>) -> Result<Topology, String> {
        parts.sort_by(|a, b| a.id.cmp(&b.id));
        if parts.len() > MAX_SUBTOPOLOGIES {
            return Err(format!("it has over {MAX_SUBTOPOLOGIES} parts; split the application"));
        } else if parts.iter().any(|it| it.id.len() > MAX_ID_BYTES) {
            return Err(format!("a subtopology's id has over {MAX_ID_BYTES} bytes"));
        } else if let Some(pair) = parts.windows(2).find(|pair| pair[0].id == pair[1].id) {
            return Err(format!("two subtopologies have the id {}", quoted(&pair[0].id)));
        } else if parts.iter().flat_map(|it| it.changelogs.values()).any(|it| it.partitions != 0) {
            return Err("a changelog has a partition for each task; leave its count out".into());
        }
        let topology = Topology { epoch, parts };
        let unusable =
            topology.topics().find(|it| is_internal(it) || check_topic_name(it).is_err());
        if let Some(name) = unusable {
            return Err(format!("{} is no name for an application's topic", quoted(name)));
        }
        Ok(topology)
    }

    /// Every topic that it names, some of them more than once.
    pub fn topics(&self) -> impl Iterator<Item = &String> {
        let parts = self.parts.iter();
        parts.flat_map(|it| it.inputs().chain(&it.repartition_sinks).chain(it.changelogs.keys()))
    }

    pub fn place_of(&self, id: &str) -> Option<usize> {
        self.parts.binary_search_by(|part| part.id.as_str().cmp(id)).ok()
    }

    pub fn encode(&self) -> Vec<u8> {
        fn put_names(value: &mut Vec<u8>, names: &BTreeSet<String>) {
            value.put_len(names.len());
            names.iter().for_each(|name| value.put_text(name));
        }
        let mut value = Vec::new();
        value.put_i16(VERSION);
        value.put_i32(self.epoch);
        value.put_len(self.parts.len());
        for part in &self.parts {
            value.put_text(&part.id);
            put_names(&mut value, &part.sources);
            put_names(&mut value, &part.repartition_sinks);
            for topics in [&part.repartition_sources, &part.changelogs] {
                value.put_len(topics.len());
                for (name, topic) in topics {
                    value.put_text(name);
                    value.put_u32(topic.partitions);
                    value.put_u16(topic.replicas);
                    value.put_pairs(&topic.settings);
                }
            }
            value.put_len(part.copartitioned.len());
            part.copartitioned.iter().for_each(|names| put_names(&mut value, names));
        }
        value
    }

    pub fn decode(mut value: Decoder) -> Result<Topology, Unreadable> {
        let topic = |value: &mut Decoder| {
            let (name, partitions) = (value.text()?, u32::from_be_bytes(value.fixed()?));
            let replicas = u16::from_be_bytes(value.fixed()?);
            Ok((name, InternalTopic { partitions, replicas, settings: value.pairs()? }))
        };
        let part = |value: &mut Decoder| {
            Ok(Subtopology {
                id: value.text()?,
                sources: value.array(Decoder::text)?,
                repartition_sinks: value.array(Decoder::text)?,
                repartition_sources: value.array(topic)?,
                changelogs: value.array(topic)?,
                copartitioned: value.array(|names| names.array(Decoder::text))?,
            })
        };
        value.version(VERSION)?;
        Ok(Topology { epoch: value.i32()?, parts: value.array(part)? })
    }
}
