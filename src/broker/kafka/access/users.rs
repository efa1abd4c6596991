//! DescribeUserScramCredentials and AlterUserScramCredentials. They carry no password.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::alter_user_scram_credentials_request::ScramCredentialUpsertion;
use kafka_protocol::messages::alter_user_scram_credentials_response as altered;
use kafka_protocol::messages::describe_user_scram_credentials_response::{
    CredentialInfo, DescribeUserScramCredentialsResult,
};
use kafka_protocol::messages::{
    AlterUserScramCredentialsRequest, AlterUserScramCredentialsResponse,
    DescribeUserScramCredentialsRequest, DescribeUserScramCredentialsResponse,
};

use super::commit;
use crate::base::access::{Edit, MAX_NAME_BYTES, Operation, Resource, Scram};
use crate::broker::kafka::rejection::{Rejection, distinct, with_outcome};
use crate::broker::state::{Caller, Core};
use crate::wire::security::scram::{self, ITERATIONS};

const MAX_SALT_BYTES: usize = 256;

fn refuse<T>(error: ResponseError, message: &str) -> Result<T, Rejection> {
    Err(Rejection::new(error, message))
}

pub async fn describe(
    core: &Core,
    who: &Caller,
    request: DescribeUserScramCredentialsRequest,
) -> DescribeUserScramCredentialsResponse {
    let response = DescribeUserScramCredentialsResponse::default().with_error_message(None);
    let named = request.users.into_iter().flatten().map(|user| user.name.to_string());
    let mut users = distinct(named.collect(), String::clone);
    let result =
        |user: String| DescribeUserScramCredentialsResult::default().with_user(user.into());
    if let Err(error) = who.check(Operation::Describe, Resource::Cluster) {
        let results = users.into_iter().map(|(user, _)| result(user).with_error_code(error.code()));
        return response.with_error_code(error.code()).with_results(results.collect());
    }
    let access = core.broker.catalog.latest_access().await;
    if users.is_empty() {
        users.extend(access.credentials.keys().map(|(user, _)| (user.clone(), false)));
        users.dedup();
    }
    let results = users.into_iter().map(|(user, is_repeated)| {
        let infos = Scram::ALL.into_iter().filter_map(|scram| {
            let iterations = access.credential(&user, scram)?.iterations as i32;
            Some(CredentialInfo::default().with_mechanism(scram as i8).with_iterations(iterations))
        });
        let outcome = match Vec::from_iter(infos) {
            _ if is_repeated => refuse(DuplicateResource, "the user is named twice; name it once"),
            infos if infos.is_empty() => {
                refuse(ResourceNotFound, "there is no such user; list them")
            }
            infos => Ok(infos),
        };
        with_outcome!(result(user), outcome).with_credential_infos(outcome.unwrap_or_default())
    });
    response.with_results(results.collect())
}

pub async fn alter(
    core: &Core,
    who: &Caller,
    request: AlterUserScramCredentialsRequest,
) -> AlterUserScramCredentialsResponse {
    let admitted = who.check(Operation::Alter, Resource::Cluster);
    let access = match admitted {
        Ok(()) => core.broker.catalog.latest_access().await,
        Err(_) => Default::default(),
    };
    let deletions = request.deletions.iter().map(|it| {
        let edit = check(&it.name, it.mechanism).and_then(|scram| {
            match access.credential(&it.name, scram) {
                Some(_) => Ok(Edit::Credential(it.name.to_string(), scram, None)),
                None => refuse(ResourceNotFound, "the user has no such credential; list them"),
            }
        });
        (&it.name, edit)
    });
    let upsertions = request.upsertions.iter().map(|it| (&it.name, upsert(it)));
    let mut users = BTreeMap::new();
    for (user, mut edit) in deletions.chain(upsertions) {
        if users.contains_key(user) {
            let message = "the user is named twice; change one credential at a time";
            edit = refuse(DuplicateResource, message);
        }
        let edit = edit.map(|edit| vec![edit]);
        users.insert(user, admitted.map_err(Rejection::from).and(edit));
    }
    let (names, edits): (Vec<_>, _) = users.into_iter().unzip();
    let results = names.into_iter().zip(commit(core, edits).await).map(|(user, outcome)| {
        let result = altered::AlterUserScramCredentialsResult::default().with_user(user.clone());
        with_outcome!(result, outcome)
    });
    AlterUserScramCredentialsResponse::default().with_results(results.collect())
}

fn check(user: &str, mechanism: i8) -> Result<Scram, Rejection> {
    match Scram::from_code(mechanism) {
        _ if !(1..=MAX_NAME_BYTES).contains(&user.len()) => {
            refuse(UnacceptableCredential, "a user's name must have from 1 to 1024 bytes")
        }
        Some(scram) => Ok(scram),
        None => refuse(UnsupportedSaslMechanism, "use SCRAM-SHA-256 or SCRAM-SHA-512"),
    }
}

fn upsert(it: &ScramCredentialUpsertion) -> Result<Edit, Rejection> {
    let (scram, iterations) = (check(&it.name, it.mechanism)?, it.iterations as u32);
    if !ITERATIONS.contains(&iterations) {
        return refuse(UnacceptableCredential, "use from 4096 to 16384 iterations");
    } else if it.salted_password.len() != scram::hash_len(scram) || it.salt.len() > MAX_SALT_BYTES {
        let message = "the salted password or the salt has the wrong length";
        return refuse(UnacceptableCredential, message);
    }
    let credential = scram::credential(scram, &it.salted_password, &it.salt, iterations);
    Ok(Edit::Credential(it.name.to_string(), scram, Some(credential)))
}
