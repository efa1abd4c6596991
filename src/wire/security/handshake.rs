//! Why a TLS connection failed, in words for the operator of either end.

use rustls::{AlertDescription, CertificateError, Error, InvalidMessage};

/// The cause and the remedy, if TLS is what failed.
pub fn explain(error: &std::io::Error) -> Option<String> {
    let error = error.get_ref()?.downcast_ref::<Error>()?;
    let text = match error {
        Error::InvalidMessage(
            InvalidMessage::InvalidContentType | InvalidMessage::UnknownProtocolVersion,
        ) => "it sent plain text where TLS is expected; turn TLS on at both ends",
        Error::NoCertificatesPresented => "it has no certificate, and one is required; give it one",
        Error::InvalidCertificate(
            CertificateError::Expired | CertificateError::ExpiredContext { .. },
        ) => "its certificate has expired; renew it",
        Error::InvalidCertificate(
            CertificateError::UnknownIssuer | CertificateError::BadSignature,
        ) => {
            "its certificate is not from a trusted authority; check which authority this end is \
             given"
        }
        Error::InvalidCertificate(problem) => {
            let problem = problem.to_string().escape_debug().to_string().replace("\\\"", "\"");
            return Some(format!("its certificate is refused: {problem}; issue it again"));
        }
        Error::AlertReceived(AlertDescription::CertificateExpired) => {
            "it says that this end's certificate has expired; renew it"
        }
        Error::AlertReceived(AlertDescription::CertificateRequired) => {
            "it requires a certificate; give this end one"
        }
        Error::AlertReceived(
            AlertDescription::UnknownCA
            | AlertDescription::BadCertificate
            | AlertDescription::CertificateUnknown
            | AlertDescription::DecryptError
            | AlertDescription::UnsupportedCertificate,
        ) => {
            "it does not accept this end's certificate; check the certificate's names and dates, \
             and which authority the other end trusts"
        }
        other => return Some(format!("{other}; check that both ends speak TLS 1.2 or 1.3")),
    };
    Some(text.into())
}
