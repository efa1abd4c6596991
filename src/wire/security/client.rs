//! How a command secures its connections, from flags or from a client's properties.
//!
//! Both Java's keys and librdkafka's are read. Keys about other things are ignored.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, anyhow, bail};
use rustls::ClientConfig;

use super::certificates::Source;
use super::revocation::Revocations;
use super::tls;
use super::trust::Trust;
use crate::settings::{
    Mechanism, Passwords, Protocol, Secret, check_store_type, checks_host_names,
};

const HOST_NAMES: &str = "ssl.endpoint.identification.algorithm";

#[derive(Clone, Default)]
pub struct Security {
    pub tls: Option<Arc<ClientConfig>>,
    pub login: Option<Login>,
}

#[derive(Clone)]
pub struct Login {
    /// `None` for the best that the broker has for a password.
    pub mechanism: Option<Mechanism>,
    pub user: String,
    /// A password, or a token.
    pub secret: String,
    /// What the first broker offered, so that later connections need not ask.
    pub offered: Arc<OnceLock<Vec<Mechanism>>>,
}

/// A client's security settings. A properties file fills them in first, and flags override it.
#[derive(Default)]
pub struct Choices {
    pub bootstrap: Option<String>,
    pub protocol: Protocol,
    pub authority: Option<Source>,
    pub certificate: Option<Source>,
    /// `None` if it is with the certificate.
    pub key: Option<Source>,
    /// For a key that a flag names.
    pub key_password: Option<Secret>,
    pub skips_host_name: bool,
    pub mechanism: Option<Mechanism>,
    pub user: Option<String>,
    pub secret: Option<String>,
}

impl Choices {
    pub fn from_properties(properties: &HashMap<String, String>) -> Result<Choices> {
        let first = |keys: &[&str]| {
            keys.iter().find_map(|key| properties.get(*key).filter(|it| !it.is_empty()).cloned())
        };
        let bootstrap = first(&["bootstrap.servers", "metadata.broker.list"]);
        let protocol = first(&["security.protocol"]).map(|it| it.parse::<Protocol>()).transpose();
        let protocol =
            protocol.map_err(|it| anyhow!("security.protocol: {it}"))?.unwrap_or_default();
        let mut choices = Choices { bootstrap, protocol, ..Choices::default() };
        let secret = |key| first(&[key]).and_then(|it| Secret::new(&it));
        let source = |files: &[&str], texts: &[&str], passwords: &Passwords| {
            let file = first(files).map(|path| Source::open(Path::new(&path), passwords));
            let text = || first(texts).map(|text| Source::from_pem(texts[0], &text, passwords));
            file.or_else(text).transpose()
        };
        choices.key_password = secret("ssl.key.password");
        if let Some(algorithm) = properties.get(HOST_NAMES) {
            let checks =
                checks_host_names(algorithm).map_err(|it| anyhow!("{HOST_NAMES}: {it}"))?;
            choices.skips_host_name = !checks;
        }
        if protocol.has_tls {
            for key in ["ssl.keystore.type", "ssl.truststore.type"] {
                let name = first(&[key]).unwrap_or_default();
                check_store_type(&name).map_err(|it| anyhow!("{key}: {it}"))?;
            }
            choices.authority = source(
                &["ssl.truststore.location", "ssl.ca.location"],
                &["ssl.truststore.certificates", "ssl.ca.pem"],
                &Passwords { store: secret("ssl.truststore.password"), key: None },
            )?;
            let own = Passwords {
                store: secret("ssl.keystore.password"),
                key: choices.key_password.clone(),
            };
            choices.certificate = source(
                &["ssl.keystore.location", "ssl.certificate.location"],
                &["ssl.keystore.certificate.chain", "ssl.certificate.pem"],
                &own,
            )?;
            choices.key =
                source(&["ssl.key.location"], &["ssl.keystore.key", "ssl.key.pem"], &own)?;
        }
        if protocol.has_login {
            let mechanism = first(&["sasl.mechanism", "sasl.mechanisms"]).map(|it| it.parse());
            choices.mechanism =
                mechanism.transpose().map_err(|it| anyhow!("sasl.mechanism: {it}"))?;
            let jaas = first(&["sasl.jaas.config"]).unwrap_or_default();
            choices.user = first(&["sasl.username"]).or_else(|| jaas_option(&jaas, "username"));
            choices.secret = first(&["sasl.password"]).or_else(|| jaas_option(&jaas, "password"));
            let endpoint = first(&["sasl.oauthbearer.token.endpoint.url"]).unwrap_or_default();
            if let Some(path) = endpoint.strip_prefix("file:") {
                choices.secret = Some(read_secret(Path::new(path))?);
            }
        }
        Ok(choices)
    }

    pub fn finish(self) -> Result<Security> {
        let tls = self.protocol.has_tls.then(|| self.tls()).transpose()?;

        let Choices { protocol, mechanism, user, secret, .. } = self;
        let login = match (user, secret, mechanism) {
            _ if !protocol.has_login => None,
            (user, Some(secret), Some(Mechanism::Oauth)) | (user @ Some(_), Some(secret), _) => {
                let (user, offered) = (user.unwrap_or_default(), Arc::default());
                Some(Login { mechanism, user, secret, offered })
            }
            (_, None, Some(Mechanism::Oauth)) => {
                bail!("there is no token; fetch one, and give it with --token-file")
            }
            (None, ..) => bail!("a login needs a user; give --user"),
            (Some(_), None, _) => {
                bail!("a login needs a password; give --password-file, or set CORELOG_PASSWORD")
            }
        };
        Ok(Security { tls, login })
    }

    fn tls(&self) -> Result<Arc<ClientConfig>> {
        let trust = match &self.authority {
            Some(source) => Trust::of(source, Revocations::default())?,
            None => Trust::system(),
        };
        if self.skips_host_name {
            tracing::warn!(
                "{HOST_NAMES} turns off the check of host names, so anyone with a certificate from \
                 a trusted authority can pose as the broker"
            );
        }
        let own = self.certificate.as_ref().map(|it| it.with_key(self.key.as_ref().unwrap_or(it)));
        tls::client(trust.in_servers(!self.skips_host_name)?, own.transpose()?.map(Arc::new))
    }
}

pub fn read_secret(path: &Path) -> Result<String> {
    first_line(&super::certificates::read(path)?).with_context(|| path.display().to_string())
}

/// A password or a token, however its file was saved.
pub fn first_line(contents: &[u8]) -> Result<String> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(contents);
    match text.split(['\r', '\n']).next().unwrap_or_default() {
        line if is_malformed || line.contains('\0') => bail!("it is not text; save it as UTF-8"),
        "" => bail!("its first line is empty; put the secret there"),
        line => Ok(line.into()),
    }
}

fn jaas_option(config: &str, name: &str) -> Option<String> {
    let option = r#"(?s)(\w+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)'|([^\s;]+))"#;
    let [option, escape] = [option, r"\\(.)"].map(|it| regex::Regex::new(it).expect("it is valid"));
    let found = option.captures_iter(config).find(|found| &found[1] == name)?;
    let value = found.iter().skip(2).flatten().next()?;
    Some(escape.replace_all(value.as_str(), "$1").into())
}

#[test]
fn a_jaas_option_may_be_quoted_and_may_hold_another() {
    let config = r#"a.B required password = "username=x \"; y" username='ada' token=t;"#;

    assert_eq!(jaas_option(config, "username").unwrap(), "ada");
    assert_eq!(jaas_option(config, "password").unwrap(), "username=x \"; y");
    assert_eq!(jaas_option(config, "token").unwrap(), "t");
}
