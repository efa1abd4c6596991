//! Plots of a number over time, which take their colours from the style sheet.

use maud::{Markup, html};

use crate::tools::console::series::Series;
use crate::tools::text::age;

fn peak(series: &Series) -> f32 {
    series.points().map(|it| it.1).fold(0.0, f32::max)
}

fn span(series: &Series) -> Option<(f32, f32)> {
    let (first, last) = (series.points().next()?.0, series.points().next_back()?.0);
    (last > first).then_some((first, last - first))
}

/// Its scale goes from 0 to `top`, or else to the highest value.
pub fn line(series: &Series, top: Option<f32>) -> Markup {
    let top = top.unwrap_or(0.0).max(peak(series)).max(f32::MIN_POSITIVE);
    let points = span(series).map(|(first, span)| {
        let point = |(time, value): (f32, f32)| {
            format!("{:.1},{:.1} ", (time - first) / span * 300.0, 58.0 - value / top * 54.0)
        };
        series.points().map(point).collect::<String>()
    });
    html! {
        svg.plot viewBox="0 0 300 60" preserveAspectRatio="none" aria-hidden="true" {
            @if let Some(points) = points {
                polygon points={ (points) "300,60 0,60" } {}
                polyline points=(points) {}
            }
        }
    }
}

/// The latest value over a plot, with the plot's span and its highest value.
pub fn card(title: &str, series: &Series, show: fn(f64) -> String) -> Markup {
    html! {
        figure.card {
            figcaption { (title) }
            strong.figure { (series.latest().map_or("–".into(), show)) }
            (line(series, None))
            div.axis {
                @if let Some((_, span)) = span(series) {
                    span { "last " (age(span.ceil() as i64 * 1000)) }
                    span { "peak " (show(peak(series).into())) }
                } @else {
                    span { "Measuring" }
                }
            }
        }
    }
}
