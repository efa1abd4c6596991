//! Logging a new connection in.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use kafka_protocol::messages::{SaslAuthenticateRequest, SaslHandshakeRequest};

use super::connection::Connection;
use super::error::{ClientError, Rejection, Result, check};
use crate::settings::Mechanism;
use crate::wire::security::client::Login;
use crate::wire::security::scram::{ScramClient, random_bytes};

impl Connection {
    /// Returns the broker's mechanisms, and stays logged out, if `mechanism` is not among them.
    /// With `None` it only asks for them.
    pub(super) fn log_in(
        &mut self,
        login: &Login,
        mechanism: Option<Mechanism>,
    ) -> Result<Option<Vec<Mechanism>>> {
        let name = mechanism.map(|it| it.to_string()).unwrap_or_default();
        let handshake = SaslHandshakeRequest::default().with_mechanism(name.into());
        let response = self.call(&handshake)?;
        match Rejection::check(response.error_code, None).map_err(|it| it.code) {
            Ok(()) => {}
            Err(kafka_protocol::ResponseError::UnsupportedSaslMechanism) => {
                return Ok(Some(
                    response.mechanisms.iter().filter_map(|it| it.parse().ok()).collect(),
                ));
            }
            Err(_) => return Err(self.access_error("it takes no login; connect without one")),
        }
        let Login { user, secret, .. } = login;
        match mechanism.ok_or_else(|| self.not_kafka("it agrees to a mechanism without a name"))? {
            Mechanism::Plain => drop(self.authenticate(format!("\0{user}\0{secret}"))?),
            Mechanism::Oauth => {
                // Kafka's refusal is a message, which the client confirms to get the error.
                if !self.authenticate(format!("n,,\x01auth=Bearer {secret}\x01\x01"))?.is_empty() {
                    self.authenticate("\x01".into())?;
                }
            }
            Mechanism::Scram(scram) => {
                let client = ScramClient::new(scram, user, STANDARD.encode(random_bytes()));
                let proved = client.prove(secret.as_bytes(), &self.authenticate(client.first())?);
                let (proof, expected) = proved.ok_or_else(|| self.not_kafka("a bad challenge"))?;
                if self.authenticate(proof)? != expected {
                    return Err(
                        self.access_error("it does not know the password; check the address")
                    );
                }
            }
        }
        Ok(None)
    }

    fn authenticate(&mut self, message: String) -> Result<String> {
        let response =
            self.call(&SaslAuthenticateRequest::default().with_auth_bytes(message.into()))?;
        check(response.error_code, &response.error_message, format!("log in to {}", self.address))?;
        Ok(String::from_utf8_lossy(&response.auth_bytes).into())
    }

    pub(super) fn access_error(&self, problem: impl Into<String>) -> ClientError {
        ClientError::Insecure { address: self.address.clone(), problem: problem.into() }
    }
}
