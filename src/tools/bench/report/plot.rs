//! A report's plots, drawn as SVG. Linear axes start at zero, so that lengths can be compared.

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::Unit;
use crate::tools::bench::Latency;

const WIDTH: u32 = 600;
const HEIGHT: u32 = 320;
const FONT: (&str, u32) = ("sans-serif", 15);
const GRID: RGBColor = RGBColor(226, 230, 236);
const BAR_HEIGHT: u32 = 26;

type Canvas<'a> = DrawingArea<SVGBackend<'a>, Shift>;

/// One line of a plot.
#[derive(Clone)]
pub struct Series {
    pub name: String,
    pub points: Vec<(f64, f64)>,
}

/// A plot without data is left out of the page.
pub struct Plot {
    pub(super) title: String,
    shape: Shape,
}

enum Shape {
    Bars(Unit, Vec<(String, f64)>),
    Lines { x_label: String, x: Axis, y: Axis, series: Vec<Series> },
}

/// How positions along an axis are labelled. Points are stored as positions.
#[derive(Clone, Copy)]
enum Axis {
    Linear(Unit),
    /// A position is the logarithm to this base.
    Powers(f64, Unit),
    /// A position is a number of nines: 2 is the 99th percentile.
    Nines,
}

/// Where the maximum goes on an axis of nines, one step after p99.99.
const MAXIMUM: f64 = 5.0;

impl Plot {
    /// One labelled, horizontal bar for each value.
    pub fn bars(title: &str, unit: Unit, bars: Vec<(String, f64)>) -> Plot {
        Plot { title: title.into(), shape: Shape::Bars(unit, bars) }
    }

    /// Lines whose x is in seconds.
    pub fn over_time(title: &str, y: Unit, series: Vec<Series>) -> Plot {
        Plot::lines(title, "time", Axis::Linear(Unit::Seconds), Axis::Linear(y), series)
    }

    /// Lines over a size or a count, which is named by `x` and doubles at each step.
    pub fn over_scale(title: &str, x: (&str, Unit), y: Unit, mut series: Vec<Series>) -> Plot {
        for line in &mut series {
            line.points.iter_mut().for_each(|point| point.0 = point.0.log2());
            line.points.sort_by(|a, b| a.0.total_cmp(&b.0));
        }
        Plot::lines(title, x.0, Axis::Powers(2.0, x.1), Axis::Linear(y), series)
    }

    /// Latency by percentile, from the median to the maximum.
    pub fn percentiles<'a>(
        title: &str,
        latencies: impl IntoIterator<Item = (String, &'a Latency)>,
    ) -> Plot {
        let series = latencies.into_iter().map(|(name, latency)| {
            let nines = (3..=40).map(|tenths| f64::from(tenths) / 10.0);
            let percents = nines.map(|nines| (nines, 100.0 - 10f64.powf(2.0 - nines)));
            let points = percents.chain([(MAXIMUM, 100.0)]);
            let points = points.map(|(x, it)| (x, latency.percentile(it).as_secs_f64().log10()));
            Series { name, points: points.collect() }
        });
        let y = Axis::Powers(10.0, Unit::Seconds);
        Plot::lines(title, "percentile", Axis::Nines, y, series.collect())
    }

    fn lines(title: &str, label: &str, x: Axis, y: Axis, mut series: Vec<Series>) -> Plot {
        for line in &mut series {
            line.points.retain(|(x, y)| x.is_finite() && y.is_finite());
        }
        series.retain(|line| !line.points.is_empty());
        Plot { title: title.into(), shape: Shape::Lines { x_label: label.into(), x, y, series } }
    }

    /// The lines' names, in the order of their colours.
    pub(super) fn legend(&self) -> impl Iterator<Item = &str> {
        let series = match &self.shape {
            Shape::Bars(..) => &[][..],
            Shape::Lines { series, .. } => series,
        };
        series.iter().map(|line| line.name.as_str())
    }

    pub(super) fn to_svg(&self) -> Result<Option<String>> {
        let height = match &self.shape {
            Shape::Bars(_, bars) if !bars.is_empty() => BAR_HEIGHT * bars.len() as u32,
            Shape::Lines { series, .. } if !series.is_empty() => HEIGHT,
            _ => return Ok(None),
        };
        let mut svg = String::new();
        let canvas = SVGBackend::with_string(&mut svg, (WIDTH, height)).into_drawing_area();
        match &self.shape {
            Shape::Bars(unit, bars) => draw_bars(&canvas, *unit, bars)?,
            Shape::Lines { x_label, x, y, series } => draw_lines(&canvas, x_label, *x, *y, series)?,
        }
        canvas.present()?;
        drop(canvas);
        Ok(Some(svg))
    }
}

