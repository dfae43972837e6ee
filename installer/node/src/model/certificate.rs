//! What is read of a certificate. Times are Unix seconds.

use anyhow::{Context, Result};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use serde::Serialize;
use x509_cert::{der::Decode, ext::pkix::SubjectAltName, time::Time};

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Validity {
    pub from: i64,
    pub until: i64,
}

#[derive(PartialEq)]
pub struct Certificate(x509_cert::Certificate);

impl Certificate {
    /// The first one in the text, which may also hold a key.
    pub fn from_pem(pem: &[u8]) -> Result<Self> {
        Self::from_der(&CertificateDer::from_pem_slice(pem).context("it holds no certificate")?)
    }

    pub fn from_der(der: &[u8]) -> Result<Self> {
        Ok(Self(x509_cert::Certificate::from_der(der).context("its certificate is damaged")?))
    }

    pub fn validity(&self) -> Validity {
        let validity = self.0.tbs_certificate().validity();
        let seconds = |time: Time| time.to_unix_duration().as_secs().try_into().unwrap_or(i64::MAX);
        Validity { from: seconds(validity.not_before), until: seconds(validity.not_after) }
    }

    pub fn has_names_of(&self, other: &Self) -> bool {
        let [own, theirs] = [self, other].map(|it| {
            let extension = it.0.tbs_certificate().get_extension::<SubjectAltName>().ok().flatten();
            extension.map(|(_, names)| names.0).unwrap_or_default()
        });
        own.len() == theirs.len() && own.iter().all(|name| theirs.contains(name))
    }
}
