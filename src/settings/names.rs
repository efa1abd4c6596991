//! The spellings of settings' names, and the nearest right one to a wrong one.

use super::setting::Setting;
use super::table;

pub const VARIABLE_PREFIX: &str = "CORELOG_";

/// Every name of a setting: its key, and its flag's spelling.
pub fn spellings() -> impl Iterator<Item = (&'static str, &'static Setting)> {
    table::all().flat_map(|s| [s.key].into_iter().chain(s.flag).map(move |n| (n, s)))
}

/// The variable for a key or a flag: `CORELOG_NUM_PARTITIONS`, `CORELOG_MEMORY`.
pub fn variable(name: &str) -> String {
    format!("{VARIABLE_PREFIX}{}", fold(name))
}

/// The setting with this among its names.
pub fn exact(name: &str) -> Option<&'static Setting> {
    let wanted = fold(name);
    spellings().find(|(known, _)| fold(known) == wanted).map(|(_, setting)| setting)
}

/// Finds a setting by any of its names, or says which name is nearest.
pub fn find(name: &str) -> Result<&'static Setting, String> {
    if let Some(setting) = exact(name) {
        return Ok(setting);
    }
    let wanted = fold(name);
    if let Some(setting) = table::all().find(|s| s.topic_key().is_some_and(|k| fold(k) == wanted)) {
        return Err(format!("{name:?} is a topic's setting; the broker's is {:?}", setting.key));
    }
    // The comparison is slow for long names, and a name that is twice as long is no typo.
    let similarity = |known: &str| match wanted.len() > 2 * known.len() {
        true => 0.0,
        false => strsim::normalized_damerau_levenshtein(&fold(known), &wanted),
    };
    let (similarity, nearest) = spellings()
        .map(|(known, _)| (similarity(known), known))
        .max_by(|(a, _), (b, _)| a.total_cmp(b))
        .expect("the table is not empty");
    Err(if similarity < 0.5 {
        format!("{name:?} is not a setting that corelog has; see `corelog serve --list-settings`")
    } else {
        format!("{name:?} is not a setting; the nearest is {nearest:?}")
    })
}

/// Removes what does not tell names apart: letter case, the separator and the `corelog.` prefix.
fn fold(name: &str) -> String {
    let name = name.trim().to_ascii_uppercase().replace(['.', '-'], "_");
    name.strip_prefix(VARIABLE_PREFIX).unwrap_or(&name).to_owned()
}
