//! Why one item of an administrative request was refused: Kafka's code, and a message for people.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;

use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;

use super::codes::code;
use crate::base::types::Error;
use crate::broker::state::Core;

/// A message quotes the request, and must fit a string of any version.
const MAX_MESSAGE_CHARS: usize = 1000;

#[derive(Clone, Debug)]
pub struct Rejection {
    pub error: ResponseError,
    pub message: String,
}

impl Rejection {
    pub fn new(error: ResponseError, message: impl AsRef<str>) -> Rejection {
        Rejection { error, message: message.as_ref().chars().take(MAX_MESSAGE_CHARS).collect() }
    }

    /// For a code that says all there is to say.
    pub fn bare(error: ResponseError) -> Rejection {
        Rejection::new(error, error.to_string())
    }

    pub fn of(core: &Core, error: &Error) -> Rejection {
        Rejection::new(code(core, error), error.to_string())
    }

    pub fn invalid_request(message: impl AsRef<str>) -> Rejection {
        Rejection::new(ResponseError::InvalidRequest, message)
    }

    pub fn repeated(name: &str) -> Rejection {
        Rejection::invalid_request(format!("the request names {name:?} twice; name it once"))
    }

    pub fn unknown_topic(name: &str) -> Rejection {
        let message = format!("topic {name:?} does not exist; check its name");
        Rejection::new(ResponseError::UnknownTopicOrPartition, message)
    }

    /// `action` completes "it cannot be ...".
    pub fn internal_topic(name: &str, action: &str) -> Rejection {
        let message =
            format!("{name} holds the broker's own state, so it cannot be {action}; leave it out");
        Rejection::new(ResponseError::InvalidTopicException, message)
    }
}

impl From<ResponseError> for Rejection {
    /// For what [`crate::broker::state::Caller::check`] refuses.
    fn from(error: ResponseError) -> Rejection {
        Rejection::new(error, "no ACL allows this; ask the cluster's operator for one")
    }
}

/// The error code and the error message of a response.
pub fn fields<T>(outcome: &Result<T, Rejection>) -> (i16, Option<StrBytes>) {
    match outcome {
        Ok(_) => (0, None),
        Err(rejection) => (rejection.error.code(), Some(rejection.message.clone().into())),
    }
}

/// Sets a response's error code and error message from an outcome.
macro_rules! with_outcome {
    ($response:expr, $outcome:expr) => {{
        let (error, message) = $crate::broker::kafka::rejection::fields(&$outcome);
        $response.with_error_code(error).with_error_message(message)
    }};
}
pub(super) use with_outcome;

/// Gives each item that passed its `checks` the next of the `outcomes`, and the others their error.
pub fn merge<T, U, E>(checks: Vec<Result<T, E>>, outcomes: Vec<Result<U, E>>) -> Vec<Result<U, E>> {
    let mut outcomes = outcomes.into_iter();
    checks.into_iter().map(|it| it.and_then(|_| outcomes.next().expect("each has one"))).collect()
}

/// The first item with each key. If repeats were answered, a short request could ask for a response
/// of any size.
pub fn once<T, K: Eq + Hash>(
    items: impl IntoIterator<Item = T>,
    key: impl Fn(&T) -> K,
) -> impl Iterator<Item = T> {
    let mut seen = HashSet::new();
    items.into_iter().filter(move |item| seen.insert(key(item)))
}

/// The first item with each key, and whether others had that key too.
pub fn distinct<T, K: Eq + Hash>(items: Vec<T>, key: impl Fn(&T) -> K) -> Vec<(T, bool)> {
    let (mut places, mut firsts) = (HashMap::new(), Vec::<(T, bool)>::new());
    for item in items {
        let place = *places.entry(key(&item)).or_insert(firsts.len());
        match firsts.get_mut(place) {
            Some((_, repeated)) => *repeated = true,
            None => firsts.push((item, false)),
        }
    }
    firsts
}
