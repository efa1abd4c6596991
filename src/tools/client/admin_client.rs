//! corelog's own commands, sent to one broker.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::ensure;
use bytes::Bytes;
use kafka_protocol::protocol::buf::{ByteBuf, ByteBufMut};
use kafka_protocol::protocol::{
    Decodable, Encodable, HeaderVersion, Message, Request, VersionRange,
};
use serde::de::DeserializeOwned;

use super::Cluster;
use super::connection::{Connection, Pending};
use super::error::{ClientError, Result};
use crate::wire::protocol::Api;
use crate::wire::protocol::admin::{
    Command, CoreReport, DriveCommand, DriveReport, Instruction, Layout, Outcome, Placed,
};
use crate::wire::protocol::backup::BackupStep;
use crate::wire::protocol::cluster_admin::ClusterCommand;
use crate::wire::protocol::queues::QueueReport;
use crate::wire::protocol::tables::{TableAnswer, TableCommand};
use crate::wire::protocol::vitals::Vitals;

const VERSION: i16 = 0;

pub struct AdminClient {
    connection: Connection,
}

impl AdminClient {
    /// Takes over the cluster's bootstrap connection, and checks that corelog is at its other end.
    pub fn new(mut cluster: Cluster) -> Result<AdminClient> {
        let connection = cluster.take_connection()?;
        AdminClient::over(connection, &cluster)
    }

    /// Connects to a broker that the cluster's last metadata listed.
    pub fn for_broker(cluster: &mut Cluster, node: i32) -> Result<AdminClient> {
        let connection = cluster.open(node, Duration::MAX)?;
        let (bootstrap, security) = (vec![connection.address.clone()], cluster.security.clone());
        AdminClient::new(Cluster::over(connection, bootstrap, cluster.timeout(), security))
    }

    /// One for each live broker, by its id.
    pub fn for_each_broker(cluster: &mut Cluster) -> Result<BTreeMap<i32, AdminClient>> {
        let connections: Vec<_> = cluster.retry(|cluster| {
            let nodes = cluster.nodes()?.into_iter();
            nodes.map(|node| Ok((node, cluster.open(node, Duration::MAX)?))).collect()
        })?;
        let check = |(node, it)| Ok((node, AdminClient::over(it, cluster)?));
        connections.into_iter().map(check).collect()
    }

    fn over(connection: Connection, cluster: &Cluster) -> Result<AdminClient> {
        let mut admin = AdminClient { connection };
        let Err(error) = admin.call::<()>(&Command::Ping) else { return Ok(admin) };
        Err(cluster.missing_login(&error).unwrap_or(match error {
            // It has just answered ApiVersions, and Kafka disconnects on a key that it does not
            // know.
            ClientError::Disconnected { address, .. } | ClientError::NotKafka { address, .. } => {
                ClientError::NotCorelog { address }
            }
            error => error,
        }))
    }

    pub fn address(&self) -> String {
        self.connection.address.to_string()
    }

    pub fn cores(&mut self) -> Result<Vec<CoreReport>> {
        self.call(&Command::Cores)
    }

    pub fn queues(&mut self, group: &str) -> Result<Vec<QueueReport>> {
        self.call(&Command::Queues(group.into()))
    }

    pub fn vitals(&mut self) -> Result<Vitals> {
        self.call(&Command::Vitals)
    }

    pub fn layout(&mut self) -> Result<Layout> {
        self.call(&Command::Layout)
    }

    /// Returns when the partitions are in their places, durably.
    pub fn place(&mut self, instructions: Vec<Instruction>) -> Result<Vec<Placed>> {
        self.call(&Command::Place(instructions))
    }

    pub fn drives(&mut self, command: DriveCommand) -> Result<Vec<DriveReport>> {
        self.call(&Command::Drives(command))
    }

    /// Each variant of the command documents the type `T` of its answer.
    pub fn cluster<T: DeserializeOwned>(&mut self, command: ClusterCommand) -> Result<T> {
        self.call(&Command::Cluster(command))
    }

    pub fn table(&mut self, command: TableCommand) -> Result<TableAnswer> {
        let sent = self.send(&Command::Table(command))?;
        let (answer, attached): (TableAnswer, _) = self.receive(sent)?;
        answer.attach(attached).ok_or_else(|| self.connection.not_kafka("a value is truncated"))
    }

    pub fn begin_backup_step(&mut self, step: BackupStep) -> Result<Sent> {
        self.send(&Command::Backup(step))
    }

    pub fn outcome<T: DeserializeOwned>(&mut self, sent: Sent) -> Result<T> {
        self.receive(sent).map(|(outcome, _)| outcome)
    }

    fn call<T: DeserializeOwned>(&mut self, command: &Command) -> Result<T> {
        self.send(command).and_then(|sent| self.outcome(sent))
    }

    fn send(&mut self, command: &Command) -> Result<Sent> {
        let json = serde_json::to_vec(command).expect("a command is plain data");
        self.connection.send_as(&Json(json.into(), Bytes::new()), VERSION).map(Sent)
    }

    fn receive<T: DeserializeOwned>(&mut self, sent: Sent) -> Result<(T, Bytes)> {
        let Json(json, attached) = self.connection.receive(sent.0)?;
        let outcome: Outcome<T> =
            serde_json::from_slice(&json).map_err(|error| self.connection.not_kafka(error))?;
        let outcome = outcome.map_err(|message| message.replace(char::is_control, " "));
        Ok((outcome.map_err(ClientError::Declined)?, attached))
    }
}

/// A command whose outcome has not been read.
pub struct Sent(Pending<Json<REQUEST_HEADER>>);

/// The versions of Kafka's headers that have no tagged fields.
const REQUEST_HEADER: i16 = 1;
const RESPONSE_HEADER: i16 = 0;

/// A body of one `BYTES` field, and in a response whatever follows that.
struct Json<const HEADER: i16>(Bytes, Bytes);

impl Request for Json<REQUEST_HEADER> {
    const KEY: i16 = Api::Admin as i16;
    type Response = Json<RESPONSE_HEADER>;
}

impl<const HEADER: i16> Message for Json<HEADER> {
    const VERSIONS: VersionRange = VersionRange { min: VERSION, max: VERSION };
    const DEPRECATED_VERSIONS: Option<VersionRange> = None;
}

impl<const HEADER: i16> HeaderVersion for Json<HEADER> {
    fn header_version(_: i16) -> i16 {
        HEADER
    }
}

impl<const HEADER: i16> Encodable for Json<HEADER> {
    fn encode<B: ByteBufMut>(&self, buffer: &mut B, _: i16) -> anyhow::Result<()> {
        buffer.put_i32(self.0.len().try_into()?);
        buffer.put_slice(&self.0);
        Ok(())
    }

    fn compute_size(&self, _: i16) -> anyhow::Result<usize> {
        Ok(4 + self.0.len())
    }
}

impl<const HEADER: i16> Decodable for Json<HEADER> {
    fn decode<B: ByteBuf>(buffer: &mut B, _: i16) -> anyhow::Result<Self> {
        let len = usize::try_from(buffer.try_get_i32()?)?;
        ensure!(len <= buffer.remaining(), "the response is truncated");
        Ok(Json(buffer.get_bytes(len), buffer.get_bytes(buffer.remaining())))
    }
}
