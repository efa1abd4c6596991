//! Which function answers each path, and how its outcome becomes a response.

use std::sync::Arc;

use anyhow::{Result, ensure};
use axum::Router;
use axum::extract::rejection::BytesRejection;
use axum::extract::{DefaultBodyLimit, RawQuery};
use axum::http::StatusCode;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::{Html, IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use bytes::Bytes;

use super::pages::*;
use super::params::Params;
use super::state::Console;
use super::views::frame::{self, Section, View};

const MAX_FORM_BYTES: usize = 16 << 20;

type Page = fn(&Console, &Params) -> Result<View>;
/// Returns the link to go on to.
type Action = fn(&Console, &Params) -> Result<String>;

const PAGES: &[(&str, Section, Page)] = &[
    ("", Section::Overview, overview::show),
    ("cores", Section::Cores, cores::show),
    ("cores/rebalance", Section::Cores, cores::preview_rebalance),
    ("topics", Section::Topics, topics::list),
    ("topics/new", Section::Topics, topic_changes::new),
    ("topic", Section::Topics, topics::show),
    ("topic/configure", Section::Topics, topic_changes::preview),
    ("topic/delete", Section::Topics, topic_changes::confirm_deletion),
    ("messages", Section::Messages, messages::list),
    ("message", Section::Messages, message::show),
    ("messages/produce", Section::Messages, produce::form),
    ("groups", Section::Groups, groups::list),
    ("group", Section::Groups, groups::show),
    ("group/reset", Section::Groups, reset::preview),
    ("tables", Section::Tables, tables::show),
    ("access", Section::Access, access::show),
];

const ACTIONS: &[(&str, Section, Action)] = &[
    ("cores/place", Section::Cores, cores::place),
    ("cores/rebalance", Section::Cores, cores::rebalance),
    ("topics/new", Section::Topics, topic_changes::create),
    ("topic/configure", Section::Topics, topic_changes::configure),
    ("topic/delete", Section::Topics, topic_changes::delete),
    ("messages/produce", Section::Messages, produce::send),
    ("group/reset", Section::Groups, reset::apply),
];

const ASSETS: [(&str, &str, &str); 3] = [
    ("console.css", "text/css; charset=utf-8", include_str!("assets/console.css")),
    ("console.js", "text/javascript; charset=utf-8", include_str!("assets/console.js")),
    ("icon.svg", "image/svg+xml", include_str!("assets/icon.svg")),
];

/// The client blocks, so each request has a thread.
async fn answer(
    console: Arc<Console>,
    (section, params): (Section, Params),
    respond: impl FnOnce(&Console, &Params) -> Result<Response> + Send + 'static,
) -> Response {
    let respond = move || {
        respond(&console, &params).unwrap_or_else(|error| {
            let (status, view) = frame::failure(&error);
            (status, Html(frame::render(&console, section, &params, view))).into_response()
        })
    };
    let failed =
        (StatusCode::INTERNAL_SERVER_ERROR, "The page has failed. Please report this as a bug.");
    tokio::task::spawn_blocking(respond).await.unwrap_or_else(|_| failed.into_response())
}

fn query(path: &'static str, RawQuery(query): RawQuery) -> Params {
    Params::parse(path, query.unwrap_or_default().as_bytes())
}

pub fn router(console: Arc<Console>) -> Router {
    let (mut router, base) = (Router::new(), console.base.clone());
    for &(path, section, page) in PAGES {
        let show = move |console: &Console, params: &Params| {
            Ok(Html(frame::render(console, section, params, page(console, params)?))
                .into_response())
        };
        let console = console.clone();
        let handle = move |raw| answer(console, (section, query(path, raw)), show);
        router = router.route(&format!("{base}{path}"), get(handle));
    }
    for &(path, section, action) in ACTIONS {
        let run = move |console: &Console, params: &Params| {
            let next = action(console, params).inspect(|_| console.inventory.refresh())?;
            Ok(Redirect::to(&format!("{}{next}", console.base)).into_response())
        };
        let console = console.clone();
        let handle = move |form: Result<Bytes, BytesRejection>| {
            let params = Params::parse(path, form.as_deref().unwrap_or_default());
            answer(console, (section, params), move |console, params| {
                ensure!(
                    form.is_ok(),
                    "the form is cut short or over 16 MiB; send less, or use the commands"
                );
                run(console, params)
            })
        };
        router = router.route(&format!("{base}{path}"), post(handle));
    }
    for (path, kind, text) in ASSETS {
        router = router.route(&format!("{base}{path}"), get(([(CONTENT_TYPE, kind)], text)));
    }
    let download = |console: &Console, params: &Params| {
        let headers =
            [(CONTENT_TYPE, "application/octet-stream"), (CONTENT_DISPOSITION, "attachment")];
        Ok((headers, message::value(console, params)?).into_response())
    };
    let handle =
        move |raw| answer(console, (Section::Messages, query("message/value", raw)), download);
    router
        .route(&format!("{base}message/value"), get(handle))
        .fallback(Redirect::to(&base))
        .layer(DefaultBodyLimit::max(MAX_FORM_BYTES))
}
