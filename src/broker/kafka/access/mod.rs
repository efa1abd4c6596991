//! The APIs that manage users, ACLs and quotas.

pub mod acls;
pub mod quotas;
pub mod users;

use super::rejection::Rejection;
use crate::base::access::{Edit, MAX_NAME_BYTES};
use crate::broker::state::Core;

fn check_name(what: &str, name: &str) -> Result<String, Rejection> {
    match name.len() {
        1..=MAX_NAME_BYTES => Ok(name.to_owned()),
        _ => Err(Rejection::invalid_request(format!("{what} must have from 1 to 1024 bytes"))),
    }
}

/// Makes the edits of all the items that have any, in one step, and returns each item's outcome.
async fn commit(
    core: &Core,
    items: Vec<Result<Vec<Edit>, Rejection>>,
) -> Vec<Result<(), Rejection>> {
    let edits = items.iter().flatten().flatten().cloned().collect();
    let made = core.broker.catalog.edit_access(edits).await.map_err(|it| Rejection::of(core, &it));
    items.into_iter().map(|item| item.and(made.clone())).collect()
}
