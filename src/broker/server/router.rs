//! Passing each connection to a core, and there to the server of its protocol.

use std::rc::Rc;
use std::sync::Arc;

use tokio::sync::{Semaphore, mpsc};

use crate::base::types::ShardId;
use crate::broker::connection::{Client, CloseReason, Connection};
use crate::broker::state::{Broker, ConnectionPermit, Core};
use crate::broker::{kafka, redis};
use crate::runtime::io;
use crate::runtime::io::net::Socket;

const MAX_HANDSHAKES: usize = 4096;

/// The protocol that a listener speaks.
#[derive(Clone, Copy, PartialEq)]
pub enum ListenerKind {
    Kafka,
    Redis,
}

/// A connection on its way to a core, from a listener or from another core.
pub struct Incoming {
    pub kind: ListenerKind,
    pub socket: Socket,
    pub client: Client,
    pub resumable: kafka::Resumable,
    pub permit: ConnectionPermit,
}

/// A connection, with its clone of its shard's token in [`Broker::connection_tokens`].
type Counted = (Incoming, Arc<()>);

pub struct Router {
    pub broker: Arc<Broker>,
    pub handshake_slots: Arc<Semaphore>,
    queues: Vec<mpsc::Sender<Counted>>,
}

impl Router {
    /// Also returns each shard's queue, for [`Router::serve_all`].
    pub fn new(broker: Arc<Broker>) -> (Arc<Router>, Vec<mpsc::Receiver<Counted>>) {
        let (queues, receivers) = broker.node.shards().map(|_| mpsc::channel(256)).unzip();
        let handshake_slots = Arc::new(Semaphore::new(MAX_HANDSHAKES));
        (Arc::new(Router { broker, handshake_slots, queues }), receivers)
    }

    /// Sends a new connection to the core that has the fewest.
    pub async fn assign(&self, incoming: Incoming) {
        let shard = self.broker.node.shards().min_by_key(|shard| self.broker.connections(*shard));
        self.send_to(shard.expect("a core exists"), incoming).await
    }

    async fn send_to(&self, shard: ShardId, incoming: Incoming) {
        let token = self.broker.connection_tokens[shard.0].clone();
        // A core that has stopped takes no connection, and the broker is about to end.
        let _ = self.queues[shard.0].send((incoming, token)).await;
    }

    pub async fn serve_all(self: Arc<Self>, core: Rc<Core>, mut queue: mpsc::Receiver<Counted>) {
        while let Some((incoming, token)) = queue.recv().await {
            io::spawn(self.clone().serve(core.clone(), incoming, token));
        }
    }

    async fn serve(self: Arc<Self>, core: Rc<Core>, incoming: Incoming, _token: Arc<()>) {
        let Incoming { kind, socket, client, mut resumable, permit } = incoming;
        let Ok(mut connection) = Connection::open(core, socket, client) else { return };
        let (name, outcome) = match kind {
            ListenerKind::Kafka => ("", kafka::serve(&connection, &mut resumable).await),
            ListenerKind::Redis => ("Redis ", Box::pin(redis::serve(&mut connection)).await),
        };
        let Connection { core, stream, client, .. } = connection;
        match outcome {
            Ok(shard) => {
                core.metrics().connection_moves.add(1);
                let socket = stream.into_socket();
                self.send_to(shard, Incoming { kind, socket, client, resumable, permit }).await;
            }
            Err(CloseReason::Ended) => {}
            Err(cause) => {
                core.warn(format_args!("closed the {name}connection from {}: {cause}", client.peer))
            }
        }
    }
}
