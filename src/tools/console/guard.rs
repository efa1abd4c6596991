//! What keeps other users of the machine, and other web pages, out of the console.
//!
//! Every path starts with a secret. A cookie would not do: browsers send it to every port of the
//! host, and so to another user's server. `Host` must be no name that a stranger could point here.

use std::net::IpAddr;
use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::header::{self, HeaderName, HeaderValue};
use axum::http::uri::Authority;
use axum::http::{Method, StatusCode};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use subtle::ConstantTimeEq;

use crate::wire::security::scram::random_bytes;

const HEADERS: [(&str, &str); 6] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src \
         'self'; form-action 'self'; base-uri 'self'; frame-ancestors 'none'",
    ),
    ("referrer-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cache-control", "no-store"),
];

pub struct Guard {
    secret: String,
    host: String,
    is_read_only: bool,
}

impl Guard {
    pub fn new(host: &str, is_read_only: bool) -> Guard {
        Guard { secret: URL_SAFE_NO_PAD.encode(random_bytes()), host: host.into(), is_read_only }
    }

    /// What every path starts with.
    pub fn base(&self) -> String {
        format!("/{}/", self.secret)
    }

    /// The port may be any, since a tunnel can change it.
    fn is_own(&self, authority: &str) -> bool {
        authority.parse::<Authority>().is_ok_and(|it| {
            it.host().trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
                || ["localhost", &self.host].iter().any(|own| own.eq_ignore_ascii_case(it.host()))
        })
    }

    fn check(&self, request: &Request) -> Result<(), &'static str> {
        let value = |name| request.headers().get(name).map(|it| it.to_str().unwrap_or_default());
        let (host, method) = (value(header::HOST).unwrap_or_default(), request.method());
        let secret = request.uri().path().split('/').nth(1).unwrap_or_default();
        if !self.is_own(host) || !bool::from(secret.as_bytes().ct_eq(self.secret.as_bytes())) {
            Err("Open the address that `corelog console` printed. It changes with each start.")
        } else if value(header::ORIGIN).is_some_and(|it| it.strip_prefix("http://") != Some(host)) {
            Err("The console takes no requests from other web pages.")
        } else if self.is_read_only && ![Method::GET, Method::HEAD].contains(method) {
            Err("This console changes nothing. Start it without --read-only.")
        } else {
            Ok(())
        }
    }
}

pub fn protect(router: Router, guard: Arc<Guard>) -> Router {
    router.layer(from_fn_with_state(guard, admit))
}

async fn admit(State(guard): State<Arc<Guard>>, request: Request, next: Next) -> Response {
    let mut response = match guard.check(&request) {
        Ok(()) => next.run(request).await,
        Err(remedy) => (StatusCode::FORBIDDEN, remedy).into_response(),
    };
    let headers =
        HEADERS.map(|(name, it)| (HeaderName::from_static(name), HeaderValue::from_static(it)));
    response.headers_mut().extend(headers);
    response
}
