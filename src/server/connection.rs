//! One client's connection.
//!
//! Produce requests are pipelined: each starts as it arrives, and its reply keeps its place in
//! line. Any other request waits until the earlier replies are sent, so it sees their effects, as
//! in Kafka, and a client that does not read holds one fetch at most.

use std::rc::Rc;

use futures_lite::future;

use super::api::{self, Sessions};
use super::broker::Core;
use super::frames::Frames;
use super::listen::Accepted;
use super::replies::Replies;
use crate::io::net::Stream;
use crate::protocol::{Api, ProtocolError, Request};
use crate::settings::HostPort;

/// Why a connection ends.
#[derive(Debug, thiserror::Error)]
pub enum Hangup {
    /// The client has left, or has been idle for too long. Neither is worth a line in the log.
    #[error("it ended")]
    Ended,
    #[error(transparent)]
    Protocol(#[from] ProtocolError),
    #[error("it stopped in the middle of a request")]
    HalfSent,
    #[error("it does not read its responses")]
    NotReading,
    #[error("a batch sent with acks=0 was refused: {0}")]
    Unacknowledged(String),
}

impl From<std::io::Error> for Hangup {
    fn from(_: std::io::Error) -> Hangup {
        Hangup::Ended
    }
}

pub struct Connection {
    pub core: Rc<Core>,
    pub stream: Stream,
    pub advertised: HostPort,
}

pub async fn serve(core: Rc<Core>, accepted: Accepted) {
    let Accepted { socket, peer, advertised, _seat } = accepted;
    let Ok(stream) = Stream::new(socket) else { return };
    let connection = Connection { core, stream, advertised };
    let replies = Replies::default();
    let reading = async {
        let Err(hangup) = read(&connection, &replies).await;
        replies.finish();
        hangup
    };
    let (read, sent) = future::zip(reading, replies.send_all(&connection)).await;
    if let Some(hangup) = sent.err().into_iter().chain([read]).find(|h| !matches!(h, Hangup::Ended))
    {
        connection.core.warn(format_args!("closed the connection from {peer}: {hangup}"));
    }
}

async fn read(
    connection: &Connection,
    replies: &Replies,
) -> Result<std::convert::Infallible, Hangup> {
    let (mut frames, mut sessions) = (Frames::default(), Sessions::default());
    loop {
        replies.room().await;
        let (frame, admitted) = frames.next(connection).await?;
        let len = frame.len();
        let request = Request::parse(frame)?;
        if request.header.api == Api::Produce {
            let admitted = match admitted {
                Some(admitted) => admitted,
                None => connection.core.node().admit(connection.core.shard.id, len).await,
            };
            replies.push(api::produce(&connection.core, request, admitted).await?);
        } else {
            drop(admitted);
            replies.all_sent().await?;
            replies.push(api::answer(connection, &mut sessions, request).await?.into());
        }
    }
}
