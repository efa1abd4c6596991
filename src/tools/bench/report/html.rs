//! A report as one web page, with no script and nothing to fetch. All text is escaped.

use anyhow::Result;
use plotters::style::Color;

use super::plot::colour;
use super::{Plot, Report, Row};

const STYLE: &str = include_str!("page.css");

impl Report {
    pub fn to_html(&self) -> Result<String> {
        let title = escape(&self.title);
        let version = env!("CARGO_PKG_VERSION");
        let time = jiff::Timestamp::now().strftime("%Y-%m-%d %H:%M UTC");
        let summary: String =
            self.summary.iter().map(|line| format!("<li>{}</li>", escape(line))).collect();
        let figures = self.plots.iter().map(figure).collect::<Result<String>>()?;
        let (machine, parameters) = (facts(&self.machine), facts(&self.parameters));
        let results = self.results_table();
        Ok(format!(
            r#"<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<style>{STYLE}</style>
</head>
<body>
<h1>{title}</h1>
<p class="note">corelog {version}, {time}</p>
<ul>{summary}</ul>
<div class="grid">
<section><h2>Machine</h2>{machine}</section>
<section><h2>Parameters</h2>{parameters}</section>
</div>
<div class="grid">{figures}</div>
<h2>Results</h2>
<div class="wide">{results}</div>
</body>
</html>
"#
        ))
    }

    fn results_table(&self) -> String {
        let (columns, rows) = self.table();
        let line = |tag: &str, cells: &[String]| {
            let cells = cells.iter().zip(&columns).map(|(text, column)| {
                let class = if column.is_number { r#" class="number""# } else { "" };
                format!("<{tag}{class}>{}</{tag}>", escape(text))
            });
            format!("<tr>{}</tr>\n", cells.collect::<String>())
        };
        let headings: Vec<_> = columns.iter().map(|column| column.heading.clone()).collect();
        let body: String = rows.iter().map(|row| line("td", row)).collect();
        format!("<table><thead>{}</thead><tbody>{body}</tbody></table>", line("th", &headings))
    }
}

fn facts(row: &Row) -> String {
    let pairs = row.cells().into_iter();
    let pairs =
        pairs.map(|it| format!("<dt>{}</dt><dd>{}</dd>", escape(&it.heading), escape(&it.text)));
    format!("<dl>{}</dl>", pairs.collect::<String>())
}

/// The legend is HTML, where it can wrap and covers no data.
fn figure(plot: &Plot) -> Result<String> {
    let Some(svg) = plot.to_svg()? else { return Ok(String::new()) };
    let keys = plot.legend().enumerate().map(|(index, name)| {
        let ((red, green, blue), name) = (colour(index).rgb(), escape(name));
        format!(r#"<span><i style="background:rgb({red},{green},{blue})"></i>{name}</span>"#)
    });
    let (title, keys) = (escape(&plot.title), keys.collect::<String>());
    Ok(format!(
        "<figure><figcaption>{title}</figcaption>{svg}<p class=\"legend\">{keys}</p></figure>\n"
    ))
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

#[cfg(test)]
mod tests {
    use super::super::{Series, Unit};
    use super::*;

    #[test]
    fn markup_in_any_text_is_escaped() {
        let text = "<script>";
        let row = Row::default().with("key", text, text);
        let series = vec![Series { name: text.into(), points: vec![(1.0, 0.0)] }];
        let mut report = Report::new(text, &[]);
        (report.parameters, report.results) = (row.clone(), vec![row]);
        report.summary.push(text.into());
        report.plots = vec![
            Plot::bars(text, Unit::Number, vec![(text.into(), 1.0)]),
            Plot::over_time(text, Unit::Number, series.clone()),
            Plot::over_scale(text, (text, Unit::Bytes), Unit::Number, series),
        ];

        let page = report.to_html().unwrap();

        assert_eq!((page.matches("<svg").count(), page.matches(text).count()), (3, 0));
    }
}
