//! Telling a gain from noise.

/// The pairs of runs in a trial. A change with no effect wins all of them once in 64 trials.
pub const PAIRS: usize = 6;
/// A smaller gain is not worth changing a setting for.
const LEAST_GAIN: f64 = 1.1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Undecided,
    Adopted,
    Rejected,
}

impl Verdict {
    /// From the gain in each pair so far. One lost pair ends a trial, as does a run with no result.
    pub fn of(gains: &[f64]) -> Verdict {
        if !gains.iter().all(|&gain| gain.is_finite() && gain > 1.0) {
            Verdict::Rejected
        } else if gains.len() < PAIRS {
            Verdict::Undecided
        } else if median(gains) >= LEAST_GAIN {
            Verdict::Adopted
        } else {
            Verdict::Rejected
        }
    }

    pub fn describe(self) -> &'static str {
        match self {
            Verdict::Undecided => "out of time",
            Verdict::Adopted => "adopted",
            Verdict::Rejected => "no clear gain",
        }
    }
}

/// The lower median, which is not a number if there are no gains.
pub fn median(gains: &[f64]) -> f64 {
    let mut sorted = gains.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted.get(sorted.len().saturating_sub(1) / 2).copied().unwrap_or(f64::NAN)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_large_gain_in_every_pair_is_adopted() {
        assert_eq!(Verdict::of(&[1.2, 1.01, 1.3, 1.1, 1.15, 1.2]), Verdict::Adopted);
        assert_eq!(Verdict::of(&[1.02, 1.01, 1.9, 1.03, 1.02, 1.8]), Verdict::Rejected);
        assert_eq!(Verdict::of(&[2.0, 0.99]), Verdict::Rejected);
        assert_eq!(Verdict::of(&[f64::INFINITY]), Verdict::Rejected);
        assert_eq!(Verdict::of(&[2.0; PAIRS - 1]), Verdict::Undecided);
    }
}
