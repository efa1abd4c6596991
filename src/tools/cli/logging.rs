//! The log on stderr: its level, and whether its lines are text or JSON.

use std::io::{self, IsTerminal, Write};

use anyhow::{Result, anyhow};
use clap::ValueEnum;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt;
use tracing_subscriber::prelude::*;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

impl LogFormat {
    /// The flag's, or else the variable's. An empty variable counts as not set.
    pub fn choose(flag: Option<LogFormat>) -> Result<LogFormat> {
        match (flag, std::env::var("CORELOG_LOG_FORMAT").unwrap_or_default().as_str()) {
            (Some(format), _) => Ok(format),
            (None, "") => Ok(LogFormat::Text),
            (None, name) => <LogFormat as ValueEnum>::from_str(name, true).map_err(|_| {
                anyhow!("CORELOG_LOG_FORMAT: {name:?} is not a format; write text or json")
            }),
        }
    }

    pub fn start(self, is_quiet: bool) -> Result<()> {
        let level = level(is_quiet)?;
        // These log every message or retry. The broker itself logs what an operator needs.
        let rarely = if level == LevelFilter::TRACE { LevelFilter::INFO } else { LevelFilter::OFF };
        let libraries = ["openraft", "object_store"].map(|name| (name, rarely));
        let targets = Targets::new().with_default(level).with_targets(libraries);
        let log = tracing_subscriber::registry().with(targets);
        let lines =
            fmt::layer().with_writer(io::stderr).with_target(false).log_internal_errors(false);
        match self {
            LogFormat::Text => {
                let colour = io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
                log.with(lines.with_ansi(colour)).init();
            }
            LogFormat::Json => log.with(lines.json().flatten_event(true)).init(),
        }
        Ok(())
    }

    /// Writes the error that ends the command, whatever the level is.
    pub fn report(self, error: &anyhow::Error) {
        let line = match self {
            LogFormat::Text => format!("error: {error:#}"),
            LogFormat::Json => serde_json::json!({
                "timestamp": format!("{:.6}", jiff::Timestamp::now()),
                "level": "ERROR",
                "message": format!("{error:#}"),
            })
            .to_string(),
        };
        // If stderr is closed too, the exit status is all that is left to tell.
        let _ = writeln!(io::stderr(), "{line}");
    }
}

fn level(is_quiet: bool) -> Result<LevelFilter> {
    match std::env::var("CORELOG_LOG").unwrap_or_default().as_str() {
        "" if is_quiet => Ok(LevelFilter::WARN),
        "" => Ok(LevelFilter::INFO),
        level => level.parse().map_err(|_| {
            anyhow!(
                "CORELOG_LOG: {level:?} is not a level; write error, warn, info, debug or trace"
            )
        }),
    }
}
