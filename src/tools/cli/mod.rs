//! The `corelog` command.
//!
//! Results go to stdout, and logs to stderr. A failure is one message that names the cause and the
//! remedy, with exit status 1, or 2 if the arguments are wrong. A closed stdout is not a failure.

mod acl;
mod backup;
mod bench;
mod cluster;
mod connect;
mod console;
mod consume;
mod doctor;
mod durations;
mod ephemeral;
pub mod format;
mod group;
mod health;
pub mod input;
mod inspect;
pub mod json_lines;
pub mod line_parser;
mod logging;
mod output;
mod placement;
mod produce;
mod repair;
mod serve;
mod setting_changes;
mod table;
mod terminal;
mod top;
mod topic;
mod tune;
mod user;
mod verify;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;
use clap::{CommandFactory, Parser, Subcommand};
use clap_complete::Shell;

use logging::LogFormat;

/// A Kafka-compatible commit log.
#[derive(Parser)]
#[command(name = "corelog", version, max_term_width = 100)]
#[command(after_help = "\
Examples:
  corelog serve
  echo hello | corelog produce greetings
  corelog consume greetings")]
struct Arguments {
    #[command(subcommand)]
    command: Command,

    /// How the log on stderr is written [env: CORELOG_LOG_FORMAT] [default: text]
    #[arg(long, global = true, value_name = "FORMAT", help_heading = "Logging")]
    log_format: Option<LogFormat>,
}

#[derive(Subcommand)]
enum Command {
    Serve(serve::Serve),
    Topic(topic::TopicCommand),
    Produce(produce::Produce),
    Consume(consume::Consume),
    Get(table::Get),
    Scan(table::Scan),
    History(table::History),
    Put(table::Put),
    Group(group::GroupCommand),
    Cluster(cluster::ClusterCommand),
    User(user::UserCommand),
    Acl(acl::AclCommand),
    Console(console::ConsoleCommand),
    Health(health::Health),
    Top(top::Top),
    Placement(placement::PlacementCommand),
    Bench(bench::BenchCommand),
    Doctor(doctor::Doctor),
    Tune(tune::Tune),
    Verify(verify::Verify),
    Inspect(inspect::Inspect),
    Repair(repair::Repair),
    Backup(backup::BackupCommand),
    Restore(backup::RestoreCommand),
    /// Write the man pages, and completions for bash, zsh and fish
    #[command(hide = true, after_help = "Examples:\n  corelog manuals ./manuals")]
    Manuals {
        /// Where to write them
        dir: PathBuf,
    },
    /// Make a temporary directory for `serve --ephemeral`, and remove it when stdin closes
    #[command(name = ephemeral::KEEPER, hide = true)]
    #[command(after_help = "Examples:\n  corelog ephemeral-directory")]
    Keeper,
}

/// Runs the command that the process's arguments name.
pub fn run_command_line() -> ExitCode {
    crate::runtime::io::system::allow_advised_huge_pages();
    let Arguments { command, log_format } = Arguments::parse();
    let Ok(log) = LogFormat::choose(log_format).inspect_err(|error| LogFormat::Text.report(error))
    else {
        return ExitCode::FAILURE;
    };
    // Each engine that a benchmark opens would announce itself.
    let is_quiet = matches!(command, Command::Bench(_) | Command::Tune(_) | Command::User(_));
    let outcome = log.start(is_quiet).and_then(|()| match command {
        Command::Serve(serve) => serve.run(),
        Command::Topic(topic) => topic.run(),
        Command::Produce(produce) => produce.run(),
        Command::Consume(consume) => consume.run(),
        Command::Get(get) => get.run(),
        Command::Scan(scan) => scan.run(),
        Command::History(history) => history.run(),
        Command::Put(put) => put.run(),
        Command::Group(group) => group.run(),
        Command::Cluster(cluster) => cluster.run(),
        Command::User(user) => user.run(),
        Command::Acl(acl) => acl.run(),
        Command::Console(console) => console.run(),
        Command::Health(health) => health.run(),
        Command::Top(top) => top.run(),
        Command::Placement(placement) => placement.run(),
        Command::Bench(bench) => bench.run(),
        Command::Doctor(doctor) => doctor.run(),
        Command::Tune(tune) => tune.run(),
        Command::Verify(verify) => verify.run(),
        Command::Inspect(inspect) => inspect.run(),
        Command::Repair(repair) => repair.run(),
        Command::Backup(backup) => backup.run(),
        Command::Restore(restore) => restore.run(),
        Command::Keeper => ephemeral::keep(),
        Command::Manuals { dir } => {
            write_manuals(&dir).with_context(|| format!("cannot write to {}", dir.display()))
        }
    });
    match outcome {
        Err(error) if !output::is_closed_pipe(&error) => {
            log.report(&error);
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

fn write_manuals(dir: &Path) -> std::io::Result<()> {
    std::fs::create_dir_all(dir)?;
    for shell in [Shell::Bash, Shell::Zsh, Shell::Fish] {
        clap_complete::generate_to(shell, &mut Arguments::command(), "corelog", dir)?;
    }
    clap_mangen::generate_to(Arguments::command(), dir)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_has_examples_and_they_parse() {
        let mut commands = vec![Arguments::command()];
        while let Some(command) = commands.pop() {
            let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
            let examples: Vec<_> =
                help.split(['\n', '|']).filter(|s| s.trim().starts_with("corelog ")).collect();
            assert!(!examples.is_empty(), "{} has no example", command.get_name());
            for example in examples {
                let error = Arguments::try_parse_from(example.split_whitespace()).err();
                assert_eq!(error.map(|error| error.to_string()), None, "{example}");
            }
            commands.extend(command.get_subcommands().cloned());
        }
    }
}
