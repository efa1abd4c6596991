//! Requests that the services above the cluster send to their like on other nodes.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::Weak;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::LocalBoxFuture;

use super::{Agent, Cluster};
use crate::base::types::NodeId;
use crate::cluster::peer::Lost;

/// A service's number is the first byte of each request for it.
#[derive(Clone, Copy)]
pub enum Service {
    Transactions = 0,
    Tables = 1,
}

pub(super) const SERVICES: usize = 2;

/// Answers on the agent's thread. A request may arrive twice, or long after it was given up.
pub trait Answers: Send + Sync {
    fn answer(self: Arc<Self>, request: Bytes) -> LocalBoxFuture<'static, Bytes>;
}

impl Cluster {
    pub fn offer(&self, service: Service, answers: Weak<dyn Answers>) {
        self.services[service as usize].get_or_init(|| answers);
    }

    pub async fn relay(
        &self,
        (node, service): (NodeId, Service),
        request: &[u8],
        patience: Duration,
    ) -> Result<Bytes, Lost> {
        let address = self.image().registration(node).ok_or(Lost::Unsent)?.address.clone();
        let request = Bytes::from([&[service as u8], request].concat());
        let call = async move |agent: Rc<Agent>| match agent.lines.get() {
            Some(lines) => Ok(lines.call(&address, request, patience).await),
            None => Ok(Err(Lost::Unsent)),
        };
        let answer = self.agent.call(call).await.or(Err(Lost::Unanswered))??;
        if answer.is_empty() { Err(Lost::Unsent) } else { Ok(answer) }
    }

    /// The answer is empty if the service is not running.
    pub(super) fn answer_relayed(&self, request: Bytes) -> impl Future<Output = Bytes> + use<> {
        let service =
            request.first().and_then(|it| self.services.get(usize::from(*it))?.get()?.upgrade());
        async move {
            match service {
                Some(service) => service.answer(request.slice(1..)).await,
                None => Bytes::new(),
            }
        }
    }
}
