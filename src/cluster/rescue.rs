//! Starting a member afresh when the files of any of its drives are too damaged to open, and the
//! cluster has all that the node holds. It runs before the node joins, and deletes nothing.
//!
//! The files go to `set-aside/pending` in each directory, which is renamed when all have gone. A
//! start that finds that name finishes the move first, so a node never runs on a part of its files.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, thread};

use super::Membership;
use super::witness::{self, PATIENCE, RETRY, Testimony};
use crate::engine::files::SET_ASIDE;
use crate::engine::{Engine, MEMBERSHIP, QUORUM_DIRECTORY, lock};
use crate::io::Runtime;
use crate::io::file::is_draft;
use crate::peer::{Dialer, Lineage, Network};
use crate::types::{DiskError, Error, NodeId, Refusal, Result};

const PENDING: &str = "pending";
/// An engine that has failed to open lets go of its directories when its last write has ended.
const LOCK_PATIENCE: Duration = Duration::from_secs(5);

pub struct Rescue<'a> {
    pub dirs: &'a [PathBuf],
    pub node: NodeId,
    pub peers: BTreeMap<NodeId, String>,
    pub network: Arc<dyn Network>,
    /// Tells whether the process has been asked to stop.
    pub is_stopping: &'a dyn Fn() -> bool,
}

impl Rescue<'_> {
    /// Calls `open`, and once more on empty directories if it meets damage that the cluster covers.
    pub fn open(&self, open: impl Fn() -> Result<Engine>) -> Result<Engine> {
        if self.dirs.iter().any(|dir| dir.join(SET_ASIDE).join(PENDING).exists()) {
            self.start_afresh()?;
        }
        let Some(home) = self.dirs.iter().find(|dir| dir.join(QUORUM_DIRECTORY).is_dir()) else {
            return open();
        };
        let (identity, opened) = match read_identity(&home.join(QUORUM_DIRECTORY)) {
            Ok(identity) => (identity, open()),
            Err(error) => (None, Err(error)),
        };
        let Some(damage) = damage_of(&opened) else { return opened };
        tracing::warn!("asking whether the cluster has all that this node holds: {damage}");
        if let Err(reason) = self.check_expendable(identity.as_ref()) {
            if opened.is_ok() {
                tracing::warn!(
                    "this node serves from its other drives, and cannot start afresh by itself, \
                     as {reason}; restart it once that has changed, or run `corelog repair`"
                );
                return opened;
            }
            let message = format!(
                "{damage}. This node cannot start afresh by itself, as {reason}; start the other \
                 nodes and then this one, or run `corelog repair` to keep what can be read"
            );
            return Err(Refusal::Invalid.because(message).into());
        }
        opened.into_iter().for_each(Engine::abandon);
        self.start_afresh()?;
        open()
    }

    fn check_expendable(&self, identity: Option<&Membership>) -> Result<(), String> {
        let (me, began) = (self.node, Instant::now());
        if let Some(owner) = identity.map(|it| it.node).filter(|owner| *owner != me) {
            return Err(format!("its files are node {owner}'s"));
        }
        loop {
            let reason = match self.hear() {
                None => "no controller answers".to_owned(),
                Some((lineage, testimony))
                    if !testimony.members.contains(&me)
                        || identity.is_some_and(|it| it.lineage.cluster != lineage.cluster) =>
                {
                    return Err("--peers are not of its cluster".into());
                }
                Some((_, testimony)) if testimony.live.contains(&me) => {
                    format!("the controller takes node {me} to be running")
                }
                Some((_, Testimony { needed, .. })) => {
                    return needed.get(&me).map_or(Ok(()), |name| {
                        let name = name.escape_debug();
                        Err(format!("no other replica of {name} is running and in sync"))
                    });
                }
            };
            if began.elapsed() > PATIENCE || (self.is_stopping)() {
                return Err(reason);
            }
            thread::sleep(RETRY);
        }
    }

    fn hear(&self) -> Option<(Lineage, Testimony)> {
        let (network, node, peers) = (self.network.clone(), self.node, self.peers.clone());
        let dialer = Dialer { network, node, lineage: None, incarnation: 0 };
        let ask = move || Runtime::new(0).ok()?.run(witness::hear(dialer, peers));
        thread::Builder::new().name("corelog-rescue".into()).spawn(ask).ok()?.join().ok()?
    }

    fn start_afresh(&self) -> Result<()> {
        for kept in set_aside_node(self.dirs)? {
            tracing::warn!(
                "this node starts afresh, and copies its records from the others; its old files \
                 are in {}, which can be deleted once it is ready",
                kept.display()
            );
        }
        Ok(())
    }
}

/// Moves all files of a stopped node to `set-aside/N` in each directory, and returns those paths.
/// It locks the directories, so the caller must not. The next start finishes it if it is cut short.
pub fn set_aside_node(dirs: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let dirs: Vec<_> = dirs.iter().filter(|dir| dir.is_dir()).collect();
    let take = |dir: &&PathBuf| lock::take_blocking(dir, File::try_lock, LOCK_PATIENCE);
    let _locks = dirs.iter().map(take).collect::<Result<Vec<_>>>()?;
    let failed = |dir: &Path, cause| DiskError::new("set aside the files of", dir, cause).into();
    dirs.iter().try_for_each(|dir| gather(dir).map_err(|cause| -> Error { failed(dir, cause) }))?;
    dirs.iter()
        .map(|dir| conclude(&dir.join(SET_ASIDE)).map_err(|cause| failed(dir, cause)))
        .collect()
}

/// The damage that has kept the engine from opening, or one of its drives offline.
fn damage_of(opened: &Result<Engine>) -> Option<String> {
    let describe = |it: &Error| matches!(it, Error::Damaged { .. }).then(|| witness::describe(it));
    match opened {
        Ok(engine) => {
            engine.node.volumes().iter().find_map(|it| describe(&it.check_online().err()?))
        }
        Err(error) => describe(error),
    }
}

/// `None` if the node had not joined yet, or a repair has given its identity up.
fn read_identity(directory: &Path) -> Result<Option<Membership>> {
    let path = directory.join(MEMBERSHIP);
    match fs::read(&path) {
        Ok(contents) => Membership::parse(&path, &contents),
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            let mut files = fs::read_dir(directory).into_iter().flatten().flatten();
            match files.any(|file| !is_draft(&file.file_name().to_string_lossy())) {
                true => Err(Error::damaged(&path, "it is missing")),
                false => Ok(None),
            }
        }
        Err(error) => Err(DiskError::new("read", &path, error).into()),
    }
}

fn gather(dir: &Path) -> io::Result<()> {
    let (aside, pending) = (dir.join(SET_ASIDE), dir.join(SET_ASIDE).join(PENDING));
    fs::create_dir_all(&pending)?;
    sync(&aside).and_then(|()| sync(dir))?;
    for entry in fs::read_dir(dir)?.collect::<io::Result<Vec<_>>>()? {
        if entry.file_name() != SET_ASIDE && entry.file_name() != "lost+found" {
            fs::rename(entry.path(), pending.join(entry.file_name()))?;
        }
    }
    sync(&pending).and_then(|()| sync(dir))
}

fn conclude(aside: &Path) -> io::Result<PathBuf> {
    let mut names = (1_u64..).map(|number| aside.join(number.to_string()));
    let kept = names.find(|path| !path.exists()).expect("one is free");
    fs::rename(aside.join(PENDING), &kept)?;
    sync(aside).map(|()| kept)
}

fn sync(directory: &Path) -> io::Result<()> {
    File::open(directory)?.sync_all()
}
