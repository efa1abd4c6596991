//! `corelog top`: a live view of a broker's cores.

use std::io::{self, IsTerminal, Write};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use terminal_size::{Height, Width, terminal_size_of};

use super::connect::Connect;
use super::durations::parse_period;
use super::output::{Column, OutputError, print};
use crate::base::types::units::format_duration;
use crate::tools::client::AdminClient;
use crate::tools::queries::rates::{Activity, Rates};

/// The columns after CORE.
const COLUMNS: [Column<Rates>; 11] = [
    ("CPU", Rates::shown_cpu_share),
    ("CONNS", |it| it.connections.to_string()),
    ("PARTS", |it| it.partitions.to_string()),
    ("REQS", |it| abbreviate(it.requests_per_second, 1000.0)),
    ("IN", |it| abbreviate(it.in_bytes_per_second, 1024.0)),
    ("OUT", |it| abbreviate(it.out_bytes_per_second, 1024.0)),
    ("CROSS", Rates::shown_cross_core_share),
    ("JOURNAL", |it| abbreviate(it.journal_bytes_per_second, 1024.0)),
    ("SEGMENT", |it| abbreviate(it.segment_bytes_per_second, 1024.0)),
    ("UNFLUSHED", |it| abbreviate(it.unflushed_bytes as f64, 1024.0)),
    ("MAILBOX", |it| it.mailbox_depth.to_string()),
];

/// Watch a broker's cores
#[derive(clap::Args)]
#[command(after_help = "\
REQS, IN, OUT, JOURNAL and SEGMENT are per second. CROSS is the share of a core's client traffic
that is for other cores' partitions. If shards share a CPU, CORE shows CPU/SHARD.

Examples:
  corelog top
  corelog top --interval 5s --count 12 --json")]
pub struct Top {
    /// The time that each frame covers
    #[arg(short, long, value_name = "DURATION", default_value = "1s", value_parser = parse_period)]
    interval: Duration,

    /// Stop after this many frames [default: run until Ctrl-C]
    #[arg(short = 'n', long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,

    /// Print each frame as one line of JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    connect: Connect,
}

impl Top {
    pub fn run(self) -> Result<()> {
        let mut admin = AdminClient::new(self.connect.cluster()?)?;
        let (address, interval) = (admin.address(), format_duration(self.interval));
        let title = format!("corelog at {address}: rates per second, over {interval}");
        let redraws =
            io::stdout().is_terminal() && std::env::var_os("TERM").is_some_and(|it| it != "dumb");
        let mut last = (admin.cores()?, Instant::now());
        for frame in 0..self.count.unwrap_or(u64::MAX) {
            thread::sleep(self.interval.saturating_sub(last.1.elapsed()));
            let next = (admin.cores()?, Instant::now());
            let activity = Activity::between(&last.0, &next.0, next.1 - last.1);
            last = next;
            if self.json {
                print(serde_json::to_string(&activity)?)?;
            } else if redraws {
                redraw(&title, &activity)?;
            } else {
                let gap = if frame == 0 { "" } else { "\n" };
                print(format!("{gap}{title}\n{}", table(&activity, usize::MAX).join("\n")))?;
            }
        }
        Ok(())
    }
}

/// It changes no mode of the terminal, so there is nothing to restore after Ctrl-C.
fn redraw(title: &str, activity: &Activity) -> Result<()> {
    const HOME: &str = "\x1b[H";
    const CLEAR_LINE: &str = "\x1b[2K";
    const CLEAR_BELOW: &str = "\x1b[J";
    let (Width(width), Height(height)) =
        terminal_size_of(io::stdout()).unwrap_or((Width(80), Height(24)));
    let mut lines = [vec![title.to_owned()], table(activity, width.into())].concat();
    // The cursor keeps the last line. The title, the header and the total always stay.
    let max_lines = usize::from(height).saturating_sub(1).max(4);
    if lines.len() > max_lines {
        let hidden = lines.splice(max_lines - 2..lines.len() - 1, []).count();
        lines.insert(max_lines - 2, format!("({hidden} more; use a taller window, or --json)"));
    }
    let clip = |line: &String| format!("{CLEAR_LINE}{line:.0$}\n", usize::from(width));
    let screen = format!("{HOME}{}{CLEAR_BELOW}", lines.iter().map(clip).collect::<String>());
    let mut out = io::stdout().lock();
    Ok(out.write_all(screen.as_bytes()).and_then(|()| out.flush()).map_err(OutputError)?)
}

/// The header, a line for each shard, and the total. Columns close up to fit in `width`.
fn table(activity: &Activity, width: usize) -> Vec<String> {
    let cpus = || activity.cores.iter().map(|core| core.cpu);
    let shared = cpus().any(|a| cpus().any(|b| a.core == b.core && a != b));
    let with_core = |core: String, cells: [String; 11]| [&[core][..], &cells].concat();
    let row = |core, rates| with_core(core, COLUMNS.map(|(_, cell)| cell(rates)));
    let mut rows = vec![with_core("CORE".into(), COLUMNS.map(|(heading, _)| heading.into()))];
    for core in &activity.cores {
        let shard = if shared { format!("/{}", core.cpu.shard) } else { String::new() };
        rows.push(row(format!("{}{shard}", core.cpu.core), &core.rates));
    }
    rows.push(row("all".to_owned(), &activity.total));
    // A minimum width keeps the columns still as their numbers change.
    let least = |column| if column < 2 { 4 } else { 5 };
    let widths: [usize; 12] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].len()).fold(least(column), usize::max)
    });
    let gap = if widths.iter().sum::<usize>() + 2 * widths.len() <= width { "  " } else { " " };
    let line = |row: &Vec<String>| {
        let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:>width$}"));
        cells.collect::<Vec<_>>().join(gap)
    };
    rows.iter().map(line).collect()
}

/// At most five characters: `512`, `1.5K`, `73M`.
fn abbreviate(mut number: f64, step: f64) -> String {
    let mut unit = "";
    for larger in ["K", "M", "G", "T"] {
        if number >= step {
            (number, unit) = (number / step, larger);
        }
    }
    let decimals = usize::from(number < 9.95 && !unit.is_empty());
    format!("{number:.decimals$}{unit}")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::protocol::admin::{CoreReport, ShardCpu};

    #[test]
    fn numbers_are_abbreviated() {
        let shown = [0.0, 1023.0, 1536.0, 76e6, 3e12].map(|bytes| abbreviate(bytes, 1024.0));
        assert_eq!(shown, ["0", "1023", "1.5K", "72M", "2.7T"]);
    }

    #[test]
    fn the_table_fits_eighty_columns() {
        let cpu = ShardCpu { shard: 0, core: 0 };
        let cores = [CoreReport { cpu, requests: 0, metrics: Default::default() }];
        let lines = table(&Activity::between(&cores, &cores, Duration::from_secs(1)), 80);
        assert!(lines.iter().all(|line| line.len() <= 80), "{lines:#?}");
    }
}
