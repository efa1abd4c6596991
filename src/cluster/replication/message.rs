//! What leaders and followers send each other. One frame has the messages of many partitions.
//!
//! A leader's frame is the length of its headers, the headers, and then each message's batches.

use bytes::{Buf, BufMut, Bytes};
use uuid::Uuid;

use crate::base::types::{LeaderEpoch, Offset, PartitionId, Timestamp, TopicId};
use crate::storage::log::{Epochs, Horizon, LeaderLog, LeaderMarks};

/// Identifies the messages about one partition from a probe on. Answers from other sessions are
/// ignored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Session(pub u64);

pub struct Message {
    pub partition: PartitionId,
    pub session: Session,
    pub epoch: LeaderEpoch,
    pub body: Body,
}

pub enum Body {
    /// What the leader's log is, so that the follower can truncate its own to match.
    Probe(LeaderLog),
    /// With `skip_to`, the leader no longer has what comes before that offset.
    Records { marks: LeaderMarks, skip_to: Option<Offset>, batches: Vec<Bytes> },
}

impl Body {
    pub fn record_bytes(&self) -> usize {
        let Body::Records { batches, .. } = self else { return 0 };
        batches.iter().map(Bytes::len).sum()
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Answer {
    /// To a probe: the follower's log, which is now a part of the leader's.
    Aligned {
        start: Offset,
        end: Offset,
    },
    Stored(Offset),
    Trimmed(Offset),
    /// To a leadership check: the follower knows of no later leader.
    Confirmed(u64),
    /// The follower does not know this epoch, or the records did not follow its own.
    Retry,
    /// The follower cannot store records now.
    Failed,
    /// The follower knows of a later epoch.
    Deposed,
    /// The follower has committed records that the leader lacks.
    Ahead,
}

pub struct Reply {
    pub partition: PartitionId,
    pub session: Session,
    pub answer: Answer,
}

/// A leader's frame that is being filled.
pub struct Frame {
    headers: Vec<u8>,
    pieces: Vec<Bytes>,
    pub len: usize,
}

fn put_address(out: &mut Vec<u8>, partition: PartitionId, session: Session) {
    out.put_slice(partition.topic.0.as_bytes());
    out.put_u32(partition.index);
    out.put_u64(session.0);
}

fn address(from: &mut Bytes) -> Option<(PartitionId, Session)> {
    let topic = TopicId(Uuid::from_u128(from.try_get_u128().ok()?));
    let partition = PartitionId { topic, index: from.try_get_u32().ok()? };
    Some((partition, Session(from.try_get_u64().ok()?)))
}

fn offset(from: &mut Bytes) -> Option<Offset> {
    from.try_get_i64().ok().map(Offset)
}

fn epoch(from: &mut Bytes) -> Option<LeaderEpoch> {
    from.try_get_i32().ok().map(LeaderEpoch)
}

/// Takes as many bytes from `from` as `lengths` says next.
fn part(lengths: &mut Bytes, from: &mut Bytes) -> Option<Bytes> {
    let len = lengths.try_get_u32().ok()? as usize;
    (len <= from.len()).then(|| from.split_to(len))
}

impl Frame {
    pub fn new() -> Frame {
        Frame { headers: vec![0; 4], pieces: vec![Bytes::new()], len: 0 }
    }

    pub fn put(&mut self, Message { partition, session, epoch, body }: Message) {
        let out = &mut self.headers;
        let before = out.len();
        put_address(out, partition, session);
        out.put_i32(epoch.0);
        match body {
            Body::Probe(LeaderLog { bounds, local_start, epochs, forced, swept }) => {
                if local_start != bounds.start {
                    out.put_u8(3);
                    [swept, local_start].iter().for_each(|offset| out.put_i64(offset.0));
                } else if swept == Offset(0) {
                    out.put_u8(0);
                } else {
                    out.put_u8(2);
                    out.put_i64(swept.0);
                }
                [bounds.start, bounds.end].iter().for_each(|offset| out.put_i64(offset.0));
                out.put_i32(forced.0);
                out.put_u32(epochs.0.len() as u32);
                for (epoch, start) in epochs.0 {
                    out.put_i32(epoch.0);
                    out.put_i64(start.0);
                }
            }
            Body::Records { marks, skip_to, batches } => {
                out.put_u8(1);
                let offsets = [marks.start, marks.committed, marks.settled, marks.horizon.offset];
                offsets.iter().for_each(|offset| out.put_i64(offset.0));
                out.put_i64(marks.horizon.time.0);
                out.put_u64(marks.leadership_check);
                out.put_i64(skip_to.map_or(-1, |offset| offset.0));
                let len: usize = batches.iter().map(Bytes::len).sum();
                out.put_u32(len as u32);
                self.len += len;
                self.pieces.extend(batches);
            }
        }
        self.len += out.len() - before;
    }

    pub fn into_pieces(mut self) -> Vec<Bytes> {
        let len = self.headers.len() as u32 - 4;
        self.headers[..4].copy_from_slice(&len.to_be_bytes());
        self.pieces[0] = self.headers.into();
        self.pieces
    }

    /// Each message has its batches in one piece.
    pub fn decode(mut frame: Bytes) -> Option<Vec<Message>> {
        let headers = &mut part(&mut frame.split_to(frame.len().min(4)), &mut frame)?;
        let mut messages = Vec::new();
        while !headers.is_empty() {
            let ((partition, session), leader_epoch) = (address(headers)?, epoch(headers)?);
            let body = match headers.try_get_u8().ok()? {
                tag @ (0 | 2 | 3) => {
                    let swept = if tag >= 2 { offset(headers)? } else { Offset(0) };
                    let local_start = if tag == 3 { Some(offset(headers)?) } else { None };
                    let (bounds, forced) = (offset(headers)?..offset(headers)?, epoch(headers)?);
                    let epochs = (0..headers.try_get_u32().ok()?)
                        .map(|_| Some((epoch(headers)?, offset(headers)?)));
                    let epochs = Epochs(epochs.collect::<Option<_>>()?);
                    let local_start = local_start.unwrap_or(bounds.start);
                    Body::Probe(LeaderLog { bounds, local_start, epochs, forced, swept })
                }
                1 => Body::Records {
                    marks: LeaderMarks {
                        start: offset(headers)?,
                        committed: offset(headers)?,
                        settled: offset(headers)?,
                        horizon: Horizon {
                            offset: offset(headers)?,
                            time: Timestamp(headers.try_get_i64().ok()?),
                        },
                        leadership_check: headers.try_get_u64().ok()?,
                    },
                    skip_to: Some(offset(headers)?).filter(|offset| offset.0 >= 0),
                    batches: vec![part(headers, &mut frame)?],
                },
                _ => return None,
            };
            messages.push(Message { partition, session, epoch: leader_epoch, body });
        }
        Some(messages)
    }
}

impl Reply {
    pub fn encode(&self, out: &mut Vec<u8>) {
        put_address(out, self.partition, self.session);
        let (tag, offsets): (u8, &[Offset]) = match self.answer {
            Answer::Aligned { start, end } => (0, &[start, end]),
            Answer::Stored(end) => (1, &[end]),
            Answer::Trimmed(start) => (2, &[start]),
            Answer::Retry => (3, &[]),
            Answer::Failed => (4, &[]),
            Answer::Deposed => (5, &[]),
            Answer::Ahead => (6, &[]),
            Answer::Confirmed(check) => (7, &[Offset(check as i64)]),
        };
        out.put_u8(tag);
        offsets.iter().for_each(|offset| out.put_i64(offset.0));
    }

    /// Takes the next reply from a frame.
    pub fn decode(from: &mut Bytes) -> Option<Reply> {
        let (partition, session) = address(from)?;
        let answer = match from.try_get_u8().ok()? {
            0 => Answer::Aligned { start: offset(from)?, end: offset(from)? },
            1 => Answer::Stored(offset(from)?),
            2 => Answer::Trimmed(offset(from)?),
            3 => Answer::Retry,
            4 => Answer::Failed,
            5 => Answer::Deposed,
            6 => Answer::Ahead,
            7 => Answer::Confirmed(from.try_get_u64().ok()?),
            _ => return None,
        };
        Some(Reply { partition, session, answer })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::types::pinned::hex;

    const PARTITION: PartitionId = PartitionId { topic: TopicId(Uuid::from_u128(1)), index: 2 };
    const ADDRESS: &str = "00000000000000000000000000000001 00000002 0000000000000003";

    /// Checks the frame of one message, and that it is decoded to the same.
    fn check(body: Body, length: &str, rest: &str) {
        let encode = |message| {
            let mut frame = Frame::new();
            frame.put(message);
            frame.into_pieces().concat()
        };
        let (partition, session, epoch) = (PARTITION, Session(3), LeaderEpoch(4));
        let bytes = encode(Message { partition, session, epoch, body });
        assert_eq!(hex(&bytes), format!("{length} {ADDRESS} 00000004 {rest}").replace(' ', ""));
        assert_eq!(encode(Frame::decode(bytes.clone().into()).unwrap().remove(0)), bytes);
    }

    #[test]
    fn a_leaders_messages_keep_their_bytes() {
        let epochs = Epochs(vec![(LeaderEpoch(8), Offset(9))]);
        let (bounds, forced) = (Offset(5)..Offset(6), LeaderEpoch(7));
        let log = LeaderLog { local_start: bounds.start, bounds, epochs, forced, swept: Offset(0) };
        let rest = "0000000000000005 0000000000000006 00000007 00000001 00000008 0000000000000009";
        check(Body::Probe(log.clone()), "00000045", &format!("00 {rest}"));
        let swept = Body::Probe(LeaderLog { swept: Offset(4), ..log });
        check(swept, "0000004d", &format!("02 0000000000000004 {rest}"));
        let marks = LeaderMarks {
            start: Offset(5),
            committed: Offset(6),
            settled: Offset(7),
            horizon: Horizon { offset: Offset(8), time: Timestamp(9) },
            leadership_check: 10,
        };
        check(
            Body::Records { marks, skip_to: None, batches: vec!["a".into(), "b".into()] },
            "0000005d",
            "01 0000000000000005 0000000000000006 0000000000000007 0000000000000008 \
             0000000000000009 000000000000000a ffffffffffffffff 00000002 6162",
        );
    }

    #[test]
    fn a_followers_replies_keep_their_bytes() {
        let (start, end) = (Offset(5), Offset(6));
        for (answer, expected) in [
            (Answer::Aligned { start, end }, "00 0000000000000005 0000000000000006"),
            (Answer::Stored(end), "01 0000000000000006"),
            (Answer::Trimmed(start), "02 0000000000000005"),
            (Answer::Retry, "03"),
            (Answer::Failed, "04"),
            (Answer::Deposed, "05"),
            (Answer::Ahead, "06"),
            (Answer::Confirmed(7), "07 0000000000000007"),
        ] {
            let mut bytes = Vec::new();
            Reply { partition: PARTITION, session: Session(3), answer }.encode(&mut bytes);
            assert_eq!(hex(&bytes), format!("{ADDRESS} {expected}").replace(' ', ""));
            assert_eq!(Reply::decode(&mut bytes.into()).unwrap().answer, answer);
        }
    }
}
