//! From the table of groups to the group that a request of the classic protocol names.

use kafka_protocol::ResponseError;

use super::{ClassicGroup, Description, Identity, Join, Joined, Sync, Synced};
use crate::broker::coordinator::Reply;
use crate::broker::group::{Answer, Context, Group, Groups};

impl Groups {
    pub fn join(&mut self, id: &str, join: Join, reply: Reply<Joined>, context: &mut Context) {
        let available = self.budget.available();
        if let Err(error) = self.admit_join(id, &join) {
            return context.reply(reply, Joined::refused(join.member_id, error));
        }
        self.update(id, |group, config| {
            if group.is_empty() && group.as_classic().is_none() {
                group.retire(context);
                *group = Group::Classic(ClassicGroup::new(id.into()));
            }
            match group {
                Group::Classic(group) => group.join(join, reply, config, context),
                _ => {
                    let joined =
                        group.with_classic_members(config, context, |it| it.join(join, available));
                    context.reply(reply, joined);
                }
            }
        })
    }

    pub fn sync(&mut self, id: &str, sync: Sync, reply: Reply<Answer<Synced>>, cx: &mut Context) {
        let available = self.budget.available();
        if let Err(error) = self.check_takes_classic(id) {
            return cx.reply(reply, Err(error));
        }
        self.update(id, |group, config| match group {
            Group::Classic(group) => group.sync(sync, reply, available, config, cx),
            _ => {
                let synced = group.with_classic_members(config, cx, |it| it.sync(&sync));
                cx.reply(reply, synced);
            }
        })
    }

    pub fn heartbeat(
        &mut self,
        id: &str,
        from: &Identity,
        generation: i32,
        context: &mut Context,
    ) -> Answer<()> {
        self.check_takes_classic(id)?;
        self.update(id, |group, config| match group {
            Group::Classic(group) => group.heartbeat(from, generation, context.now),
            _ => group.with_classic_members(config, context, |it| it.heartbeat(from, generation)),
        })
    }

    pub fn leave(
        &mut self,
        id: &str,
        leavers: &[Identity],
        context: &mut Context,
    ) -> Answer<Vec<Answer<()>>> {
        self.check_takes_classic(id)?;
        Ok(self.update(id, |group, config| match group {
            Group::Classic(group) => group.leave(leavers, config, context),
            _ => group.with_classic_members(config, context, |it| it.leave(leavers)),
        }))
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
            Some(other) if other.is_replaceable() => &blank,
            Some(Group::Consumer(_)) if !join.must_not_mix => return Ok(()),
            Some(_) => return Err(ResponseError::InconsistentGroupProtocol),
            None if join.member_id.is_empty() => self.check_capacity(id).map(|()| &blank)?,
            None => return Err(ResponseError::UnknownMemberId),
        };
        match group.growth(join) <= self.budget.available() {
            true => Ok(()),
            false => Err(ResponseError::GroupMaxSizeReached),
        }
    }

    fn check_takes_classic(&self, id: &str) -> Answer<()> {
        match self.get(id) {
            _ if id.is_empty() => Err(ResponseError::InvalidGroupId),
            Some(Group::Classic(_) | Group::Consumer(_)) => Ok(()),
            Some(Group::Streams(_) | Group::Share(_)) | None => Err(ResponseError::UnknownMemberId),
        }
    }
}
