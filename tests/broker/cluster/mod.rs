//! Several nodes: forming a cluster, losing nodes, and getting them back.

mod damage;
mod describing;
mod drives;
mod failover;
mod forcing;
mod forming;
mod hung_nodes;
mod operating;
mod outages;
mod rebalancing;
mod recovering;
mod set_aside;
mod stale;
mod tables;
mod tier;
mod transactions;
