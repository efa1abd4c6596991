//! Several nodes: forming a cluster, losing nodes, and getting them back.

mod failover;
mod forming;
mod healing;
mod operating;
mod outages;
mod tables;
mod transactions;
