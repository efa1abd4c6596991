//! A panic on any thread ends the broker, before anything unwinds.
//!
//! For the data this equals a kill, which loses nothing acknowledged. Going on without a core would
//! leave its partitions dead behind a port that still answers.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::io::Write;
use std::panic::{self, PanicHookInfo};
use std::time::Duration;
use std::{process, thread};

/// `EX_SOFTWARE`.
const STATUS: i32 = 70;
/// How long the report may take. Nobody may be reading stderr.
const TIMEOUT: Duration = Duration::from_secs(2);

pub fn end_on_panic() {
    panic::set_hook(Box::new(|panic| {
        let _ = thread::Builder::new().spawn(|| {
            thread::sleep(TIMEOUT);
            process::exit(STATUS)
        });
        // Not through the log, which may be what has panicked, or be turned off.
        let mut stderr = std::io::stderr();
        let _ = stderr.write_all(report(panic).as_bytes());
        let backtrace = Backtrace::capture();
        if backtrace.status() == BacktraceStatus::Captured {
            let _ = write!(stderr, "{backtrace}");
        }
        process::exit(STATUS)
    }));
}

fn report(panic: &PanicHookInfo) -> String {
    let (thread, payload) = (thread::current(), panic.payload());
    let message = payload.downcast_ref::<String>().map(String::as_str);
    let message = message.or(payload.downcast_ref::<&str>().copied()).unwrap_or("no message");
    format!(
        "error: thread {} panicked at {}: {}\n\
         corelog {} stops here, and all that it acknowledged is safe; start it again, and report \
         this as a bug\n",
        thread.name().unwrap_or("without a name"),
        panic.location().map_or("an unknown place".into(), ToString::to_string),
        message.escape_debug(),
        env!("CARGO_PKG_VERSION"),
    )
}

#[cfg(test)]
mod tests {
    use std::path::PathBuf;
    use std::process::Command;

    use super::*;
    use crate::base::types::ShardId;
    use crate::runtime::io;
    use crate::settings::Settings;
    use crate::storage::engine::{Options, Wait};

    const NAME: &str =
        "broker::server::fatal::tests::a_panic_anywhere_ends_the_broker_with_a_report";

    struct PanicsWhenDropped;

    impl Drop for PanicsWhenDropped {
        fn drop(&mut self) {
            panic!("a bug");
        }
    }

    /// Runs a broker, and beside it an engine whose shards the test can reach.
    fn panic_beside_a_broker(place: &str, dir: PathBuf) -> ! {
        let mut settings = Settings { data_dirs: vec![dir.join("broker")], ..Settings::standard() };
        (settings.shards, settings.listeners[0].bind.port) = (Some(1), 0);
        let broker = thread::spawn(|| crate::broker::server::run(settings, |_, _, open| open()));
        while !dir.join("broker").exists() {
            assert!(!broker.is_finished(), "{:?}", broker.join());
            thread::sleep(Duration::from_millis(1));
        }
        let engine = Options::new(dir.join("engine")).shards(2).open().wait().unwrap();
        let mailbox = engine.node.mailbox(ShardId(1));
        match place {
            "job" => drop(mailbox.send(|_| panic!("a bug")).wait()),
            "task" => drop(mailbox.send(|_| io::spawn(async { panic!("a bug") })).wait()),
            "stopping" => {
                let forever = async {
                    let _panics = PanicsWhenDropped;
                    std::future::pending().await
                };
                mailbox.send(|_| io::spawn(forever)).wait().unwrap();
                drop(engine.close().wait());
            }
            _ => drop(thread::Builder::new().name(place.into()).spawn(|| panic!("a bug"))),
        }
        thread::sleep(Duration::from_secs(30));
        panic!("the broker is still running");
    }

    #[test]
    fn a_panic_anywhere_ends_the_broker_with_a_report() {
        if let (Ok(place), Some(dir)) = (std::env::var("PANIC_IN"), std::env::var_os("PANIC_DIR")) {
            panic_beside_a_broker(&place, dir.into());
        }
        for place in ["job", "task", "stopping", "corelog-metrics"] {
            let dir = tempfile::tempdir_in(".").unwrap();
            let mut child = Command::new(std::env::current_exe().unwrap());
            child.args(["--exact", NAME]).env("PANIC_IN", place).env("PANIC_DIR", dir.path());

            let output = child.output().unwrap();

            let stderr = String::from_utf8_lossy(&output.stderr);
            let thread = if place.starts_with("corelog") { place } else { "corelog-1" };
            assert_eq!(output.status.code(), Some(STATUS), "{place}: {stderr}");
            let start = format!("thread {thread} panicked at {}:", file!());
            assert!(stderr.contains(&start), "{stderr}");
            assert!(stderr.contains(": a bug\n"), "{stderr}");
        }
    }
}
