//! This node as other nodes meet it: its identity on the network, and its part in the quorum.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use super::membership::MemberFile;
use super::state::NodeState;
use crate::base::types::Result;
use crate::cluster::controller::Incarnation;
use crate::cluster::peer::{Dialer, Network};
use crate::cluster::quorum::Quorum;

pub struct LocalNode {
    pub state: Arc<NodeState>,
    /// 0 until this run has registered.
    pub incarnation: Cell<Incarnation>,
    network: Arc<dyn Network>,
    quorum: RefCell<Option<Rc<Quorum>>>,
}

impl LocalNode {
    pub fn new(state: Arc<NodeState>, network: Arc<dyn Network>) -> LocalNode {
        LocalNode { state, incarnation: Cell::default(), network, quorum: RefCell::default() }
    }

    pub fn dialer(&self) -> Dialer {
        let (node, lineage) = (self.state.config.node, self.state.lineage());
        Dialer { network: self.network.clone(), node, lineage }
    }

    /// `None` until one is opened. A node with stale files replaces it before it registers.
    pub fn quorum(&self) -> Option<Rc<Quorum>> {
        self.quorum.borrow().clone()
    }

    pub async fn open_quorum(&self, file: &MemberFile) -> Result<Rc<Quorum>> {
        let (listed, session) = (self.state.config.peers.clone(), self.state.config.timing.session);
        let quorum = Quorum::open(&file.storage, file.get().age(), self.dialer(), listed, session);
        let quorum = Rc::new(quorum.await?);
        self.quorum.replace(Some(quorum.clone()));
        Ok(quorum)
    }
}
