//! The subject of a certificate, as text.

use rustls::pki_types::CertificateDer;
use x509_parser::prelude::{AttributeTypeAndValue, FromDer, X509Certificate};

/// The subject as Java writes it, which is Kafka's name for the certificate's user.
pub fn subject(certificate: &CertificateDer) -> Option<String> {
    let (_, parsed) = X509Certificate::from_der(certificate).ok()?;
    let names = parsed.subject().iter_rdn();
    let mut names: Vec<_> =
        names.map(|name| name.iter().map(attribute).collect::<Vec<_>>().join("+")).collect();
    names.reverse();
    Some(names.join(","))
}

/// By RFC 2253.
fn attribute(attribute: &AttributeTypeAndValue) -> String {
    let oid = attribute.attr_type().to_id_string();
    let keyword = match oid.as_str() {
        "2.5.4.3" => Some("CN"),
        "2.5.4.6" => Some("C"),
        "2.5.4.7" => Some("L"),
        "2.5.4.8" => Some("ST"),
        "2.5.4.9" => Some("STREET"),
        "2.5.4.10" => Some("O"),
        "2.5.4.11" => Some("OU"),
        "0.9.2342.19200300.100.1.1" => Some("UID"),
        "0.9.2342.19200300.100.1.25" => Some("DC"),
        _ => None,
    };
    let (Some(keyword), Ok(text)) = (keyword, attribute.as_str()) else {
        let der = x509_parser::asn1_rs::ToDer::to_der_vec(attribute.attr_value());
        let hex: String = der.iter().flatten().map(|byte| format!("{byte:02x}")).collect();
        return format!("{}=#{hex}", keyword.unwrap_or(&oid));
    };
    let escape = |(at, c): (usize, char)| {
        let is_special =
            ",=+<>#;\"\\".contains(c) || (c == ' ' && (at == 0 || at == text.len() - 1));
        is_special.then_some('\\').into_iter().chain([c])
    };
    format!("{keyword}={}", text.char_indices().flat_map(escape).collect::<String>())
}
