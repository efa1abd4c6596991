//! Certificate revocation lists.
//!
//! rustls checks each handshake against the signed lists. The serial numbers are also kept here, so
//! that connections which are already open can be closed. A file of 4 MiB bounds their number.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use rustls::pki_types::{CertificateDer, CertificateRevocationListDer};
use twox_hash::XxHash3_128;
use x509_parser::prelude::{CertificateRevocationList, FromDer, X509Certificate, X509Name};

use super::certificates;
use super::stores::pem;
use crate::base::types::Timestamp;
use crate::settings::Input;

/// A hash of a certificate's issuer and serial number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Serial(u128);

impl Serial {
    pub fn of(certificate: &CertificateDer) -> Option<Serial> {
        let (_, parsed) = X509Certificate::from_der(certificate).ok()?;
        Some(Serial::new(parsed.issuer(), parsed.raw_serial()))
    }

    fn new(issuer: &X509Name, number: &[u8]) -> Serial {
        Serial(XxHash3_128::oneshot(&[issuer.as_raw(), number].concat()))
    }
}

#[derive(Debug, Default)]
pub struct Revocations {
    /// The newest first, because rustls takes an authority's first list.
    pub(super) lists: Vec<CertificateRevocationListDer<'static>>,
    serials: HashSet<Serial>,
}

impl Revocations {
    pub fn load(input: Option<&Input>) -> Result<Revocations> {
        match input.and_then(|input| Some((input.file()?, &input.place))) {
            Some((path, place)) => Revocations::read(path).with_context(|| place.clone()),
            None => Ok(Revocations::default()),
        }
    }

    pub fn has(&self, serial: Serial) -> bool {
        self.serials.contains(&serial)
    }

    fn read(path: &Path) -> Result<Revocations> {
        let (contents, name) = (certificates::read(path)?, path.display());
        let lists = split(contents).map_err(|problem| anyhow!("{name} {problem}"))?;
        ensure!(
            !lists.is_empty(),
            "{name} has no revocation list; make one with `openssl ca -gencrl`"
        );
        let mut parsed = Vec::new();
        for list in &lists {
            let Ok((_, crl)) = CertificateRevocationList::from_der(list) else {
                bail!("{name} is not a revocation list, or is damaged; copy it again")
            };
            ensure!(
                webpki::OwnedCertRevocationList::from_der(list).is_ok(),
                "{name} has a list of version 1, a delta list or an indirect list; give a full \
                 list of version 2, which `openssl ca -gencrl` makes if its configuration has \
                 `crlnumber`"
            );
            parsed.push(crl);
        }
        parsed.sort_by_key(|it| Reverse((it.last_update(), it.crl_number().cloned())));

        let (mut revocations, mut issuers) = (Revocations::default(), HashSet::new());
        for list in &parsed {
            revocations.lists.push(list.as_raw().to_vec().into());
            if !issuers.insert(list.issuer().as_raw()) {
                continue;
            }
            let revoked = list.iter_revoked_certificates();
            revocations
                .serials
                .extend(revoked.map(|it| Serial::new(list.issuer(), it.raw_serial())));
            if let Some(due) =
                list.next_update().filter(|it| it.timestamp() < Timestamp::now().0 / 1000)
            {
                tracing::warn!("a list in {name} was due for renewal on {due}, and is still used");
            }
        }
        Ok(revocations)
    }
}

/// One list in DER, or any number in PEM.
fn split(contents: Vec<u8>) -> Result<Vec<Vec<u8>>, &'static str> {
    if let [0x30, 0x81..=0x83, ..] = contents[..] {
        return Ok(vec![contents]);
    }
    let text = encoding_rs::UTF_8.decode(&contents).0;
    let lists = pem::sections(&text).filter(|(label, _)| *label == "X509 CRL");
    lists.map(|(_, body)| pem::bytes(body)).collect()
}
