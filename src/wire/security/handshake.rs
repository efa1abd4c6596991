//! Why a TLS connection failed, in words for the operator of either end.
//!
//! rustls shows many errors only by their names in its source, so its own text is never used.

use rustls::{AlertDescription, CertRevocationListError, CertificateError, Error, InvalidMessage};

use super::certificates::ISSUE_VERSION_3;
use crate::base::types::quoted;

const UNTRUSTED: &str =
    "its certificate is not from a trusted authority; check which authority this end is given";

/// The cause and the remedy, if TLS is what failed.
pub fn explain(error: &std::io::Error) -> Option<String> {
    let text = match error.get_ref()?.downcast_ref::<Error>()? {
        Error::InvalidMessage(
            InvalidMessage::InvalidContentType | InvalidMessage::UnknownProtocolVersion,
        ) => "it sent plain text where TLS is expected; turn TLS on at both ends",
        Error::NoCertificatesPresented => "it has no certificate, and one is required; give it one",
        Error::InvalidCertificate(problem) => return Some(certificate(problem)),
        Error::InvalidCertRevocationList(CertRevocationListError::IssuerInvalidForCrl) => {
            "its authority may not sign revocation lists; give that authority the key usage cRLSign"
        }
        Error::InvalidCertRevocationList(_) => {
            "the revocation list for its certificate is not signed by its authority; give this end \
             that authority's own list"
        }
        Error::AlertReceived(alert) => refusal(*alert),
        Error::PeerIncompatible(_) => {
            "it has no TLS version, cipher or kind of key in common with this end; let it use TLS \
             1.3, or TLS 1.2 with ECDHE and AES-GCM"
        }
        Error::DecryptError => {
            "its data cannot be decrypted; look for a proxy or a faulty network between the ends"
        }
        _ => "it does not follow the TLS protocol; check that both ends speak TLS 1.2 or 1.3",
    };
    Some(text.into())
}

/// What this end has found wrong with the other's certificate.
fn certificate(problem: &CertificateError) -> String {
    use CertificateError::*;
    let text = match problem {
        Expired | ExpiredContext { .. } => "its certificate has expired; renew it",
        NotValidYet | NotValidYetContext { .. } => {
            "its certificate is not valid yet; check the clocks"
        }
        UnknownIssuer | BadSignature => UNTRUSTED,
        Revoked => "its certificate has been revoked; issue a new one",
        UnknownRevocationStatus => {
            "there is no revocation list for its certificate; give this end a list from each \
             authority of the chain"
        }
        NotValidForNameContext { expected, .. } => {
            let host = expected.to_str();
            let kind = if host.parse::<std::net::IpAddr>().is_ok() { "IP" } else { "DNS" };
            return format!(
                "its certificate is not valid for the name {}; connect by a name that it has, or \
                 issue it again with `-addext subjectAltName={kind}:{host}`",
                quoted(&host)
            );
        }
        InvalidPurpose | InvalidPurposeContext { .. } => {
            "its certificate is for another purpose; issue it again with the extended key usage \
             serverAuth for a broker, clientAuth for a client, or both for a node"
        }
        UnsupportedSignatureAlgorithmContext { .. }
        | UnsupportedSignatureAlgorithmForPublicKeyContext { .. } => {
            "its certificate is signed in a way that is weak or unknown, such as with SHA-1; issue \
             it again with SHA-256"
        }
        Other(other) => match other.0.downcast_ref() {
            Some(webpki::Error::UnsupportedCertVersion) => {
                return format!("its certificate is of X.509 version 1; {ISSUE_VERSION_3}");
            }
            Some(webpki::Error::CaUsedAsEndEntity) => {
                "its certificate is an authority's own, and not one that this end trusts; give \
                 this end that very certificate as the authority, or issue it again with `-addext \
                 basicConstraints=CA:FALSE`"
            }
            Some(webpki::Error::EndEntityUsedAsCa | webpki::Error::PathLenConstraintViolated) => {
                "its chain has a certificate that may not sign the one before it; issue that one \
                 again with basicConstraints=CA:TRUE"
            }
            Some(webpki::Error::NameConstraintViolation) => {
                "its certificate has a name that its authority may not sign; issue it again"
            }
            _ => "its certificate has an extension that is malformed or unknown; issue it again",
        },
        _ => "its certificate is malformed; issue it again",
    };
    text.into()
}

/// What the other end has said is wrong.
fn refusal(alert: AlertDescription) -> &'static str {
    use AlertDescription::*;
    match alert {
        CertificateExpired => "it says that this end's certificate has expired; renew it",
        CertificateRevoked => {
            "it says that this end's certificate has been revoked; issue a new one"
        }
        CertificateRequired => "it requires a certificate; give this end one",
        UnknownCA | BadCertificate | CertificateUnknown | DecryptError | UnsupportedCertificate => {
            "it does not accept this end's certificate; check the certificate's names and dates, \
             and which authority the other end trusts"
        }
        HandshakeFailure | ProtocolVersion | InsufficientSecurity => {
            "it has refused the handshake; check whether it requires a certificate, and that it \
             has TLS 1.3, or TLS 1.2 with ECDHE and AES-GCM"
        }
        _ => "it has ended the TLS connection with an error; see the log at its end",
    }
}
