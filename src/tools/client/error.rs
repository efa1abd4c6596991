//! What can go wrong for a client, and whether and when to try again.

use std::fmt::Display;
use std::io;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;

use crate::base::record::BatchError;
use crate::base::types::units::format_duration;
use crate::base::types::{Offset, printable};
use crate::settings::HostPort;

const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

pub type Result<T, E = ClientError> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error("cannot connect to {address}: {cause}; start a broker there, or change --bootstrap")]
    NoBootstrap { address: HostPort, cause: io::Error },

    #[error(
        "cannot connect to {address}, which broker {node} advertises: {cause}; check that it is \
         running, and that its advertised address can be reached from here"
    )]
    Unreachable { node: i32, address: HostPort, cause: io::Error },

    #[error("lost the connection to {address}: {cause}; check {hint}")]
    Disconnected { address: HostPort, cause: io::Error, hint: &'static str },

    #[error(
        "{address} did not answer within {}; check the broker, or raise --timeout",
        format_duration(*timeout)
    )]
    Silent { address: HostPort, timeout: Duration },

    #[error(
        "{address} does not answer as a Kafka broker does ({detail}); check that the port is a \
         Kafka listener"
    )]
    NotKafka { address: HostPort, detail: String },

    #[error(
        "the broker at {address} is not corelog, or is too old for this command; give --bootstrap \
         a corelog broker"
    )]
    NotCorelog { address: HostPort },

    #[error("cannot use {address}: {problem}")]
    Insecure { address: HostPort, problem: String },

    /// corelog's own words, which name the cause and the remedy.
    #[error("{0}")]
    Declined(String),

    #[error("the broker at {address} cannot take this {api} request; upgrade the broker")]
    Unsupported { address: HostPort, api: String },

    #[error(
        "there is no topic {0:?}; see `corelog topic list`, or make it with `corelog topic create`"
    )]
    UnknownTopic(String),

    #[error("topic {topic:?} has no partition {partition}; choose one from 0 to {}", count - 1)]
    UnknownPartition { topic: String, partition: i32, count: i64 },

    #[error("there is no group {0:?}; see `corelog group list`")]
    UnknownGroup(String),

    #[error(
        "group {0:?} is active; stop its members first, which `corelog group describe` lists (one \
         that was killed counts until its session times out)"
    )]
    ActiveGroup(String),

    #[error("cannot {action}: {refusal}")]
    Refused { action: String, refusal: Rejection },

    /// The broker will not take the one record that was sent with this label.
    #[error("the broker refused the record: {refusal}")]
    BadRecord { label: u64, refusal: Rejection },

    #[error(
        "partition {partition} has an unreadable batch at offset {offset}: {cause}; read on from a \
         later offset"
    )]
    BadBatch { partition: i32, offset: Offset, cause: BatchError },

    #[error(
        "partition {partition} of {topic:?} is damaged at offset {offset}; the broker's log names \
         the file and the last damaged offset, and --partition with --from reads on after that"
    )]
    Damaged { topic: String, partition: i32, offset: Offset },

    #[error("{last} (gave up after {})", format_duration(*timeout))]
    GaveUp { last: Box<ClientError>, timeout: Duration },
}

impl ClientError {
    pub fn is_retriable(&self) -> bool {
        match self {
            ClientError::NoBootstrap { .. }
            | ClientError::Unreachable { .. }
            | ClientError::Disconnected { .. }
            | ClientError::Silent { .. } => true,
            ClientError::Refused { refusal, .. } => {
                refusal.code.is_retriable() && refusal.code != ResponseError::CorruptMessage
            }
            _ => false,
        }
    }

    /// Kafka's error code, if a broker sent one.
    pub fn code(&self) -> Option<ResponseError> {
        match self {
            ClientError::Refused { refusal, .. } | ClientError::BadRecord { refusal, .. } => {
                Some(refusal.code)
            }
            _ => None,
        }
    }
}

/// Fails unless `code` is Kafka's code for success. `action` completes the sentence "cannot ...".
pub fn check(code: i16, message: &Option<StrBytes>, action: impl Display) -> Result<()> {
    Rejection::check(code, message.as_ref()).map_err(|refusal| refusal.of(action.to_string()))
}

