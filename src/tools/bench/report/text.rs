//! A report for a terminal.

use comfy_table::{CellAlignment, Table, presets};

use super::{Report, Row};

impl Report {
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
        let parts = [
            self.title.clone(),
            facts(&[&self.machine, &self.parameters]),
            table.trim_fmt(),
            self.summary.join("\n"),
        ];
        parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n\n")
    }
}

fn facts(rows: &[&Row]) -> String {
    let cells: Vec<_> = rows.iter().flat_map(|row| row.cells()).collect();
    let width = cells.iter().map(|cell| cell.heading.chars().count()).max().unwrap_or(0);
    let lines = cells.iter().map(|cell| format!("{:width$}  {}", cell.heading, cell.text));
    lines.collect::<Vec<_>>().join("\n")
}
