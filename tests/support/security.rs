//! Certificates, tokens and users, made for one test.

use std::io::Write;
use std::process::{Command, Stdio};

use kafka_protocol::messages::{SaslAuthenticateRequest, SaslHandshakeRequest};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, IsCa, KeyPair,
};

use super::{Broker, Connection, Serve, corelog};

pub const PASSWORD: &str = "correct horse";

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

fn named(name: &str) -> CertificateParams {
    let mut params = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::OrganizationName, "Tests, Inc");
    params.distinguished_name.push(DnType::CommonName, name);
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
        let (mut params, key) = (named(name), KeyPair::generate().unwrap());
        params.not_after = rcgen::date_time_ymd(last_year, 1, 1);
        (params.signed_by(&key, &self.0).unwrap().pem(), key.serialize_pem())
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
