//! Certificates, tokens and users, made for one test.

use std::io::Write;
use std::process::{Command, Stdio};

use kafka_protocol::messages::{SaslAuthenticateRequest, SaslHandshakeRequest};
use rcgen::{
    BasicConstraints, CertificateParams, CertificateRevocationListParams, CertifiedIssuer,
    DistinguishedName, DnType, IsCa, KeyIdMethod, KeyPair, RevokedCertParams, date_time_ymd,
};

use super::{Broker, Connection, Serve, corelog};

pub const PASSWORD: &str = "correct horse";

#[allow(deprecated, reason = "it is what the broker uses")]
pub fn provider() -> std::sync::Arc<rustls::crypto::CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

/// For loopback. The name is also the serial number.
pub fn named(name: &str) -> CertificateParams {
    let mut params = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::OrganizationName, "Tests, Inc");
    params.distinguished_name.push(DnType::CommonName, name);
    params.serial_number = Some(name.as_bytes().to_vec().into());
    params
}

impl Authority {
    pub fn new(name: &str) -> Authority {
        let mut params = named(name);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Authority(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    pub fn pem(&self) -> String {
        self.0.pem()
    }

    /// A certificate for loopback, and its key.
    pub fn issue(&self, name: &str, last_year: i32) -> (String, String) {
        let mut params = named(name);
        params.not_after = date_time_ymd(last_year, 1, 1);
        self.sign(&params)
    }

    pub fn sign(&self, params: &CertificateParams) -> (String, String) {
        let key = KeyPair::generate().unwrap();
        (params.signed_by(&key, &self.0).unwrap().pem(), key.serialize_pem())
    }

    /// The authority's own key.
    pub fn key(&self) -> String {
        self.0.key().serialize_pem()
    }

    /// A revocation list with the certificates of these names. A longer one counts as newer.
    pub fn revoke(&self, names: &[&str]) -> String {
        let revoked = |name: &&str| RevokedCertParams {
            serial_number: name.as_bytes().to_vec().into(),
            revocation_time: date_time_ymd(2020, 1, 1),
            reason_code: None,
            invalidity_date: None,
        };
        let list = CertificateRevocationListParams {
            this_update: date_time_ymd(2020, 1, 1),
            next_update: date_time_ymd(2200, 1, 1),
            crl_number: (1 + names.len() as u64).into(),
            issuing_distribution_point: None,
            revoked_certs: names.iter().map(revoked).collect(),
            key_identifier_method: KeyIdMethod::Sha256,
        };
        list.signed_by(&self.0).unwrap().pem().unwrap()
    }
}

/// Runs a command with `input`, and returns its output or else its error.
pub fn outcome(mut command: Command, input: &[u8]) -> Result<String, String> {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let (mut child, input) = (command.spawn().unwrap(), input.to_vec());
    let mut stdin = child.stdin.take().unwrap();
    std::thread::spawn(move || stdin.write_all(&input));
    let output = child.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

impl Serve {
    /// In the directory that the broker and [`Broker::try_with`] run in.
    pub fn file(self, name: &str, contents: impl AsRef<[u8]>) -> Serve {
        std::fs::write(self.path(name), contents).unwrap();
        self
    }

    /// Writes `NAME.crt` and `NAME.key`.
    pub fn certificate(self, authority: &Authority, name: &str, last_year: i32) -> Serve {
        let (certificate, key) = authority.issue(name, last_year);
        self.file(&format!("{name}.crt"), certificate).file(&format!("{name}.key"), key)
    }

    /// With `ca.crt` for clients to trust.
    pub fn tls(self, authority: &Authority) -> Serve {
        let serve = self.file("ca.crt", authority.pem()).certificate(authority, "broker", 2200);
        serve.args(&["--tls-cert", "broker.crt", "--tls-key", "broker.key"])
    }

    pub fn set(self, pairs: &[&str]) -> Serve {
        pairs.iter().fold(self, |serve, pair| serve.args(&["--set", pair]))
    }

    /// Adds users with [`PASSWORD`], before the first start.
    pub fn users(self, names: &[&str]) -> Serve {
        for name in names {
            let mut command = corelog();
            command.args(["user", "add", name, "--password-stdin", "--data-dir"]);
            command.arg(&self.data_dirs[0]);
            outcome(command, format!("{PASSWORD}\r\n").as_bytes()).unwrap();
        }
        self
    }

    /// With logins and ACLs. `admin` is a super user, and `ada` may do nothing yet.
    pub fn guarded(self) -> Serve {
        self.users(&["admin", "ada"]).set(&[
            "sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
            "authorizer.enabled=true",
            "super.users=User:admin",
        ])
    }
}

impl Broker {
    /// Runs a client command, with [`PASSWORD`] at hand.
    pub fn try_with(&self, line: &str, input: &str) -> Result<String, String> {
        let mut command = corelog();
        command.current_dir(self.serve.path("")).env("CORELOG_PASSWORD", PASSWORD);
        command.env("CORELOG_BOOTSTRAP", self.address()).args(line.split_whitespace());
        outcome(command, input.as_bytes())
    }

    pub fn try_run(&self, line: &str) -> Result<String, String> {
        self.try_with(line, "")
    }

    /// The listener must have PLAIN, and no TLS.
    #[track_caller]
    pub fn connect_as(&self, user: &str) -> Connection {
        let mut client = self.connect();
        assert_eq!(client.log_in("PLAIN", format!("\0{user}\0{PASSWORD}")), 0);
        client
    }

    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        super::wait_until(text, || self.process.stderr().contains(text));
    }
}

impl Connection {
    /// A login of one message. Returns the error code.
    pub fn log_in(&mut self, mechanism: &'static str, message: String) -> i16 {
        match self
            .call(1, &SaslHandshakeRequest::default().with_mechanism(mechanism.into()))
            .error_code
        {
            0 => {
                self.call(2, &SaslAuthenticateRequest::default().with_auth_bytes(message.into()))
                    .error_code
            }
            code => code,
        }
    }
}
