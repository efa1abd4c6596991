//! Interleaved pairs of runs, printed as the rows of a Markdown table.

use crate::meter::Sample;

pub struct Table {
    /// It is printed with the first row, so a table without rows prints nothing.
    header: Option<String>,
    pairs: u32,
}

impl Table {
    pub fn new(labels: &[&str], [ours, theirs]: [&str; 2], pairs: u32) -> Table {
        let header = format!(
            "\n| {} | {ours}, ops/s | {theirs}, ops/s | rate, {ours} ÷ {theirs} \
             | {ours}, CPU/op | {theirs}, CPU/op | CPU/op, {ours} ÷ {theirs} |\n|{}",
            labels.join(" | "),
            "---|".repeat(labels.len() + 6)
        );
        Table { header: Some(header), pairs }
    }

    /// `run` measures side 0, which corelog uses, or side 1, the alternative.
    pub fn add_row(&mut self, labels: &[&str], run: impl Fn(usize) -> Sample) {
        let run_pair = |pair: u32| {
            let first = pair as usize % 2;
            let mut samples = [run(first), run(1 - first)];
            samples.swap(0, first);
            samples
        };
        let pairs: Vec<_> = (0..self.pairs).map(run_pair).collect();
        let cells = |value: fn(&Sample) -> f64, units| {
            let side = |side: usize| summarize(pairs.iter().map(|it| value(&it[side])), units);
            let ratios = pairs.iter().map(|[ours, theirs]| value(ours) / value(theirs));
            [side(0), side(1), summarize(ratios, &[(1.0, "")])].join(" | ")
        };
        let rates = cells(|it| it.per_second, &[(1.0, ""), (1e3, " k"), (1e6, " M")]);
        let times = cells(|it| it.cpu_seconds, &[(1e-9, " ns"), (1e-6, " µs"), (1e-3, " ms")]);
        if let Some(header) = self.header.take() {
            println!("{header}");
        }
        println!("| {} | {rates} | {times} |", labels.join(" | "));
    }
}

/// The median and the range, in the largest of the ascending `units` that the median reaches.
fn summarize(values: impl Iterator<Item = f64>, units: &[(f64, &str)]) -> String {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    let last = values.len() - 1;
    let median = values[last / 2].midpoint(values[last.div_ceil(2)]);
    let (size, unit) = units.iter().rfind(|unit| unit.0 <= median).unwrap_or(&units[0]);
    let [median, least, most] = [median, values[0], values[last]].map(|value| value / size);
    let decimals = usize::from(median < 100.0) + usize::from(median < 10.0);
    format!("{median:.decimals$}{unit} ({least:.decimals$}–{most:.decimals$})")
}
