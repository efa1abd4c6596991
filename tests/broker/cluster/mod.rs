//! Several nodes: forming a cluster, losing nodes, and getting them back.

mod drives;
mod failover;
mod forcing;
mod forming;
mod healing;
mod hung_nodes;
mod operating;
mod outages;
mod rebalancing;
mod recovering;
mod selecting;
mod stale;
mod tables;
mod transactions;
