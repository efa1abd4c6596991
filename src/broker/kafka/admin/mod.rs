//! corelog's own request, which carries the commands that Kafka's protocol has no place for.

mod backup;
mod cluster;
mod drives;
mod placement;
mod status;
mod table;
mod vitals;

use super::replies::{Response, within_memory};
use crate::base::access::{Operation, Resource};
use crate::base::types::Error;
use crate::broker::connection::CloseReason;
use crate::broker::state::{Caller, Core};
use crate::wire::protocol::Request;
use crate::wire::protocol::admin::{Command, DriveCommand, Outcome, encode_outcome, encode_with};
use crate::wire::protocol::backup::BackupStep;
use crate::wire::protocol::cluster_admin::ClusterCommand;
use crate::wire::protocol::tables::{TableCommand, TableRequest};

const NOT_SUPER: &str = "only a super user can see all that a backup must hold; log in as one";

pub async fn admin(core: &Core, who: &Caller, request: &Request) -> Result<Response, CloseReason> {
    let (broker, header) = (&*core.broker, &request.header);
    let text = |error: Error| error.to_string();
    let slices = match request.admin_command()?.and_then(|it| admit(who, &it).map(|()| it)) {
        Ok(Command::Ping) => encode_outcome(header, Ok(())),
        Ok(Command::Cores) => encode_outcome(header, Ok(placement::cores(broker))),
        Ok(Command::Vitals) => encode_outcome(header, Ok(vitals::vitals(broker).await)),
        Ok(Command::Layout) => encode_outcome(header, placement::layout(broker).await),
        Ok(Command::Place(instructions)) => {
            encode_outcome(header, placement::place(broker, instructions).await)
        }
        Ok(Command::Drives(command)) => {
            encode_outcome(header, drives::execute(broker, command).await)
        }
        Ok(Command::Cluster(command)) => {
            encode_outcome(header, cluster::execute(broker, command).await.map_err(text))
        }
        Ok(Command::Table(command)) => {
            let execute = async || {
                let answer = table::execute(core, command.clone()).await;
                Ok(match answer.map(|answer| answer.detach()) {
                    Ok((answer, values)) => encode_with(header, Ok(answer), values)?,
                    Err(error) => encode_outcome(header, Outcome::<()>::Err(text(error)))?,
                })
            };
            if let TableRequest::Put { .. } = command.request {
                return Ok(Response { slices: execute().await?.into(), memory: None });
            }
            return within_memory(core, execute).await;
        }
        Ok(Command::Backup(BackupStep::Hold(number))) => {
            encode_outcome(header, backup::hold(broker, number).await.map_err(text))
        }
        Ok(Command::Backup(BackupStep::Cut(number))) => {
            encode_outcome(header, backup::snapshot(broker, number).await.map_err(text))
        }
        Ok(Command::Backup(BackupStep::Renew(number))) => {
            encode_outcome(header, Ok(broker.node.leases.renew(number)))
        }
        Ok(Command::Backup(BackupStep::Release(number))) => {
            broker.node.leases.release(number);
            encode_outcome(header, Ok(()))
        }
        Ok(Command::Queues(group)) => {
            encode_outcome(header, super::share::offsets::report(core, who, &group).await)
        }
        Err(message) => encode_outcome(header, Outcome::<()>::Err(message)),
    };
    Ok(Response { slices: slices?.into(), memory: None })
}

fn admit(who: &Caller, command: &Command) -> Outcome<()> {
    use ClusterCommand::{ReplicaEnd, Status};
    match command {
        Command::Ping => Ok(()),
        Command::Queues(group) => who.demand(Operation::Describe, Resource::Group(group)),
        Command::Backup(_) => who.check_super_user().then_some(()).ok_or_else(|| NOT_SUPER.into()),
        Command::Table(TableCommand { topic, request: TableRequest::Put { .. }, .. }) => {
            who.demand(Operation::Write, Resource::Topic(topic))
        }
        Command::Table(TableCommand { topic, .. }) => {
            who.demand(Operation::Read, Resource::Topic(topic))
        }
        Command::Cores
        | Command::Vitals
        | Command::Layout
        | Command::Drives(DriveCommand::Show)
        | Command::Cluster(Status | ReplicaEnd { .. }) => {
            who.demand(Operation::Describe, Resource::Cluster)
        }
        Command::Place(_) | Command::Drives(_) | Command::Cluster(_) => {
            who.demand(Operation::Alter, Resource::Cluster)
        }
    }
}
