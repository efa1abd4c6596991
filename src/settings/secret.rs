//! A password or a key among the settings. It has no `Display` form, and its `Debug` form hides it.

use std::fmt;

#[derive(Clone, PartialEq)]
pub struct Secret(String);

impl Secret {
    /// `None` for an empty text, which counts as not set.
    pub fn new(text: &str) -> Option<Secret> {
        (!text.is_empty()).then(|| Secret(text.into()))
    }

    pub fn reveal(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[hidden]")
    }
}
