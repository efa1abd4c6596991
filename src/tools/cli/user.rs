//! `corelog user`: passwords, on a running broker or in a stopped one's files.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal, Read};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand};
use serde_json::json;

use super::connect::Reporting;
use super::output::{print_json, print_json_or, print_table, word};
use crate::base::access::{Edit, MAX_NAME_BYTES, Scram};
use crate::tools::client::Cluster;
use crate::tools::offline::Users;
use crate::wire::security::client::first_line;
use crate::wire::security::scram::{self, ITERATIONS};

const MAX_PASSWORD_BYTES: usize = 4096;

/// Add, list and delete the users who log in with a password
#[derive(Args)]
#[command(after_help = "Example:\n  corelog user add admin --data-dir ./data --password-stdin")]
pub struct UserCommand {
    #[command(subcommand)]
    action: Action,

    /// Use the files of a stopped broker, as for the first user; may repeat
    #[arg(long = "data-dir", global = true, value_name = "DIR")]
    data_dirs: Vec<PathBuf>,

    #[command(flatten)]
    flags: Reporting,
}

#[derive(Subcommand)]
enum Action {
    /// Add a user, or change a user's password
    #[command(after_help = "Example:\n  corelog user add ada --command-config admin.properties")]
    Add {
        /// The user's name
        #[arg(value_parser = parse_name)]
        name: String,

        /// Read the new password from the first line of stdin, and do not ask for it
        #[arg(long)]
        password_stdin: bool,
    },

    /// List the users
    #[command(after_help = "Example:\n  corelog user list --json")]
    List,

    /// Delete a user; open connections stay, and so do the user's ACLs
    #[command(after_help = "Example:\n  corelog user delete ada", alias = "remove")]
    Delete {
        /// The user's name
        #[arg(value_parser = parse_name)]
        name: String,
    },
}

fn parse_name(text: &str) -> Result<String> {
    ensure!((1..=MAX_NAME_BYTES).contains(&text.len()), "use from 1 to {MAX_NAME_BYTES} bytes");
    ensure!(!text.starts_with("User:"), "leave out `User:`, which only ACLs have");
    Ok(text.to_owned())
}

enum Store {
    Files(Box<Users>),
    Running(Box<Cluster>),
}

impl Store {
    fn credentials(&mut self) -> Result<Vec<(String, Scram)>> {
        Ok(match self {
            Store::Files(users) => users.access().credentials.keys().cloned().collect(),
            Store::Running(cluster) => cluster.users()?,
        })
    }

    fn set(self, user: &str, hashes: &[Scram], password: Option<&str>) -> Result<()> {
        let edit = |&hash: &Scram| {
            let (salt, iterations) = (scram::random_bytes(), *ITERATIONS.start());
            let salted = password.map(|it| scram::salted(hash, it.as_bytes(), &salt, iterations));
            let credential = salted.map(|it| scram::credential(hash, &it, &salt, iterations));
            Edit::Credential(user.into(), hash, credential)
        };
        match self {
            Store::Files(users) => users.edit(&Vec::from_iter(hashes.iter().map(edit)))?,
            // Kafka takes one credential of a user at a time.
            Store::Running(mut cluster) => {
                hashes.iter().try_for_each(|hash| cluster.set_password(user, *hash, password))?
            }
        }
        Ok(())
    }
}

impl UserCommand {
    pub fn run(self) -> Result<()> {
        let Reporting { json, connect } = self.flags;
        let open = |create| -> Result<Store> {
            Ok(match self.data_dirs.is_empty() {
                true => Store::Running(connect.cluster()?.into()),
                false => Store::Files(Users::open(&self.data_dirs, create)?.into()),
            })
        };
        match self.action {
            Action::Add { name, password_stdin } => {
                let password = read_password(password_stdin)?;
                open(true)?.set(&name, &Scram::ALL, Some(&password))?;
                print_json_or(json, &json!({"name": name}), format!("saved user {}", word(&name)))
            }
            Action::Delete { name } => {
                let mut store = open(false)?;
                let own = store.credentials()?.into_iter().filter(|(user, _)| *user == name);
                let hashes: Vec<_> = own.map(|(_, hash)| hash).collect();
                ensure!(!hashes.is_empty(), "there is no user {name:?}; see `corelog user list`");
                store.set(&name, &hashes, None)?;
                let text = format!("deleted user {}", word(&name));
                print_json_or(json, &json!({"deleted": [name]}), text)
            }
            Action::List => list(open(false)?.credentials()?, json),
        }
    }
}

fn list(credentials: Vec<(String, Scram)>, json: bool) -> Result<()> {
    let mut users = BTreeMap::<_, Vec<_>>::new();
    for (user, hash) in credentials {
        users.entry(user).or_default().push(hash.name());
    }
    if json {
        let users = users.iter().map(|(name, all)| json!({"name": name, "mechanisms": all}));
        return print_json(&json!({"users": Vec::from_iter(users)}));
    }
    print_table(["USER", "MECHANISMS"], users.iter().map(|(name, all)| [word(name), all.join(",")]))
}

fn read_password(from_stdin: bool) -> Result<String> {
    let mut given = Vec::new();
    if from_stdin {
        io::stdin().take(4 * MAX_PASSWORD_BYTES as u64).read_to_end(&mut given)?;
    } else {
        ensure!(io::stdin().is_terminal(), "there is no terminal to ask at; give --password-stdin");
        given = rpassword::prompt_password("New password: ")?.into_bytes();
        let again = rpassword::prompt_password("Once more: ")?;
        ensure!(given == again.as_bytes(), "the passwords differ; try again");
    }
    let password = first_line(&given).context("the new password")?;
    let fits = password.len() <= MAX_PASSWORD_BYTES;
    ensure!(fits, "the password is over 4 KiB; choose a shorter one");
    Ok(password)
}