impl Axis {
    /// The range that holds `positions`, and the most labels that it should get.
    fn span(self, positions: impl Iterator<Item = f64> + Clone) -> (std::ops::Range<f64>, usize) {
        let low = positions.clone().fold(f64::INFINITY, f64::min).floor();
        let high = positions.fold(f64::NEG_INFINITY, f64::max);
        match self {
            Axis::Linear(_) => (0.0..if high > 0.0 { high * 1.05 } else { 1.0 }, 7),
            Axis::Nines => (0.0..MAXIMUM, MAXIMUM as usize + 1),
            Axis::Powers(..) => {
                let high = high.ceil().max(low + 1.0);
                (low..high, (high - low) as usize + 1)
            }
        }
    }

    fn label(self, position: f64) -> String {
        match self {
            Axis::Linear(unit) => unit.show(position),
            Axis::Powers(base, Unit::Number) => base.powf(position).round().to_string(),
            Axis::Powers(base, unit) => unit.show(base.powf(position)),
            Axis::Nines => {
                let names = ["", "p90", "p99", "p99.9", "p99.99", "max"];
                names.get(position.round() as usize).copied().unwrap_or_default().to_owned()
            }
        }
    }
}

/// Okabe and Ito's palette, which colour-blind readers can tell apart, with grey for its yellow.
pub(super) fn colour(index: usize) -> RGBColor {
    const COLOURS: [u32; 8] =
        [0x0072b2, 0xd55e00, 0x009e73, 0xcc79a7, 0xe69f00, 0x56b4e9, 0x000000, 0x999999];
    let [_, red, green, blue] = COLOURS[index % COLOURS.len()].to_be_bytes();
    RGBColor(red, green, blue)
}

fn draw_bars(canvas: &Canvas, unit: Unit, bars: &[(String, f64)]) -> Result<()> {
    const CHARACTER_WIDTH: usize = 7;
    const VALUE_WIDTH: i32 = 80;
    let longest = bars.iter().map(|(name, _)| name.chars().count()).max().unwrap_or(0);
    let left = (longest * CHARACTER_WIDTH + 10).min(WIDTH as usize * 2 / 3) as i32;
    let largest = bars.iter().map(|bar| bar.1).filter(|it| it.is_finite()).fold(0.0, f64::max);
    let bar_width = f64::from(WIDTH as i32 - left - VALUE_WIDTH);
    let fill = colour(0).filled();
    let text = |side| TextStyle::from(FONT).pos(Pos::new(side, VPos::Center));
    for (index, (name, value)) in bars.iter().enumerate() {
        let middle = (BAR_HEIGHT * index as u32 + BAR_HEIGHT / 2) as i32;
        let right = left + (value / largest * bar_width).clamp(0.0, bar_width) as i32;
        canvas.draw_text(name, &text(HPos::Right), (left - 8, middle))?;
        canvas.draw(&Rectangle::new([(left, middle - 9), (right, middle + 9)], fill))?;
        canvas.draw_text(&unit.show(*value), &text(HPos::Left), (right + 6, middle))?;
    }
    Ok(())
}

fn draw_lines(canvas: &Canvas, x_label: &str, x: Axis, y: Axis, series: &[Series]) -> Result<()> {
    let points = series.iter().flat_map(|line| &line.points);
    let (x_range, x_labels) = x.span(points.clone().map(|point| point.0));
    let (y_range, y_labels) = y.span(points.map(|point| point.1));
    let mut chart = ChartBuilder::on(canvas)
        .margin(10)
        .margin_right(28)
        .x_label_area_size(42)
        .y_label_area_size(72)
        .build_cartesian_2d(x_range, y_range)?;
    chart
        .configure_mesh()
        .max_light_lines(0)
        .bold_line_style(GRID)
        .label_style(FONT)
        .x_desc(x_label)
        .x_labels(x_labels)
        .y_labels(y_labels)
        .x_label_formatter(&|position| x.label(*position))
        .y_label_formatter(&|position| y.label(*position))
        .draw()?;
    for (index, line) in series.iter().enumerate() {
        let dot = if line.points.len() <= 16 { 3 } else { 0 };
        let style = colour(index).filled().stroke_width(2);
        chart.draw_series(LineSeries::new(line.points.iter().copied(), style).point_size(dot))?;
    }
    Ok(())
}
