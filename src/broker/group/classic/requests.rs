//! From the table of groups to the classic group that a request names.

use kafka_protocol::ResponseError;

use super::{ClassicGroup, Description, Identity, Join, Joined, Sync, Synced};
use crate::broker::coordinator::Reply;
use crate::broker::group::{Answer, Config, Context, Group, Groups};

impl Groups {
    pub fn join(&mut self, id: &str, join: Join, reply: Reply<Joined>, context: &mut Context) {
        match self.admit_join(id, &join) {
            Ok(()) => {
                self.make_classic(id, context);
                self.classic(id, |group, config| group.join(join, reply, config, context));
            }
            Err(error) => context.reply(reply, Joined::refused(join.member_id, error)),
        }
    }

    pub fn sync(&mut self, id: &str, sync: Sync, reply: Reply<Answer<Synced>>, cx: &mut Context) {
        let available = self.budget.available();
        match self.check_classic(id) {
            Ok(()) => {
                self.classic(id, |group, config| group.sync(sync, reply, available, config, cx))
            }
            Err(error) => cx.reply(reply, Err(error)),
        }
    }

    pub fn heartbeat(
        &mut self,
        id: &str,
        from: &Identity,
        generation: i32,
        context: &Context,
    ) -> Answer<()> {
        self.check_classic(id)?;
        self.classic(id, |group, _| group.heartbeat(from, generation, context.now))
    }

    pub fn leave(
        &mut self,
        id: &str,
        leavers: &[Identity],
        context: &mut Context,
    ) -> Answer<Vec<Answer<()>>> {
        self.check_classic(id)?;
        Ok(self.classic(id, |group, config| group.leave(leavers, config, context)))
    }

    pub fn describe_classic(&self, id: &str) -> Option<Description> {
        self.get(id).and_then(Group::as_classic).map(ClassicGroup::describe)
    }

    fn admit_join(&self, id: &str, join: &Join) -> Answer<()> {
        if id.is_empty() {
            return Err(ResponseError::InvalidGroupId);
        }
        let allowed = self.config.min_session_timeout..=self.config.max_session_timeout;
        if !allowed.contains(&join.profile.session_timeout) {
            return Err(ResponseError::InvalidSessionTimeout);
        }
        let blank = ClassicGroup::default();
        let group = match self.get(id) {
            Some(Group::Classic(group)) => group,
            Some(other) if other.is_empty() => &blank,
            Some(_) => return Err(ResponseError::InconsistentGroupProtocol),
            None if join.member_id.is_empty() => self.check_capacity(id).map(|()| &blank)?,
            None => return Err(ResponseError::UnknownMemberId),
        };
        match group.growth(join) <= self.budget.available() {
            true => Ok(()),
            false => Err(ResponseError::GroupMaxSizeReached),
        }
    }

    fn check_classic(&self, id: &str) -> Answer<()> {
        match self.get(id).and_then(Group::as_classic) {
            _ if id.is_empty() => Err(ResponseError::InvalidGroupId),
            Some(_) => Ok(()),
            None => Err(ResponseError::UnknownMemberId),
        }
    }

    /// Changes a group that is known to be classic, or not to exist.
    fn classic<T>(&mut self, id: &str, change: impl FnOnce(&mut ClassicGroup, &Config) -> T) -> T {
        self.update(id, |group, config| match group {
            Group::Classic(group) => change(group, config),
            Group::Consumer(_) => unreachable!("the caller has checked the protocol"),
        })
    }
}
