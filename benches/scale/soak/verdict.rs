//! Whether a soak stayed flat. Medians are compared, so one slow window decides nothing.

use std::fmt;

use crate::rig::median;

/// The windows at the start of a life in which its caches fill.
const WARM_UP: usize = 2;

pub struct Window {
    pub megabytes_per_second: f64,
    pub p99_ms: f64,
    pub resident_mib: f64,
    pub descriptors: f64,
    pub disk_mib: f64,
}

impl Window {
    pub const HEADING: &str = "     MB/s   p99 ms  RSS MiB  descriptors  disk MiB";
}

impl fmt::Display for Window {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Window { megabytes_per_second: rate, p99_ms, resident_mib, descriptors, disk_mib } =
            self;
        write!(f, "{rate:9.1}{p99_ms:9.1}{resident_mib:9.0}{descriptors:13.0}{disk_mib:10.0}")
    }
}

/// A quantity is flat while its later value is at most `earlier * factor + slack`.
struct Quantity {
    name: &'static str,
    of: fn(&Window) -> f64,
    factor: f64,
    slack: f64,
}

const QUANTITIES: [Quantity; 4] = [
    Quantity { name: "RSS MiB", of: |it| it.resident_mib, factor: 1.1, slack: 4.0 },
    Quantity { name: "descriptors", of: |it| it.descriptors, factor: 1.1, slack: 4.0 },
    Quantity { name: "p99 ms", of: |it| it.p99_ms, factor: 1.5, slack: 2.0 },
    Quantity { name: "disk MiB", of: |it| it.disk_mib, factor: 1.15, slack: 64.0 },
];

/// Prints each comparison.
pub fn is_flat(lives: &[Vec<Window>], wanted_rate: f64) -> bool {
    let warm: Vec<_> = lives.iter().map(|life| &life[WARM_UP..]).collect();
    let (windows, third) = (warm[0].len(), warm.len().div_ceil(3));
    let (early, late) = (..windows.div_ceil(3), windows - windows.div_ceil(3)..);
    let starts = warm.iter().flat_map(|life| &life[early]).collect();
    let ends = warm.iter().flat_map(|life| &life[late.clone()]).collect();
    let first = warm[..third].iter().copied().flatten().collect();
    let last = warm[warm.len() - third..].iter().copied().flatten().collect();
    let spans: [(_, [Vec<&Window>; 2]); 2] =
        [("early to late in a life", [starts, ends]), ("first to last lives", [first, last])];

    let mut all_flat = true;
    for (span, sides) in &spans {
        println!(" {span}");
        for Quantity { name, of, factor, slack } in QUANTITIES {
            let [earlier, later] = sides
                .each_ref()
                .map(|side| median(&mut Vec::from_iter(side.iter().copied().map(of))));
            let flat = later <= earlier * factor + slack;
            println!(
                "  {name}: {earlier:.1} to {later:.1}, {}",
                if flat { "flat" } else { "GROWING" }
            );
            all_flat &= flat;
        }
    }
    let rates = lives.iter().flatten().map(|it| it.megabytes_per_second);
    let rate = median(&mut Vec::from_iter(rates));
    let held = rate >= 0.95 * wanted_rate;
    println!(" median rate: {rate:.1} MB/s, {}", if held { "as asked" } else { "TOO LOW" });
    all_flat && held
}
