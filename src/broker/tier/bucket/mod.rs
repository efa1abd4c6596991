//! One cluster's folder in a store, and reading and writing what it holds.
//!
//! | key | what it is |
//! |---|---|
//! | `manifests/<number>` | a [`Manifest`] |
//! | `data/<digit>/<round>-<id>` | an [`Object`], or a page that describes objects |
//! | `restored/<cluster>/` | the same again, for a cluster that was restored beside this one |
//!
//! Nothing here needs corelog's event loop, so commands use it too.

mod manifest;
mod object;
mod remote_log;

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
pub use manifest::{Contents, Manifest, RestorePoint, Topic};
pub use object::{Contents as BlockContents, Name, Object, ObjectBuilder};
pub use remote_log::{Compaction, Fingerprint, Page, RemoteLog, Summary};
use serde::Serialize;
use serde::de::DeserializeOwned;
use uuid::Uuid;

use super::store::{Cause, Fault, Put, Reply, Store};
use crate::base::types::{Document, Error};
use crate::settings::TierUrl;

const MANIFEST: Document = Document { kind: "manifest", oldest: 1, version: 1 };
const PAGE: Document = Document { kind: "page", oldest: 1, version: 1 };
/// Objects are spread over this many folders, which spreads the load and keeps listings short.
pub const FOLDERS: u64 = 16;

#[derive(Clone)]
pub struct Bucket {
    pub store: Arc<dyn Store>,
    pub url: TierUrl,
}

impl Name {
    pub fn file_name(self) -> String {
        format!("{:012}-{:016x}", self.round, self.id)
    }
}

/// The number that the name of a manifest, an object or an unfinished file starts with.
pub fn number_of(file_name: &str) -> Option<u64> {
    file_name.get(..12).filter(|it| it.bytes().all(|it| it.is_ascii_digit()))?.parse().ok()
}

fn join(prefix: &str, rest: &str) -> String {
    if prefix.is_empty() { rest.into() } else { format!("{prefix}/{rest}") }
}

impl Bucket {
    /// The folder of a cluster that was restored from this one, and has not taken it over.
    pub fn of_restored(&self, cluster: Uuid) -> Bucket {
        let prefix = join(&self.url.prefix, &format!("restored/{cluster}"));
        Bucket { store: self.store.clone(), url: TierUrl { prefix, ..self.url.clone() } }
    }

    /// Its own prefix, and then those of the clusters that it descends from.
    fn prefixes(&self) -> impl Iterator<Item = &str> {
        std::iter::successors(Some(self.url.prefix.as_str()), |prefix| {
            let (rest, cluster) = prefix.rsplit_once('/')?;
            let parent =
                rest.strip_suffix("restored").filter(|_| cluster.parse::<Uuid>().is_ok())?;
            parent.strip_suffix('/').or(parent.is_empty().then_some(""))
        })
    }

    pub fn depth(&self) -> u8 {
        (self.prefixes().count() - 1) as u8
    }

    pub fn manifest_folder(&self) -> String {
        join(&self.url.prefix, "manifests")
    }

    pub fn data_folder(&self, digit: u64) -> String {
        join(&self.url.prefix, &format!("data/{digit:x}"))
    }

    fn manifest_key(&self, number: u64) -> String {
        format!("{}/{number:012}", self.manifest_folder())
    }

    fn key(&self, name: Name) -> String {
        let owner = self.prefixes().nth(self.depth().saturating_sub(name.depth).into());
        let rest = format!("data/{:x}/{}", name.id % FOLDERS, name.file_name());
        join(owner.expect("it is within the depth"), &rest)
    }

    fn damaged(&self, key: &str, detail: &str) -> Fault {
        let url = TierUrl { prefix: key.into(), ..self.url.clone() };
        Cause::Damaged.because(format!(
            "{url} is damaged: {detail}; put back an earlier version or a copy of it"
        ))
    }

    async fn read<T: DeserializeOwned>(&self, format: Document, key: String) -> Result<T, Fault> {
        let bytes = self.store.get(key.clone(), None).await?;
        match format.open(Path::new(&key), &bytes).map(postcard::from_bytes) {
            Ok(parsed) => parsed.map_err(|error| self.damaged(&key, &error.to_string())),
            Err(Error::Damaged { detail, .. }) => Err(self.damaged(&key, &detail)),
            Err(error) => Err(Cause::Refused.because(error)),
        }
    }

