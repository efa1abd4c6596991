//! The sessions of share consumers. They belong to the whole node, as a client may fetch on one
//! connection and acknowledge on another.

use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;
use std::sync::{Mutex, MutexGuard};

use kafka_protocol::ResponseError;

use crate::base::types::PartitionId;
use crate::broker::group::GroupId;
use crate::broker::queue::MemberKey;

/// The most partitions that one session fetches from.
const MAX_PARTITIONS: usize = 20_000;

pub type SessionKey = (GroupId, MemberKey);

pub struct ShareSession {
    /// The connection that opened it, and ends it by closing.
    peer: SocketAddr,
    /// That of the next request.
    epoch: i32,
    /// The member may hold records of all of these. It fetches from those that are `true`.
    pub partitions: BTreeMap<PartitionId, bool>,
}

#[derive(Default)]
pub struct ShareSessions(Mutex<HashMap<SessionKey, ShareSession, foldhash::fast::RandomState>>);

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

    fn lock(
        &self,
    ) -> MutexGuard<'_, HashMap<SessionKey, ShareSession, foldhash::fast::RandomState>> {
        self.0.lock().expect("no holder panics")
    }

    /// Opens, continues or closes a session, of which there are `most`. Returns its partitions.
    pub fn advance(
        &self,
        key: &SessionKey,
        step: Step,
        most: usize,
    ) -> Result<Vec<Part>, ResponseError> {
        let (mut sessions, Step { epoch, peer, added, forgotten }) = (self.lock(), step);
        if epoch == Self::OPEN {
            if sessions.len() >= most && !sessions.contains_key(key) {
                return Err(ResponseError::ShareSessionLimitReached);
            }
            let held = sessions.remove(key).into_iter().flat_map(|it| it.partitions.into_keys());
            let partitions = held.map(|id| (id, false)).collect();
            sessions.insert(key.clone(), ShareSession { peer, epoch, partitions });
        }
        let session = sessions.get_mut(key).ok_or(ResponseError::ShareSessionNotFound)?;
        if epoch != Self::CLOSE && epoch != session.epoch {
            return Err(ResponseError::InvalidShareSessionEpoch);
        }
        let partitions = &mut session.partitions;
        let mut new = Vec::from_iter(added.iter().filter(|id| partitions.get(id) != Some(&true)));
        if partitions.len() + new.len() > MAX_PARTITIONS {
            // The locks of the forgotten ones run out by themselves.
            partitions.retain(|_, is_fetched| *is_fetched);
            if partitions.len() + new.len() > MAX_PARTITIONS {
                return Err(ResponseError::InvalidRequest);
            }
        }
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
