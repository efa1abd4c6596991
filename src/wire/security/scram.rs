//! SCRAM, by RFC 5802: salted passwords, and both ends of the exchange.
//!
//! As in Kafka, names and passwords are taken as they are, without SASLprep.

use std::num::NonZeroU32;
use std::ops::RangeInclusive;
use std::sync::LazyLock;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use ring::rand::{SystemRandom, generate};
use ring::{digest, hmac, pbkdf2};
use subtle::ConstantTimeEq;

use crate::base::access::{Access, Credential, Scram};
use crate::settings::Mechanism;

/// Kafka's bounds. The least is also the usual number.
pub const ITERATIONS: RangeInclusive<u32> = 4096..=16384;

pub fn random_bytes() -> [u8; 24] {
    generate(&SystemRandom::new()).expect("the kernel has random numbers").expose()
}

fn algorithm(scram: Scram) -> hmac::Algorithm {
    match scram {
        Scram::Sha256 => hmac::HMAC_SHA256,
        Scram::Sha512 => hmac::HMAC_SHA512,
    }
}

fn sign(scram: Scram, key: &[u8], text: &[u8]) -> Vec<u8> {
    hmac::sign(&hmac::Key::new(algorithm(scram), key), text).as_ref().to_vec()
}

fn hash(scram: Scram, bytes: &[u8]) -> Vec<u8> {
    digest::digest(algorithm(scram).digest_algorithm(), bytes).as_ref().to_vec()
}

fn xor(a: &[u8], b: &[u8]) -> Vec<u8> {
    a.iter().zip(b).map(|(a, b)| a ^ b).collect()
}

pub fn hash_len(scram: Scram) -> usize {
    algorithm(scram).digest_algorithm().output_len()
}

pub fn salted(scram: Scram, password: &[u8], salt: &[u8], iterations: u32) -> Vec<u8> {
    let algorithm = match scram {
        Scram::Sha256 => pbkdf2::PBKDF2_HMAC_SHA256,
        Scram::Sha512 => pbkdf2::PBKDF2_HMAC_SHA512,
    };
    let (mut out, iterations) = (vec![0; hash_len(scram)], NonZeroU32::new(iterations));
    pbkdf2::derive(algorithm, iterations.unwrap_or(NonZeroU32::MIN), salt, password, &mut out);
    out
}

pub fn credential(scram: Scram, salted: &[u8], salt: &[u8], iterations: u32) -> Credential {
    let stored_key = hash(scram, &sign(scram, salted, b"Client Key"));
    let server_key = sign(scram, salted, b"Server Key");
    Credential { salt: salt.to_vec(), iterations, stored_key, server_key }
}

/// The user's credential, or a decoy that nothing matches, so that replies do not reveal who
/// exists.
fn credential_or_decoy(access: &Access, user: &str, scram: Scram) -> Credential {
    static SECRET: LazyLock<[u8; 24]> = LazyLock::new(random_bytes);
    access.credential(user, scram).cloned().unwrap_or_else(|| {
        let salt = sign(scram, &*SECRET, user.as_bytes());
        credential(scram, &random_bytes(), &salt[..SECRET.len()], *ITERATIONS.start())
    })
}

/// For logins that send the password itself. Kafka's tools change one hash at a time, so one that
/// no SCRAM login uses may be of an old password, and never suffices.
pub fn check_password(access: &Access, enabled: &[Mechanism], user: &str, password: &[u8]) -> bool {
    let is_enabled = |scram: &Scram| enabled.contains(&Mechanism::Scram(*scram));
    let stored = Scram::ALL.into_iter().filter(|scram| access.credential(user, *scram).is_some());
    let checked: Vec<_> = match Scram::ALL.iter().any(is_enabled) {
        true => stored.filter(is_enabled).take(1).collect(),
        false => stored.collect(),
    };
    // Hash a password for an unknown user too, so that timing does not reveal who exists.
    let first = checked.first().copied().or(Scram::ALL.into_iter().find(is_enabled));
    let mut all =
        [first.unwrap_or(Scram::Sha256)].into_iter().chain(checked.iter().copied().skip(1));
    all.all(|scram| has_hash_of(access, user, scram, password)) && !checked.is_empty()
}

fn has_hash_of(access: &Access, user: &str, scram: Scram, password: &[u8]) -> bool {
    let Credential { salt, iterations, stored_key, .. } = credential_or_decoy(access, user, scram);
    let given = credential(scram, &salted(scram, password, &salt, iterations), &salt, iterations);
    given.stored_key.ct_eq(&stored_key).into()
}

/// The value of the attribute that `message` has in this place.
fn field<'a>(message: &'a str, place: usize, name: &str) -> Option<&'a str> {
    message.split(',').nth(place)?.strip_prefix(name)
}

/// The server, between the client's two messages.
pub struct Challenge {
    pub user: String,
    scram: Scram,
    credential: Credential,
    header: String,
    nonce: String,
    transcript: String,
}

impl Challenge {
    /// Returns it with the reply, or `None` if `first` is malformed or asks to act as someone else.
    pub fn new(scram: Scram, access: &Access, first: &str) -> Option<(Challenge, String)> {
        let (binding, rest) = first.split_once(',')?;
        let (acting, bare) = rest.split_once(',')?;
        let (name, nonce) = (field(bare, 0, "n=")?, field(bare, 1, "r=")?);
        let is_itself = acting.is_empty() || acting.strip_prefix("a=") == Some(name);
        if !["n", "y"].contains(&binding) || !is_itself || bare.contains(",tokenauth=true") {
            return None;
        }
        let user = name.replace("=2C", ",").replace("=3D", "=");
        let credential = credential_or_decoy(access, &user, scram);
        let nonce = format!("{nonce}{}", STANDARD.encode(random_bytes()));
        let (salt, iterations) = (STANDARD.encode(&credential.salt), credential.iterations);
        let reply = format!("r={nonce},s={salt},i={iterations}");
        let (header, transcript) = (format!("{binding},{acting},"), format!("{bare},{reply}"));
        Some((Challenge { user, scram, credential, header, nonce, transcript }, reply))
    }

