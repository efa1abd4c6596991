//! What a benchmark found, as a table, as JSON and as a web page.
//! All three forms are made from the same rows, so they show the same figures.

mod html;
mod plot;
mod row;
mod value;

use std::path::PathBuf;

use comfy_table::{CellAlignment, Table, presets};
use serde::Serialize;

pub use plot::{Plot, Series};
pub use row::Row;
pub use value::{Unit, Value, name};

use crate::runtime::machine::{Drive, Machine};

/// A benchmark's results. Serializing it gives the `--json` form, which has no plots.
#[derive(Default, Serialize)]
pub struct Report {
    pub title: String,
    pub machine: Row,
    /// The settings that all results share.
    pub parameters: Row,
    pub results: Vec<Row>,
    /// What the results mean, in whole sentences.
    pub summary: Vec<String>,
    #[serde(skip)]
    pub plots: Vec<Plot>,
}

impl Report {
    /// A report with no results yet, about this machine and the drives that hold `dirs`.
    pub fn new(title: impl Into<String>, dirs: &[PathBuf]) -> Report {
        Report { title: title.into(), machine: describe_machine(dirs), ..Report::default() }
    }

    pub fn to_text(&self) -> String {
        let (columns, rows) = self.table();
        let mut table = Table::new();
        table.load_style(presets::NOTHING).add_rows(rows);
        table.set_header(columns.iter().map(|column| &column.heading));
        for (shown, column) in table.column_iter_mut().zip(&columns) {
            shown.set_padding((0, 2));
            if column.is_number {
                shown.set_cell_alignment(CellAlignment::Right);
            }
        }
        let parts = [self.title.clone(), self.facts(), table.trim_fmt(), self.summary.join("\n")];
        parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n\n")
    }

    /// The machine and the parameters, one to a line.
    fn facts(&self) -> String {
        let mut cells = self.machine.cells();
        cells.extend(self.parameters.cells());
        let width = cells.iter().map(|cell| cell.heading.chars().count()).max().unwrap_or(0);
        let lines = cells.iter().map(|cell| format!("{:width$}  {}", cell.heading, cell.text));
        lines.collect::<Vec<_>>().join("\n")
    }

    /// The results' headings, in the order of first use, and each result's cells under them.
    fn table(&self) -> (Vec<Column>, Vec<Vec<String>>) {
        let rows: Vec<_> = self.results.iter().map(Row::cells).collect();
        let mut columns: Vec<Column> = Vec::new();
        for cell in rows.iter().flatten() {
            if !columns.iter().any(|column| column.heading == cell.heading) {
                columns.push(Column { heading: cell.heading.clone(), is_number: cell.is_number });
            }
        }
        let text_under = |cells: &[row::Cell], column: &Column| {
            let cell = cells.iter().find(|cell| cell.heading == column.heading);
            cell.map_or("-".into(), |cell| cell.text.clone())
        };
        let align = |cells: &Vec<_>| columns.iter().map(|it| text_under(cells, it)).collect();
        let rows = rows.iter().map(align).collect();
        (columns, rows)
    }
}

struct Column {
    heading: String,
    is_number: bool,
}

/// People get a line for each part. JSON gets the facts apart, with the drives in a list.
fn describe_machine(dirs: &[PathBuf]) -> Row {
    let machine = Machine::detect();
    let drives: Vec<_> = dirs.iter().map(|dir| Drive::detect(dir)).collect();
    let lines = machine.describe().into_iter();
    let row = lines.fold(Row::default(), |row, (heading, text)| row.shown(heading, text));
    let lines = drives.iter().map(|drive| format!("{}: {}", drive.dir.display(), drive.describe()));
    lines
        .fold(row, |row, text| row.shown("drive", text))
        .detail("cpu_model", serde_json::Value::from(machine.cpu_model))
        .detail("cpu_count", machine.cpus.len())
        .detail("allowed_cpus", serde_json::Value::from(machine.allowed_cpus))
        .detail("memory_bytes", machine.memory_bytes)
        .detail("kernel", serde_json::Value::from(machine.kernel))
        .detail("drives", serde_json::to_value(drives).unwrap_or_default())
}
