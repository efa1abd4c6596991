//! The handlers, one for each API.

mod admin;
mod codes;
mod create_topics;
mod fetch;
mod find_coordinator;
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
            respond!(find_coordinator::find_coordinator(connection, request.decode()?, version))
        }
    };
    Ok(frame?.into())
}
