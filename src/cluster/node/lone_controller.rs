//! The controller of a broker that is in no cluster.
//!
//! It plans a request as a cluster's controller does. Its log is the engine's `metadata` file, so
//! a change is committed when that file is durable, and the image is rebuilt from it at start-up.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use tokio::sync::Mutex;

use super::metadata_follower::update_for;
use crate::base::types::{NodeId, Result, ShardId};
use crate::cluster::controller::{Image, PendingChange, Record, Reply, Request, Sessions, Timing};
use crate::runtime::io;
use crate::storage::engine::{Node, Shard, reroute_after};
use crate::storage::metadata::Update;

/// No other node sends heartbeats, and there is nobody else to elect.
const TIMING: Timing =
    Timing { session: Duration::ZERO, preferred_after: None, unclean_by_default: false };

pub struct LoneController {
    id: NodeId,
    pub image: ArcSwap<Image>,
    /// Held from planning a change until it is committed.
    turn: Mutex<()>,
}

impl LoneController {
    pub async fn start(id: NodeId, node: &Node) -> Result<Arc<LoneController>> {
        let image = ArcSwap::from_pointee(Image::alone(id, &node.metadata().await?));
        Ok(Arc::new(LoneController { id, image, turn: Mutex::default() }))
    }

    /// The change has taken effect on every shard when this returns. It goes on if the caller
    /// gives up.
    pub async fn request(self: Arc<Self>, node: &Node, request: Request) -> Result<Reply> {
        // Rerouting can take long, and holds up no new topic, user or producer.
        let serve = async |shard: Rc<Shard>| match request {
            Request::DeleteTopics(_)
            | Request::AddPartitions { dry_run: false, .. }
            | Request::Configure { .. } => {
                reroute_after(&shard, self.commit(&shard, request)).await
            }
            _ => self.commit(&shard, request).await,
        };
        node.mailbox(ShardId(0)).call(serve).await
    }

    async fn commit(self: Arc<Self>, shard: &Shard, request: Request) -> Result<Reply> {
        let _turn = self.turn.lock().await;
        let before = self.image.load_full();
        let mut pending = PendingChange::new(&before);
        pending.names_in_use = shard.names_being_deleted();
        let reply =
            pending.handle(request, &mut Sessions::new(TIMING, None, io::now()), io::now())?;
        let (mut image, mut changed, mut deleted) = (Image::clone(&before), Vec::new(), Vec::new());
        for record in pending.into_records() {
            match &record {
                Record::Topic(topic) => changed.push(topic.id),
                Record::Settings(id, _) => changed.push(*id),
                Record::Deleted(id) => deleted.push(*id),
                // The only replica stays where it is, and leads in epoch 0.
                Record::Partition(..) => continue,
                _ => {}
            }
            image.apply(record);
        }
        if image.revision > before.revision {
            // No other node has to hear of a deletion.
            image.deleted = Arc::default();
            let topics = update_for(self.id, &image, changed.iter().map(|id| &image.topics[id]));
            let update =
                Update { deleted, next_producer_id: Some(image.next_producer_id), ..topics };
            let this = self.clone();
            let publish = move || this.image.store(image.into());
            shard.node.record(|metadata, failed| metadata.update(update, failed), publish).await?;
        }
        Ok(reply)
    }
}
