//! The settings of the object tier, and the address of its store.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use super::{Settings, SettingsError};
use crate::base::types::TIERED;

const FORMS: &str = "write s3://BUCKET/PREFIX, or file:///PATH with an absolute path";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct TierSettings {
    /// `None` for a broker without an object tier.
    pub url: Option<TierUrl>,
    pub is_read_only: bool,
    pub upload_interval: Duration,
    /// Zero to derive it from the interval.
    pub deletion_delay: Duration,
    pub asks_instance: bool,
}

/// A folder in an object store.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TierUrl {
    /// `None` for the machine's file system.
    pub bucket: Option<String>,
    /// It has no slash at either end.
    pub prefix: String,
}

impl FromStr for TierUrl {
    type Err = String;

    /// The text is never quoted, as it may hold a password.
    fn from_str(text: &str) -> Result<TierUrl, String> {
        let (scheme, rest) = text.trim().split_once("://").ok_or(FORMS)?;
        let (host, path) = rest.split_once('/').unwrap_or((rest, ""));
        let is_name = host.bytes().all(|it| it.is_ascii_alphanumeric() || b"._-".contains(&it));
        let parts = Vec::from_iter(path.split('/').filter(|it| !["", "."].contains(it)));
        let bucket = match scheme.to_ascii_lowercase().as_str() {
            "s3" if rest.contains(['@', '?']) || !is_name => {
                return Err(
                    "name only the bucket and the prefix; the keys go in AWS_ACCESS_KEY_ID \
                            and AWS_SECRET_ACCESS_KEY, and the server in AWS_ENDPOINT_URL"
                        .into(),
                );
            }
            "s3" if !host.is_empty() => Some(host.into()),
            "file" if host.is_empty() && !parts.is_empty() => None,
            _ => return Err(FORMS.into()),
        };
        if parts.contains(&"..") || path.contains(char::is_control) {
            return Err("write the path without `..` and without control characters".into());
        }
        Ok(TierUrl { bucket, prefix: parts.join("/") })
    }
}

impl fmt::Display for TierUrl {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.bucket {
            Some(bucket) => write!(out, "s3://{bucket}/{}", self.prefix),
            None => write!(out, "file:///{}", self.prefix),
        }
    }
}

impl TierSettings {
    /// How long the store keeps what the cluster has removed.
    pub fn deletion_delay(&self) -> Duration {
        if self.deletion_delay.is_zero() { 12 * self.upload_interval } else { self.deletion_delay }
    }
}

impl Settings {
    /// Gives the broker an object tier, and its topics the defaults that go with one.
    pub fn use_tier(&mut self, url: TierUrl) {
        self.tier.url = Some(url);
        self.topic_defaults.insert(TIERED.into(), (!self.tier.is_read_only).to_string());
        self.topic_defaults.entry("local.retention.ms".into()).or_insert("86400000".into());
        self.auto_create_topics &= !self.tier.is_read_only;
    }

    pub(super) fn complete_tier(&mut self) -> Result<(), SettingsError> {
        let problem = match &self.tier.url {
            None => "it needs --tier, the store to read from",
            Some(_) if self.cluster.listen.is_some() => {
                "a read replica runs on its own; remove --cluster-listen and --peers"
            }
            Some(_) if self.redis_listen.is_some() => {
                "a read replica has no tables; remove --redis-listen"
            }
            Some(_) => "",
        };
        if self.tier.is_read_only && !problem.is_empty() {
            return Err(self.origins.refuse(&["corelog.tier.read.only"], problem));
        }
        self.tier.url.clone().into_iter().for_each(|url| self.use_tier(url));
        Ok(())
    }
}

#[test]
fn an_address_is_read_as_users_write_it_and_no_secret_is_echoed() {
    let read = |text: &str| text.parse::<TierUrl>().map(|url| url.to_string());
    assert_eq!(read(" S3://logs//prod/ ").unwrap(), "s3://logs/prod");
    assert_eq!(read("s3://logs").unwrap(), "s3://logs/");
    assert_eq!(read("file:///mnt/my tier/.").unwrap(), "file:///mnt/my tier");
    for bad in ["/mnt/tier", "file://tier", "file:///", "s3://", "s3://a/../b", "s3://k:hunter/2@b"]
    {
        assert!(!read(bad).unwrap_err().contains("hunter"));
    }
}
