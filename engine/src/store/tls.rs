//! Certificates and keys, from their files to a client's settings.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use muster_core::protocol::StoreError;
use rustls::RootCertStore;
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use ureq::tls::{Certificate, ClientCert, PrivateKey, RootCerts, TlsConfig};

use super::refused;

/// A distribution's whole bundle of authorities is a twentieth of this.
const FILE_BYTES: u64 = 4 << 20;

/// The files of a TLS client, all in PEM.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Files<'a> {
    pub(super) ca_cert: Option<&'a Path>,
    pub(super) cert: Option<&'a Path>,
    pub(super) key: Option<&'a Path>,
}

impl Files<'_> {
    /// Reads and checks the files. `cure` is the advice for one that cannot be used.
    pub(super) fn load(self, cure: &str) -> Result<TlsConfig, StoreError> {
        self.settings().map_err(|cause| refused(cause, cure))
    }

    fn settings(self) -> Result<TlsConfig, String> {
        // rustls marks ring for its lack of post-quantum key exchange. The alternative, aws-lc, is
        // a far larger build of C.
        #[allow(deprecated)]
        let provider = Arc::new(ring::default_provider());
        let identity = match (self.cert, self.key) {
            (Some(cert), key) => Some(identity(cert, key.unwrap_or(cert), &provider)?),
            (None, Some(key)) => {
                return Err(format!("the key {} has no certificate", key.display()));
            }
            (None, None) => None,
        };
        Ok(TlsConfig::builder()
            .root_certs(RootCerts::new_with_certs(&for_ureq(&authorities(self.ca_cert)?)))
            .client_cert(identity)
            .unversioned_rustls_crypto_provider(provider)
            .build())
    }
}

fn authorities(file: Option<&Path>) -> Result<Vec<CertificateDer<'static>>, String> {
    let found = match file {
        Some(file) => certificates(file)?,
        None => rustls_native_certs::load_native_certs().certs,
    };
    let (usable, _) = RootCertStore::empty().add_parsable_certificates(found.iter().cloned());
    match (usable, file) {
        (0, Some(file)) => Err(format!("{} holds no valid certificate", file.display())),
        (0, None) => Err("this system has no certificate authorities".into()),
        _ => Ok(found),
    }
}

fn identity(cert: &Path, key: &Path, provider: &CryptoProvider) -> Result<ClientCert, String> {
    let chain = certificates(cert)?;
    let pem = read(key).map_err(|error| cannot_read(key, &error))?;
    // The parser's own message may quote the file, which is a secret.
    let no_key = || format!("{} holds no unencrypted private key in PEM", key.display());
    let der = PrivateKeyDer::from_pem_slice(&pem).map_err(|_| no_key())?;
    // ureq would find a bad pair only at the first call, and would panic.
    CertifiedKey::from_der(chain.clone(), der, provider).map_err(|error| {
        format!("the key {} cannot be used with {}: {error}", key.display(), cert.display())
    })?;
    let key = PrivateKey::from_pem(&pem).map_err(|_| no_key())?;
    Ok(ClientCert::new_with_certs(&for_ureq(&chain), key))
}

fn certificates(file: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    let pem = read(file).map_err(|error| cannot_read(file, &error))?;
    match CertificateDer::pem_slice_iter(&pem).collect::<Result<Vec<_>, _>>() {
        Ok(found) if !found.is_empty() => Ok(found),
        _ => Err(format!("{} holds no certificate in PEM", file.display())),
    }
}

fn for_ureq(certificates: &[CertificateDer<'_>]) -> Vec<Certificate<'static>> {
    certificates.iter().map(|der| Certificate::from_der(der).to_owned()).collect()
}

/// The whole of a small file of credentials.
pub(super) fn read(file: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    match File::open(file)?.take(FILE_BYTES + 1).read_to_end(&mut bytes)? as u64 {
        ..=FILE_BYTES => Ok(bytes),
        _ => Err(io::ErrorKind::FileTooLarge.into()),
    }
}

pub(super) fn cannot_read(file: &Path, error: &io::Error) -> String {
    format!("cannot read {}: {error}", file.display())
}
