//! corelog's own request, which carries the commands that Kafka's protocol has no place for.

mod cluster;
mod placement;
mod status;
mod table;

use bytes::Bytes;

use crate::access::{Operation, Resource};
use crate::protocol::admin::{Command, Outcome, encode_outcome};
use crate::protocol::cluster_admin::ClusterCommand;
use crate::protocol::tables::{TableCommand, TableRequest};
use crate::protocol::{ProtocolError, Request};
use crate::server::broker::Core;
use crate::server::caller::Caller;

pub async fn admin(core: &Core, who: &Caller, request: &Request) -> Result<Bytes, ProtocolError> {
    let (broker, header) = (&*core.broker, &request.header);
    match request.admin_command()?.and_then(|command| admit(who, &command).map(|()| command)) {
        Ok(Command::Ping) => encode_outcome(header, Ok(())),
        Ok(Command::Cores) => encode_outcome(header, Ok(placement::cores(broker))),
        Ok(Command::Layout) => encode_outcome(header, placement::layout(broker).await),
        Ok(Command::Place(instructions)) => {
            encode_outcome(header, placement::place(broker, instructions).await)
        }
        Ok(Command::Cluster(command)) => {
            let outcome = cluster::obey(broker, command).await;
            encode_outcome(header, outcome.map_err(|error| error.to_string()))
        }
        Ok(Command::Table(command)) => encode_outcome(
            header,
            table::obey(core, command).await.map_err(|error| error.to_string()),
        ),
        Err(message) => encode_outcome(header, Outcome::<()>::Err(message)),
    }
}

fn admit(who: &Caller, command: &Command) -> Outcome<()> {
    use ClusterCommand::{ReplicaEnd, Status};
    match command {
        Command::Ping => Ok(()),
        Command::Table(TableCommand { topic, request: TableRequest::Put { .. }, .. }) => {
            who.demand(Operation::Write, Resource::Topic(topic))
        }
        Command::Table(TableCommand { topic, .. }) => {
            who.demand(Operation::Read, Resource::Topic(topic))
        }
        Command::Cores | Command::Layout | Command::Cluster(Status | ReplicaEnd { .. }) => {
            who.demand(Operation::Describe, Resource::Cluster)
        }
        Command::Place(_) | Command::Cluster(_) => who.demand(Operation::Alter, Resource::Cluster),
    }
}
