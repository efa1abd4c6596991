//! `corelog placement show`: each core's partitions, and their load.

use anyhow::Result;

use crate::base::types::printable;
use crate::base::types::units::format_size;
use crate::tools::cli::output::{print, print_table};
use crate::tools::queries::load::LoadSample;
use crate::tools::queries::rates::{Activity, CoreRates};

pub fn print_load(sample: &LoadSample) -> Result<()> {
    let size = |bytes: f64| format_size(bytes as u64);
    let cores = sample.activity.cores.iter().map(|CoreRates { cpu, rates }| {
        [
            cpu.core.to_string(),
            cpu.shard.to_string(),
            rates.partitions.to_string(),
            rates.shown_cpu_share(),
            size(rates.in_bytes_per_second),
            size(rates.out_bytes_per_second),
            rates.shown_cross_core_share(),
        ]
    });
    print_table(["CORE", "SHARD", "PARTITIONS", "CPU", "IN/S", "OUT/S", "CROSS-CORE"], cores)?;
    let partitions = sample.partitions.iter().map(|it| {
        [
            it.cpu.core.to_string(),
            it.cpu.shard.to_string(),
            printable(&it.topic),
            it.partition.to_string(),
            if it.pinned { "yes" } else { "no" }.to_owned(),
            size(it.in_bytes_per_second),
            size(it.out_bytes_per_second),
            format!("{:.0}", it.operations_per_second),
            printable(&it.dir),
        ]
    });
    let header =
        ["CORE", "SHARD", "TOPIC", "PARTITION", "PINNED", "IN/S", "OUT/S", "OPS/S", "DRIVE"];
    if !sample.partitions.is_empty() {
        print("")?;
        print_table(header, partitions)?;
    }
    let Activity { total, seconds, .. } = &sample.activity;
    let share = total.shown_cross_core_share();
    print(match total.cross_core_share {
        Some(_) => format!("\n{share} of record bytes crossed cores, over {seconds:.1}s."),
        None => format!("\nNo records were produced or fetched in {seconds:.1}s."),
    })
}