    fn write(&self, format: Document, key: String, value: &impl Serialize, mode: Put) -> Reply<()> {
        let bytes = format.seal(&postcard::to_allocvec(value).expect("it is plain data"));
        self.store.put(key, vec![bytes.into()], mode)
    }

    /// Of the manifests, in order.
    pub async fn numbers(&self) -> Result<BTreeSet<u64>, Fault> {
        let names = self.store.list(self.manifest_folder()).await?;
        Ok(names.iter().filter(|it| it.len() == 12).filter_map(|it| number_of(it)).collect())
    }

    pub async fn latest_number(&self) -> Result<Option<u64>, Fault> {
        Ok(self.numbers().await?.pop_last())
    }

    pub async fn manifest(&self, number: u64) -> Result<Manifest, Fault> {
        let manifest: Manifest = self.read(MANIFEST, self.manifest_key(number)).await?;
        let misplaced = || self.damaged(&self.manifest_key(number), "it is another manifest");
        (manifest.number == number).then_some(manifest).ok_or_else(misplaced)
    }

    /// It must be called before the first write.
    pub fn prepare(&self) -> Reply<()> {
        let folders = (0..FOLDERS).map(|it| self.data_folder(it)).chain([self.manifest_folder()]);
        self.store.prepare(folders.collect())
    }

    /// Adds the next manifest to the chain. It fails with [`Cause::Exists`] if another has been
    /// first, or may have been.
    pub async fn publish(&self, manifest: &Manifest) -> Result<(), Fault> {
        self.write(MANIFEST, self.manifest_key(manifest.number), manifest, Put::IfAbsent).await?;
        // The number is also free if the manifest that had it has been deleted since.
        match self.latest_number().await? == Some(manifest.number) {
            true => Ok(()),
            false => Err(Cause::Exists.because("another node has written a later manifest")),
        }
    }

    /// Makes sure that the store takes writes, and refuses one whose key is taken.
    pub async fn check_conditions(&self, latest: &Manifest) -> Result<(), Fault> {
        match self.write(MANIFEST, self.manifest_key(latest.number), latest, Put::IfAbsent).await {
            Err(fault) if fault.cause == Cause::Exists => Ok(()),
            Err(fault) => Err(fault),
            Ok(()) if self.latest_number().await? > Some(latest.number) => Ok(()),
            Ok(()) => Err(Cause::Refused.because(format!(
                "{} ignores If-None-Match, without which two nodes could overwrite each other; use \
                 a store that has conditional writes",
                self.url
            ))),
        }
    }

    pub async fn page(&self, name: Name) -> Result<Vec<Object>, Fault> {
        match self.read::<(Name, Vec<Object>)>(PAGE, self.key(name)).await? {
            (own, objects) if own == name && !objects.is_empty() => Ok(objects),
            _ => Err(self.damaged(&self.key(name), "it is another page")),
        }
    }

    pub fn put_page(&self, name: Name, objects: &[Object]) -> Reply<()> {
        self.write(PAGE, self.key(name), &(name, objects), Put::Unique)
    }

    pub fn put_object(&self, name: Name, parts: Vec<Bytes>) -> Reply<()> {
        self.store.put(self.key(name), parts, Put::Unique)
    }

    /// Reads blocks that follow each other with one request, and checks each.
    pub async fn blocks(
        &self,
        object: &Object,
        places: Range<usize>,
    ) -> Result<Vec<Result<BlockContents, Fault>>, Fault> {
        let key = self.key(object.name);
        let mut bytes = self.store.get(key.clone(), Some(object.positions_of(&places))).await?;
        let damaged = |place| {
            let Range { start, end } = object.offsets_of(place);
            self.damaged(&key, &format!("offsets {start} to {} fail their checksum", end + -1))
        };
        Ok(places.map(|it| object.split_block(it, &mut bytes).ok_or_else(|| damaged(it))).collect())
    }
}
