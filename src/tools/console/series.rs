//! A number over time, in a fixed amount of memory.

use std::collections::VecDeque;
use std::sync::LazyLock;
use std::time::Instant;

const MAX_POINTS: usize = 120;
/// Points get sparser until they cover this many seconds. Then the oldest are dropped.
const MAX_SPAN: f32 = 3600.0;

/// Seconds since the console started.
pub fn now() -> f32 {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed().as_secs_f32()
}

#[derive(Clone, Default)]
pub struct Series {
    /// Times and values. The last is the latest, and the others are `spacing` apart at least.
    points: VecDeque<(f32, f32)>,
    spacing: f32,
}

impl Series {
    pub fn push(&mut self, time: f32, value: f64) {
        let points = &mut self.points;
        if points.len() >= 2
            && points[points.len() - 1].0 - points[points.len() - 2].0 < self.spacing
        {
            points.pop_back();
        }
        if points.len() == MAX_POINTS && time - points[0].0 >= MAX_SPAN {
            points.pop_front();
        } else if points.len() == MAX_POINTS {
            self.spacing = 2.0 * (time - points[0].0) / MAX_POINTS as f32;
            *points = points.iter().step_by(2).copied().collect();
        }
        points.push_back((time, value as f32));
    }

    pub fn points(&self) -> impl DoubleEndedIterator<Item = (f32, f32)> + Clone {
        self.points.iter().copied()
    }

    pub fn latest(&self) -> Option<f64> {
        self.points.back().map(|it| it.1.into())
    }
}

#[test]
fn a_day_of_samples_leaves_the_last_hour_or_two_with_the_latest() {
    let mut series = Series::default();
    (0..43_200).for_each(|step| series.push(2.0 * step as f32, step.into()));
    let span = 86_398.0 - series.points().next().unwrap().0;
    assert!((MAX_SPAN * 0.9..2.2 * MAX_SPAN).contains(&span), "{span}");
    assert_eq!((series.points().count(), series.latest()), (MAX_POINTS, Some(43_199.0)));
}
