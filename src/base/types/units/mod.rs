//! Sizes, durations and CPU lists, as people write and read them.

#[cfg(feature = "broker")]
mod parse;

#[cfg(feature = "broker")]
pub use parse::*;

pub const KIB: u64 = 1 << 10;
pub const MIB: u64 = 1 << 20;
pub const GIB: u64 = 1 << 30;
pub const TIB: u64 = 1 << 40;

/// Shows bytes in the largest binary unit that fits, to one decimal place: `512KiB`, `1.5GiB`.
pub fn format_size(bytes: u64) -> String {
    let units = [(TIB, "TiB"), (GIB, "GiB"), (MIB, "MiB"), (KIB, "KiB")];
    match units.into_iter().find(|&(scale, _)| bytes >= scale) {
        Some((scale, unit)) if bytes.is_multiple_of(scale) => format!("{}{unit}", bytes / scale),
        Some((scale, unit)) => format!("{:.1}{unit}", bytes as f64 / scale as f64),
        None => format!("{bytes}B"),
    }
}

/// Shows CPU ids with runs as ranges: `0-1,4-7`.
pub fn format_cpu_list(cpus: &[usize]) -> String {
    let runs = cpus.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    runs.collect::<Vec<_>>().join(",")
}

#[test]
fn sizes_are_shown_in_the_largest_unit() {
    let shown = [0, 1023, 512 * KIB, 3 * GIB / 2, MIB + 12].map(format_size);
    assert_eq!(shown, ["0B", "1023B", "512KiB", "1.5GiB", "1.0MiB"]);
}
