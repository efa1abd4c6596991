//! Requests that the services above the cluster send to the same service on other nodes.

use std::sync::{Arc, OnceLock, Weak};

use bytes::Bytes;
use futures_util::future::LocalBoxFuture;

/// A service's number is the first byte of each request for it.
#[derive(Clone, Copy)]
pub enum Service {
    Transactions = 0,
    Tables = 1,
    Quorum = 2,
    Queues = 3,
    Tier = 4,
}

/// Answers on the control-plane thread. A request may arrive twice, or long after it timed out.
pub trait Answers: Send + Sync {
    fn answer(self: Arc<Self>, request: Bytes) -> LocalBoxFuture<'static, Bytes>;
}

#[derive(Default)]
pub(super) struct Services([OnceLock<Weak<dyn Answers>>; 5]);

impl Services {
    pub fn add(&self, service: Service, answers: Weak<dyn Answers>) {
        self.0[service as usize].get_or_init(|| answers);
    }

    /// The answer is empty if the service is not running.
    pub fn answer(&self, request: Bytes) -> impl Future<Output = Bytes> + use<> {
        let service = request.first().and_then(|it| self.0.get(usize::from(*it))?.get()?.upgrade());
        async move {
            match service {
                Some(service) => service.answer(request.slice(1..)).await,
                None => Bytes::new(),
            }
        }
    }
}
