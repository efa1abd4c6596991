//! The handlers, one for each API.

mod admin;
mod codes;
mod create_topics;
mod fetch;
mod find_coordinator;
mod groups;
mod init_producer_id;
mod list_offsets;
mod metadata;
mod produce;
mod target;

pub use fetch::Sessions;
pub use produce::produce;

use super::connection::{Connection, Hangup};
use super::replies::Response;
use crate::protocol::{Api, Request, encode_api_versions, encode_response};

/// Answers any request but Produce.
pub async fn answer(
    connection: &Connection,
    sessions: &mut Sessions,
    request: Request,
) -> Result<Response, Hangup> {
    let (core, header, version) = (&connection.core, request.header, request.header.version);
    macro_rules! respond {
        ($body:expr) => {
            encode_response(&header, &$body)
        };
    }
    let frame = match header.api {
        Api::Produce => unreachable!("Produce is pipelined"),
        Api::Fetch => return fetch::fetch(connection, sessions, request).await,
        Api::Admin => admin::admin(&core.broker, &request).await,
        Api::ApiVersions => encode_api_versions(&header),
        Api::ListOffsets => {
            respond!(list_offsets::list_offsets(core, request.decode()?, version).await)
        }
        Api::Metadata => respond!(metadata::metadata(connection, request.decode()?, version).await),
        Api::CreateTopics => respond!(create_topics::create_topics(core, request.decode()?).await),
        Api::InitProducerId => {
            respond!(init_producer_id::init_producer_id(core, request.decode()?).await)
        }
        Api::FindCoordinator => {
            respond!(
                find_coordinator::find_coordinator(connection, request.decode()?, version).await
            )
        }
        Api::OffsetCommit => {
            respond!(groups::offset_commit(core, request.decode()?, version).await)
        }
        Api::OffsetFetch => respond!(groups::offset_fetch(core, request.decode()?, version).await),
        Api::JoinGroup => respond!(groups::join_group(connection, request).await?),
        Api::Heartbeat => respond!(groups::heartbeat(core, request.decode()?).await),
        Api::LeaveGroup => respond!(groups::leave_group(core, request.decode()?, version).await),
        Api::SyncGroup => respond!(groups::sync_group(core, request).await?),
        Api::DescribeGroups => {
            respond!(groups::describe_groups(core, request.decode()?, version).await)
        }
        Api::ListGroups => respond!(groups::list_groups(core, request.decode()?).await),
        Api::DeleteGroups => respond!(groups::delete_groups(core, request.decode()?).await),
        Api::OffsetDelete => respond!(groups::offset_delete(core, request.decode()?).await),
    };
    Ok(frame?.into())
}
