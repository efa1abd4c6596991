//! A value for a setting, still as text, with where it came from so that an error can point there.

use super::builder::Builder;
use super::error::{Origin, SettingsError};
use super::kind::Text;
use super::setting::Setting;

pub struct Assignment {
    pub setting: &'static Setting,
    pub text: Text,
    pub origin: Origin,
}

impl Assignment {
    pub(super) fn apply(&self, builder: &mut Builder) -> Result<(), SettingsError> {
        let Assignment { setting, text, origin } = self;
        if !matches!(origin, Origin::Default) {
            builder.settings.origins.record(setting.key, origin);
            if !setting.is_secret() {
                builder.settings.given.insert(setting.key, setting.plain(text));
            }
        }
        let refuse = |problem| SettingsError::new(origin.place(setting.key), problem);
        setting.assign(text, builder).map_err(refuse)
    }
}

/// Refuses a setting that a source gives twice, under two spellings.
pub fn refuse_repeats(assignments: &[Assignment]) -> Result<(), SettingsError> {
    for (index, Assignment { setting, origin, .. }) in assignments.iter().enumerate() {
        if let Some(first) = assignments[..index].iter().find(|a| a.setting.key == setting.key) {
            let problem = format!("{} is already set by {}; remove one", setting.key, first.origin);
            return Err(SettingsError::new(origin, problem));
        }
    }
    Ok(())
}
