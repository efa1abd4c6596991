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
        if !matches!(self.origin, Origin::Default) {
            builder.settings.given.insert(self.setting.key, self.setting.plain(&self.text));
        }
        self.setting.assign(&self.text, builder).map_err(|problem| match self.origin {
            Origin::Variable(_) | Origin::Flag(_) => SettingsError::new(&self.origin, problem),
            _ => SettingsError::new(format!("{}: {}", self.origin, self.setting.key), problem),
        })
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