/// An error code from a broker, with the broker's own words if it sent any.
#[derive(Debug)]
pub struct Rejection {
    pub code: ResponseError,
    message: Option<String>,
}

impl Rejection {
    /// Fails unless `code` is Kafka's code for success.
    pub fn check(code: i16, message: Option<&StrBytes>) -> Result<(), Rejection> {
        // It may quote a group id or a value, which can hold anything.
        let message = message.map(|text| printable(text.trim_end_matches('.')));
        match ResponseError::try_from_code(code) {
            Some(code) => Err(Rejection { code, message: message.filter(|text| !text.is_empty()) }),
            None => Ok(()),
        }
    }

    /// Names what was refused, in words that follow "cannot".
    pub fn of(self, action: impl Into<String>) -> ClientError {
        ClientError::Refused { action: action.into(), refusal: self }
    }

    fn remedy(&self) -> &'static str {
        use ResponseError::*;
        match self.code {
            MessageTooLarge | RecordListTooLarge => {
                "make it smaller, or raise the topic's max.message.bytes"
            }
            InvalidTopicException => "use up to 249 letters, digits, '.', '_' and '-' in the name",
            TopicAlreadyExists => "choose another name, or pass --if-not-exists",
            InvalidPartitions => "change --partitions",
            InvalidReplicationFactor => "ask for no more replicas than there are brokers",
            InvalidConfig => "correct the setting",
            InvalidRecord => "correct the record",
            InvalidTimestamp => "correct the record's timestamp, or this machine's clock",
            OffsetOutOfRange => "see `corelog topic describe` for the offsets that exist",
            CorruptMessage => "the data is damaged, and the broker's log says where",
            InvalidGroupId => "choose another group id",
            InconsistentGroupProtocol => {
                "choose another group, or have its members offer the range, roundrobin or \
                 cooperative-sticky assignor"
            }
            GroupMaxSizeReached => "stop another member, or raise the broker's group.max.size",
            InvalidSessionTimeout => "change --session-timeout",
            SaslAuthenticationFailed => "check the user and the password",
            TopicAuthorizationFailed | GroupAuthorizationFailed | ClusterAuthorizationFailed => {
                "ask the cluster's operator for access"
            }
            _ => "see the broker's log",
        }
    }
}

impl From<ResponseError> for Rejection {
    fn from(code: ResponseError) -> Rejection {
        Rejection { code, message: None }
    }
}

impl Display for Rejection {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        use ResponseError::{MessageTooLarge, TopicAlreadyExists};
        let (code, ours) = (self.code, self.remedy());
        let Some(message) = &self.message else { return write!(f, "{code}; {ours}") };
        // corelog's messages end with a remedy, which is the better one unless it takes knowing
        // this client: its flags, and that it has already tried smaller batches.
        let (cause, theirs) = message.split_once("; ").unwrap_or((message, ours));
        let remedy =
            if matches!(code, MessageTooLarge | TopicAlreadyExists) { ours } else { theirs };
        write!(f, "{cause} ({code}); {remedy}")
    }
}

/// Growing pauses between attempts, up to a deadline.
pub struct Backoff {
    started: Instant,
    timeout: Duration,
    pause: Duration,
}

impl Backoff {
    pub fn new(timeout: Duration) -> Backoff {
        Backoff { started: Instant::now(), timeout, pause: FIRST_PAUSE }
    }

    /// Pauses before the next attempt, or fails if there should be none.
    pub fn after(&mut self, error: ClientError) -> Result<()> {
        if !error.is_retriable() {
            return Err(error);
        }
        let Some(left) = self.timeout.checked_sub(self.started.elapsed()) else {
            return Err(ClientError::GaveUp { last: Box::new(error), timeout: self.timeout });
        };
        tracing::debug!("trying again: {error}");
        std::thread::sleep(self.pause.min(left));
        self.pause = (self.pause * 2).min(LONGEST_PAUSE);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_has_one_remedy() {
        let shown = |message: &'static str| {
            let code = ResponseError::InvalidConfig.code();
            Rejection::check(code, Some(&message.into())).unwrap_err().to_string()
        };
        assert_eq!(shown(""), "InvalidConfig; correct the setting");
        assert_eq!(shown("Too low."), "Too low (InvalidConfig); correct the setting");
        assert_eq!(shown("too low; give 2"), "too low (InvalidConfig); give 2");
    }
}
