//! The commands that a connection has queued since MULTI, and the keys that it watches.

use bytes::Bytes;

use super::keys;
use crate::broker::state::Core;
use crate::wire::redis::{Action, Combine, Command, Queued, Reply, Step};

/// The bound on the queued commands, and again on the watched keys.
const MAX_BYTES: usize = 16 << 20;
/// What each of them counts, besides its bytes.
const OVERHEAD: usize = 128;

#[derive(Default)]
pub(super) struct Queue {
    pub commands: Vec<Command>,
    pub bytes: usize,
    /// Whether a command has been refused, so that none may run.
    pub is_spoilt: bool,
}

impl Queue {
    /// `bytes` is the length of the command's request.
    pub fn push(&mut self, command: Command, bytes: usize) -> Reply {
        self.bytes += OVERHEAD + bytes;
        if self.bytes > MAX_BYTES {
            return self.refuse(Reply::error("a transaction has at most 16 MiB; divide it"));
        }
        self.commands.extend((!self.is_spoilt).then_some(command));
        Reply::status("QUEUED")
    }

    pub fn refuse(&mut self, refusal: Reply) -> Reply {
        *self = Queue { is_spoilt: true, ..Queue::default() };
        refusal
    }
}

#[derive(Default)]
pub(super) struct Watched {
    pub keys: Vec<(Step, Reply)>,
    pub bytes: usize,
}

impl Watched {
    pub async fn add(&mut self, core: &Core, database: u8, keys: Vec<Bytes>) -> Result<(), Reply> {
        let bytes = self.bytes + keys.iter().map(|key| OVERHEAD + key.len()).sum::<usize>();
        if bytes > MAX_BYTES {
            return Err(Reply::error("the watched keys take at most 16 MiB; watch fewer"));
        }
        let steps = |action: Action| {
            let step = |key: &Bytes| (Bytes::copy_from_slice(key), action.clone());
            let all = Queued::Several(keys.iter().map(step).collect(), Combine::List);
            all.within(database).steps().to_vec()
        };
        let replies = keys::ask(core, steps(Action::BeginWatch)).await?;
        self.keys.extend(steps(Action::Watch).into_iter().zip(replies));
        self.bytes = bytes;
        Ok(())
    }
}
