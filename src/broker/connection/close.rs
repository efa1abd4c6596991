//! Why the broker closes a connection. Each message follows "closed the connection from PEER:".

use crate::wire::protocol::ProtocolError;

#[derive(Debug, thiserror::Error)]
pub enum CloseReason {
    /// The client has left, or has been idle for too long. Neither is worth a line in the log.
    #[error("it ended")]
    Ended,
    #[error(transparent)]
    Protocol(#[from] ProtocolError),
    #[error("it stopped in the middle of a request for longer than connections.max.idle.ms")]
    Incomplete,
    #[error("it has read nothing of a response for longer than connections.max.idle.ms")]
    Idle,
    #[error(
        "its request comes slowly, and the memory for half-sent requests is used up; look for \
         stalled clients, or raise --memory"
    )]
    TooSlow,
    #[error("the memory for requests that wait is used up; send smaller ones, or raise --memory")]
    RequestMemoryFull,
    #[error(
        "it does not read its responses, and their memory is used up; look for stalled clients, \
         or raise --memory"
    )]
    NotReading,
    #[error("a batch sent with acks=0 was refused: {0}")]
    Unacknowledged(String),
    #[error("{0}")]
    Security(String),
}

impl From<std::io::Error> for CloseReason {
    fn from(error: std::io::Error) -> CloseReason {
        crate::wire::security::explain(&error).map_or(CloseReason::Ended, CloseReason::Security)
    }
}
