//! The result of one check.

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Ok,
    /// Worth knowing, and often right as it is.
    Note,
    /// The broker runs, but slower or with less capacity than it could.
    Warning,
    Failure,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    #[serde(serialize_with = "snake_case")]
    pub check: &'static str,
    pub status: Status,
    pub detail: String,
    /// There is one unless the status is `Ok`.
    pub fix: Option<String>,
}

fn snake_case<S: serde::Serializer>(name: &str, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&name.to_lowercase().replace('/', "").replace(' ', "_"))
}

impl Finding {
    pub(super) fn ok(check: &'static str, detail: impl Into<String>) -> Finding {
        Finding { check, status: Status::Ok, detail: detail.into(), fix: None }
    }

    pub(super) fn but(self, status: Status, fix: impl Into<String>) -> Finding {
        Finding { status, fix: Some(fix.into()), ..self }
    }

    pub(super) fn but_if(self, is_so: bool, status: Status, fix: impl Into<String>) -> Finding {
        if is_so { self.but(status, fix) } else { self }
    }
}
