//! The broker's side of a login, one message at a time.

use super::oauth::{Token, Tokens};
use super::scram::{self, Challenge};
use crate::base::access::Access;
use crate::settings::Mechanism;

const MALFORMED: &str = "the message is malformed, or asks to act as another user";
pub const WRONG_PASSWORD: &str = "the user name or the password is wrong";

pub struct Exchange {
    mechanism: Mechanism,
    challenge: Option<Challenge>,
    /// Who the client says it is, once that is known.
    pub user: String,
    pub token: Option<Token>,
}

pub enum Step {
    More(String),
    Done(String),
}

impl Exchange {
    pub fn new(mechanism: Mechanism) -> Exchange {
        Exchange { mechanism, challenge: None, user: String::new(), token: None }
    }

    /// The reply, or why the login has failed.
    pub fn step(
        &mut self,
        message: &[u8],
        access: &Access,
        enabled: &[Mechanism],
        tokens: Option<&Tokens>,
    ) -> Result<Step, &'static str> {
        let message = str::from_utf8(message).map_err(|_| MALFORMED)?;
        match (self.mechanism, &self.challenge) {
            (_, Some(challenge)) => challenge.finish(message).map(Step::Done).ok_or(WRONG_PASSWORD),
            (Mechanism::Scram(scram), None) => {
                let (challenge, reply) = Challenge::new(scram, access, message).ok_or(MALFORMED)?;
                (self.user, self.challenge) = (challenge.user.clone(), Some(challenge));
                Ok(Step::More(reply))
            }
            (Mechanism::Plain, None) => {
                let [acting, user, password] = message.split('\0').collect::<Vec<_>>()[..] else {
                    return Err(MALFORMED);
                };
                self.user = user.into();
                let is_right = scram::check_password(access, enabled, user, password.as_bytes());
                self.as_itself(acting)
                    .and_then(|done| is_right.then_some(done).ok_or(WRONG_PASSWORD))
            }
            (Mechanism::Oauth, None) => {
                let (acting, token) = bearer(message).ok_or(MALFORMED)?;
                let (user, token) = tokens.ok_or(MALFORMED)?.check(token)?;
                (self.user, self.token) = (user, Some(token));
                self.as_itself(acting)
            }
        }
    }

    /// Who the client says it is, if that is a user with a password or the subject of a good token.
    pub fn known_user(&self, access: &Access) -> Option<&str> {
        let is_known = match self.mechanism {
            Mechanism::Oauth => !self.user.is_empty(),
            Mechanism::Plain | Mechanism::Scram(_) => access.has_user(&self.user),
        };
        is_known.then_some(&self.user)
    }

    fn as_itself(&self, acting: &str) -> Result<Step, &'static str> {
        let is_itself = acting.is_empty() || acting == self.user;
        if is_itself { Ok(Step::Done(String::new())) } else { Err(MALFORMED) }
    }
}

/// Whom the client wants to act as, and its token, by RFC 7628.
fn bearer(message: &str) -> Option<(&str, &str)> {
    let mut parts = message.split('\x01');
    let acting = parts.next()?.strip_prefix("n,")?.strip_suffix(',')?;
    let (scheme, token) = parts.find_map(|part| part.strip_prefix("auth="))?.split_once(' ')?;
    let acting = acting.strip_prefix("a=").unwrap_or(acting);
    scheme.eq_ignore_ascii_case("bearer").then_some((acting, token.trim()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::access::{Edit, Scram};

    #[test]
    fn a_password_in_the_place_of_the_name_is_not_taken_for_a_user() {
        let stored = scram::credential(Scram::Sha512, b"salted", b"salt", 1);
        let edit = Edit::Credential("ada".into(), Scram::Sha512, Some(stored));
        let access = Access::from(vec![edit]);
        for (message, named) in [("\0ada\0wrong", Some("ada")), ("\0secret\0ada", None)] {
            let mut exchange = Exchange::new(Mechanism::Plain);

            assert!(exchange.step(message.as_bytes(), &access, &[], None).is_err());

            assert_eq!(exchange.known_user(&access), named);
        }
    }
}
