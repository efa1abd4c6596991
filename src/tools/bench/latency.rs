//! A histogram of latencies, exact to three significant digits.

use std::time::Duration;

use hdrhistogram::Histogram;
use serde::ser::{Serialize, SerializeMap, Serializer};

/// Longer latencies count as this: an hour, in nanoseconds.
const LONGEST: u64 = 3_600_000_000_000;

/// The percentiles that reports show, with their names.
pub const PERCENTILES: [(&str, f64); 6] = [
    ("p50", 50.0),
    ("p90", 90.0),
    ("p99", 99.0),
    ("p99.9", 99.9),
    ("p99.99", 99.99),
    ("max", 100.0),
];

/// Recording never allocates. Each thread keeps its own, and they are merged at the end.
#[derive(Clone, Debug)]
pub struct Latency(Histogram<u64>);

impl Default for Latency {
    fn default() -> Latency {
        Latency(Histogram::new_with_max(LONGEST, 3).expect("the bounds are valid"))
    }
}

impl Latency {
    pub fn record(&mut self, latency: Duration) {
        self.0.saturating_record(latency.as_nanos().min(LONGEST.into()) as u64);
    }

    pub fn merge(&mut self, other: &Latency) {
        self.0.add(&other.0).expect("the bounds are equal");
    }

    pub fn count(&self) -> u64 {
        self.0.len()
    }

    /// The latency that `percent` of the samples did not exceed. Zero if there is none.
    pub fn percentile(&self, percent: f64) -> Duration {
        Duration::from_nanos(self.0.value_at_percentile(percent))
    }
}

/// `{"count": 9, "mean_us": 1.5, "p50_us": 1.2, ..., "p99_99_us": 3.0, "max_us": 3.0}`
impl Serialize for Latency {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("count", &self.count())?;
        map.serialize_entry("mean_us", &(self.0.mean().round() / 1e3))?;
        for (name, percent) in PERCENTILES {
            let micros = self.percentile(percent).as_nanos() as f64 / 1e3;
            map.serialize_entry(&format!("{}_us", name.replace('.', "_")), &micros)?;
        }
        map.end()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn merged_histograms_give_the_percentiles_of_all_samples() {
        let (mut low, mut high) = (Latency::default(), Latency::default());
        (1..=500).for_each(|nanos| low.record(Duration::from_nanos(nanos)));
        (501..=1000).for_each(|nanos| high.record(Duration::from_nanos(nanos)));

        low.merge(&high);

        let json = serde_json::to_value(&low).unwrap();
        assert_eq!([&json["p50_us"], &json["p99_us"], &json["max_us"]], [0.5, 0.99, 1.0]);
        assert_eq!(json["count"], 1000);
    }
}
