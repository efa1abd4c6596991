//! EVAL and SCRIPT, as far as they concern the node's list of scripts.

use bytes::Bytes;

use crate::broker::state::Core;
use crate::wire::redis::{Action, Eval, Queued, Reply, Script, Source, script};

pub(super) fn load(core: &Core, source: &[u8]) -> Result<[u8; 20], Reply> {
    let (scripts, sha) = (&core.broker.scripts, script::sha(source));
    if scripts.get(sha).is_none() {
        script::check(sha, source)?;
        scripts.add(sha, source);
    }
    Ok(sha)
}

pub(super) fn find(core: &Core, hex: &[u8]) -> Option<([u8; 20], Bytes)> {
    script::parse_hex(hex).and_then(|sha| Some((sha, core.broker.scripts.get(sha)?)))
}

/// The step has the script's source, as it may run on another node.
pub(super) fn resolve(
    core: &Core,
    Eval { source, keys, arguments, only_reads }: Eval,
) -> Result<Queued, Reply> {
    let unknown = || Reply::failure("NOSCRIPT", "No matching script. Please use EVAL.");
    let (sha, source) = match source {
        Source::Text(source) => (load(core, &source)?, source),
        Source::Sha(hex) => find(core, &hex).ok_or_else(unknown)?,
    };
    let key = keys.first().cloned().unwrap_or_default();
    Ok(Queued::Single((
        key,
        Action::Script(Script { sha, source, keys, arguments, only_reads }.into()),
    )))
}
