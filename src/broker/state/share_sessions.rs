//! The sessions of share consumers. They belong to the whole node, as a client may fetch on one
//! connection and acknowledge on another.

use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard};

use kafka_protocol::ResponseError;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::base::types::PartitionId;
use crate::broker::group::GroupId;
use crate::broker::queue::MemberKey;

/// The memory that a partition takes in a session.
const PARTITION_BYTES: usize = 40;

pub type SessionKey = (GroupId, MemberKey);

pub struct ShareSession {
    /// The connection that opened it, and ends it by closing.
    peer: SocketAddr,
    /// That of the next request.
    epoch: i32,
    /// The member may hold records of all of these. It fetches from those that are `true`.
    pub partitions: BTreeMap<PartitionId, bool>,
    memory: OwnedSemaphorePermit,
}

pub struct ShareSessions {
    open: Mutex<HashMap<SessionKey, ShareSession, foldhash::fast::RandomState>>,
    most: usize,
    /// For the sessions' partitions, and their groups' ids.
    budget: Arc<Semaphore>,
}

/// What a request says of its session.
pub struct Step<'a> {
    pub epoch: i32,
    pub peer: SocketAddr,
    pub added: &'a [PartitionId],
    pub forgotten: &'a [PartitionId],
}

/// A partition of a session, as a request finds it.
#[derive(Clone, Copy)]
pub struct Part {
    pub id: PartitionId,
    pub is_new: bool,
    pub is_fetched: bool,
}

impl ShareSessions {
    pub const OPEN: i32 = 0;
    pub const CLOSE: i32 = -1;

    pub fn new(most: usize, budget: Arc<Semaphore>) -> ShareSessions {
        ShareSessions { open: Mutex::default(), most, budget }
    }

    fn reserve(&self, bytes: usize) -> Result<OwnedSemaphorePermit, ResponseError> {
        let reserved = self.budget.clone().try_acquire_many_owned(bytes as u32);
        reserved.or(Err(ResponseError::ShareSessionLimitReached))
    }

    fn lock(
        &self,
    ) -> MutexGuard<'_, HashMap<SessionKey, ShareSession, foldhash::fast::RandomState>> {
        self.open.lock().expect("no holder panics")
    }

    /// Opens, continues or closes a session, and returns its partitions.
    pub fn advance(&self, key: &SessionKey, step: Step) -> Result<Vec<Part>, ResponseError> {
        let (mut sessions, Step { epoch, peer, added, forgotten }) = (self.lock(), step);
        if epoch == Self::OPEN {
            if sessions.len() >= self.most && !sessions.contains_key(key) {
                return Err(ResponseError::ShareSessionLimitReached);
            }
            let session = match sessions.remove(key) {
                Some(mut old) => {
                    old.partitions.values_mut().for_each(|is_fetched| *is_fetched = false);
                    ShareSession { peer, epoch, ..old }
                }
                None => {
                    let (partitions, memory) = (BTreeMap::new(), self.reserve(key.0.len())?);
                    ShareSession { peer, epoch, partitions, memory }
                }
            };
            sessions.insert(key.clone(), session);
        }
        let session = sessions.get_mut(key).ok_or(ResponseError::ShareSessionNotFound)?;
        if epoch != Self::CLOSE && epoch != session.epoch {
            return Err(ResponseError::InvalidShareSessionEpoch);
        }
        let partitions = &mut session.partitions;
        let mut new = Vec::from_iter(added.iter().filter(|id| partitions.get(id) != Some(&true)));
        let more = new.iter().filter(|id| !partitions.contains_key(id)).count();
        session.memory.merge(self.reserve(more * PARTITION_BYTES)?);
        session.epoch = epoch.checked_add(1).unwrap_or(1);
        new.sort();
        partitions.extend(new.iter().map(|id| (**id, true)));
        forgotten.iter().for_each(|id| _ = partitions.entry(*id).and_modify(|it| *it = false));
        let part = |(id, &is_fetched): (&PartitionId, &bool)| Part {
            id: *id,
            is_new: new.binary_search(&id).is_ok(),
            is_fetched,
        };
        let parts = partitions.iter().map(part).collect();
        if epoch == Self::CLOSE {
            sessions.remove(key);
        }
        Ok(parts)
    }

    pub fn is_open(&self, key: &SessionKey) -> bool {
        self.lock().contains_key(key)
    }

    /// Ends the sessions of a connection that has closed.
    pub fn close_all_of(&self, peer: SocketAddr) -> Vec<(SessionKey, ShareSession)> {
        self.lock().extract_if(|_, session| session.peer == peer).collect()
    }
}
