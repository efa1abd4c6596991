//! The login of the metrics port: HTTP's Basic scheme, with the broker's own users and ACLs.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;

use crate::base::access::{Operation, Resource};
use crate::broker::connection::login::check_password;
use crate::broker::state::{Broker, Via};

pub enum Refusal {
    NoLogin,
    Denied(String),
}

fn credentials(headers: &HeaderMap) -> Option<(String, Vec<u8>)> {
    let (scheme, encoded) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    let text = String::from_utf8(STANDARD.decode(encoded.trim()).ok()?).ok()?;
    let (user, password) = text.split_once(':').filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
    Some((user.into(), password.into()))
}

pub async fn check(
    broker: &Arc<Broker>,
    peer: SocketAddr,
    headers: &HeaderMap,
) -> Result<(), Refusal> {
    if !broker.settings.security.metrics.has_login {
        return Ok(());
    }
    let (user, password) = credentials(headers).ok_or(Refusal::NoLogin)?;
    if !check_password(broker, peer, user.clone(), password).await {
        return Err(Refusal::NoLogin);
    }
    let who = broker.caller(&user, peer);
    who.follow(&broker.node.routes.load().access);
    who.begin_request(Via::Metrics, || "");
    who.demand(Operation::Describe, Resource::Cluster).map_err(Refusal::Denied)
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        match self {
            Refusal::NoLogin => {
                let challenge = [(WWW_AUTHENTICATE, r#"Basic realm="corelog", charset="UTF-8""#)];
                let remedy = "give the name and the password of one of the broker's users\n";
                (StatusCode::UNAUTHORIZED, challenge, remedy).into_response()
            }
            Refusal::Denied(denial) => (StatusCode::FORBIDDEN, denial + "\n").into_response(),
        }
    }
}
