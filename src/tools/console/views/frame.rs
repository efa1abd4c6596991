//! What surrounds every page, and the page for a failure.
//!
//! The script replaces each element that has `data-live` and an id with its newer self.

use axum::http::StatusCode;
use kafka_protocol::ResponseError::{
    ClusterAuthorizationFailed, GroupAuthorizationFailed, TopicAlreadyExists,
    TopicAuthorizationFailed,
};
use maud::{DOCTYPE, Markup, html};

use super::parts::sentence;
use crate::tools::client::ClientError;
use crate::tools::console::params::{Params, link};
use crate::tools::console::state::Console;

#[derive(Clone, Copy, PartialEq)]
pub enum Section {
    Overview,
    Cores,
    Topics,
    Messages,
    Groups,
    Tables,
    Access,
}

const NAVIGATION: [(Section, &str, &str); 7] = [
    (Section::Overview, "", "Overview"),
    (Section::Cores, "cores", "Cores"),
    (Section::Topics, "topics", "Topics"),
    (Section::Messages, "messages", "Messages"),
    (Section::Groups, "groups", "Groups and queues"),
    (Section::Tables, "tables", "Tables"),
    (Section::Access, "access", "Access"),
];

pub struct View {
    title: String,
    /// Links beside the title.
    actions: Markup,
    body: Markup,
}

impl View {
    pub fn new(title: impl Into<String>, body: Markup) -> View {
        View { title: title.into(), actions: html! {}, body }
    }

    pub fn with_actions(self, actions: Markup) -> View {
        View { actions, ..self }
    }
}

pub fn render(console: &Console, section: Section, params: &Params, view: View) -> String {
    let failure = console.pulse.read().failure.clone();
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (view.title) " · corelog" }
                base href=(console.base);
                link rel="icon" href="icon.svg";
                link rel="stylesheet" href="console.css";
                script type="module" src="console.js" {}
            }
            body {
                a.skip href={ (params.with(&[])) "#main" } { "Skip to the content" }
                nav.sections aria-label="Sections" {
                    a.brand href="./" { img src="icon.svg" alt=""; "corelog" }
                    @for (it, path, name) in NAVIGATION {
                        a href=(link(path, &[])) aria-current=[(it == section).then_some("page")] {
                            (name)
                        }
                    }
                    @if console.is_read_only { span.tag { "Read-only" } }
                }
                main id="main" tabindex="-1" {
                    p.notice.bad id="stopped" role="alert" hidden {
                        "The console does not answer. Run " code { "corelog console" }
                        " again, and open the address that it prints."
                    }
                    div id="connection" role="status" data-live {
                        @if let Some(cause) = failure.filter(|_| section != Section::Overview) {
                            p.notice.bad {
                                strong { "Disconnected. " } (sentence(&cause))
                                " The console keeps trying."
                            }
                        }
                    }
                    header { h1 { (view.title) } div.actions { (view.actions) } }
                    @if params.has("done") { p.notice.good role="status" { (params.get("done")) } }
                    (view.body)
                }
            }
        }
    };
    page.into_string()
}

pub fn failure(error: &anyhow::Error) -> (StatusCode, View) {
    let client = error.downcast_ref::<ClientError>();
    let is_denied = matches!(
        client.and_then(ClientError::code),
        Some(TopicAuthorizationFailed | GroupAuthorizationFailed | ClusterAuthorizationFailed)
    );
    let (status, title) = match client {
        _ if is_denied => (StatusCode::FORBIDDEN, "Not allowed"),
        Some(ClientError::UnknownTopic(_) | ClientError::UnknownGroup(_)) => {
            (StatusCode::NOT_FOUND, "Not found")
        }
        Some(it) if it.is_retriable() || matches!(it, ClientError::GaveUp { .. }) => {
            (StatusCode::BAD_GATEWAY, "The cluster cannot do this now")
        }
        _ => (StatusCode::BAD_REQUEST, "That did not work"),
    };
    let message = match client.and_then(ClientError::code) {
        Some(TopicAlreadyExists) => "a topic has that name already; choose another".into(),
        _ => format!("{error:#}"),
    };
    let body = html! {
        p.notice.bad id="failure" role="alert" { (sentence(&message)) }
        p { button type="button" data-back { "Go back" } }
    };
    (status, View::new(title, body))
}