    /// The last reply, if the client has proved that it knows the password.
    pub fn finish(&self, last: &str) -> Option<String> {
        let (scram, Credential { stored_key, server_key, .. }) = (self.scram, &self.credential);
        let (signed, proof) = last.rsplit_once(",p=")?;
        let (proof, header) = (STANDARD.decode(proof).ok()?, STANDARD.encode(&self.header));
        // librdkafka before 2.6.1 puts its own nonce in front once more.
        if field(signed, 0, "c=")? != header || !field(signed, 1, "r=")?.ends_with(&self.nonce) {
            return None;
        }
        let transcript = format!("{},{signed}", self.transcript);
        let client_key = xor(&proof, &sign(scram, stored_key, transcript.as_bytes()));
        bool::from(hash(scram, &client_key).ct_eq(stored_key)).then(|| {
            format!("v={}", STANDARD.encode(sign(scram, server_key, transcript.as_bytes())))
        })
    }
}

/// The client.
pub struct ScramClient {
    scram: Scram,
    nonce: String,
    bare: String,
}

impl ScramClient {
    pub fn new(scram: Scram, user: &str, nonce: String) -> ScramClient {
        let name = user.replace('=', "=3D").replace(',', "=2C");
        ScramClient { scram, bare: format!("n={name},r={nonce}"), nonce }
    }

    pub fn first(&self) -> String {
        format!("n,,{}", self.bare)
    }

    /// The second message, and what a server that has the credential replies to it.
    pub fn prove(&self, password: &[u8], challenge: &str) -> Option<(String, String)> {
        let nonce = field(challenge, 0, "r=").filter(|nonce| nonce.starts_with(&self.nonce))?;
        let salt = STANDARD.decode(field(challenge, 1, "s=")?).ok()?;
        let iterations =
            field(challenge, 2, "i=")?.parse().ok().filter(|n| ITERATIONS.contains(n))?;
        let (scram, signed) = (self.scram, format!("c=biws,r={nonce}"));
        let salted = salted(scram, password, &salt, iterations);
        let Credential { stored_key, server_key, .. } =
            credential(scram, &salted, &salt, iterations);
        let transcript = format!("{},{challenge},{signed}", self.bare);
        let signature = |key| sign(scram, key, transcript.as_bytes());
        let proof = xor(&sign(scram, &salted, b"Client Key"), &signature(&stored_key));
        let expected = format!("v={}", STANDARD.encode(signature(&server_key)));
        Some((format!("{signed},p={}", STANDARD.encode(proof)), expected))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::access::Edit;

    /// The figures are those of RFC 7677, section 3.
    #[test]
    fn the_client_computes_the_proof_of_the_standard() {
        let client = ScramClient::new(Scram::Sha256, "user", "rOprNGfwEbeRWgbNEkqO".into());
        let challenge = "r=rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0,\
                         s=W22ZaJ0SNY7soEsUEjb6gQ==,i=4096";

        let (last, expected) = client.prove(b"pencil", challenge).unwrap();

        assert!(last.ends_with(",p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ="));
        assert_eq!(expected, "v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=");
    }

    #[test]
    fn a_password_that_was_changed_in_one_hash_no_longer_passes_by_the_other() {
        let edit = |(scram, password): (Scram, &[u8])| {
            let stored = credential(scram, &salted(scram, password, b"salt", 1), b"salt", 1);
            Edit::Credential("ada".into(), scram, Some(stored))
        };
        let edits = [(Scram::Sha256, &b"old"[..]), (Scram::Sha512, b"new")].map(edit);
        let (mut access, long) = (Access::from(edits.to_vec()), [Mechanism::Scram(Scram::Sha512)]);

        assert!(check_password(&access, &long, "ada", b"new"));
        assert!(!check_password(&access, &long, "ada", b"old"));
        assert!(!check_password(&access, &[Mechanism::Plain], "ada", b"old"));
        access.apply([Edit::Credential("ada".into(), Scram::Sha512, None)]);
        assert!(!check_password(&access, &long, "ada", b"old"));
    }

    #[test]
    fn only_the_right_password_passes_and_a_proof_works_once() {
        for scram in Scram::ALL {
            let stored = credential(scram, &salted(scram, b"pw", b"salt", 4096), b"salt", 4096);
            let access = Access::from(vec![Edit::Credential("a,=b".into(), scram, Some(stored))]);
            for (user, password, passes) in
                [("a,=b", "pw", true), ("a,=b", "pW", false), ("c", "pw", false), ("c", "", false)]
            {
                let client = ScramClient::new(scram, user, "nonce".into());
                let begin = || Challenge::new(scram, &access, &client.first()).unwrap();
                let (server, challenge) = begin();
                let (last, expected) = client.prove(password.as_bytes(), &challenge).unwrap();

                assert_eq!(server.finish(&last), passes.then_some(expected));
                assert_eq!(begin().0.finish(&last), None);
                assert_eq!(check_password(&access, &[], user, password.as_bytes()), passes);
            }
            assert!(Challenge::new(scram, &access, "n,a=admin,n=c,r=x").is_none());
        }
    }
}
