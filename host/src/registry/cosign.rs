//! Verifies what `cosign sign --key` writes, with the public key alone and no transparency log.
//!
//! cosign 3 attaches a Sigstore bundle to the manifest, with an in-toto statement in a DSSE envelope.
//! cosign 2 puts a "simple signing" payload under the tag `sha256-DIGEST.sig`.

use std::path::Path;

use anyhow::{Result, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use oci_client::Reference;
use rustls::pki_types::SubjectPublicKeyInfoDer;
use rustls::pki_types::pem::PemObject;
use serde_json::Value;
use webpki::RawPublicKeyEntity;
use webpki::ring::{ECDSA_P256_SHA256, ED25519, RSA_PKCS1_2048_8192_SHA256};

use super::Repository;
use crate::refusal::Refusal;

const BUNDLE_TYPE: &str = "application/vnd.dev.sigstore.bundle";
const STATEMENT_TYPE: &str = "application/vnd.in-toto+json";
/// Other predicates are attestations, such as a scanner's findings, and vouch for nothing.
const SIGNING_PREDICATE: &str = "https://sigstore.dev/cosign/sign/v1";
const SIGNATURE_ANNOTATION: &str = "dev.cosignproject.cosign/signature";

const MOST_SIGNATURES: usize = 100;
const SIGNATURE_BYTES: usize = 1 << 20;

pub struct PublicKey(SubjectPublicKeyInfoDer<'static>);

impl PublicKey {
    pub fn read(path: &Path) -> Result<Self, Refusal> {
        SubjectPublicKeyInfoDer::from_pem_file(path).map(Self).map_err(|error| {
            let remedy = "Give the cosign.pub that `cosign generate-key-pair` wrote.";
            Refusal::new(
                format!("--key {}", path.display()),
                format!("it is no public key: {error}"),
                remedy,
            )
        })
    }

    fn has_signed(&self, message: &[u8], signature_in_base64: &str) -> bool {
        let (Ok(key), Ok(signature)) =
            (RawPublicKeyEntity::try_from(&self.0), BASE64_STANDARD.decode(signature_in_base64))
        else {
            return false;
        };
        [ECDSA_P256_SHA256, ED25519, RSA_PKCS1_2048_8192_SHA256]
            .into_iter()
            .any(|algorithm| key.verify_signature(algorithm, message, &signature).is_ok())
    }
}

/// Succeeds if the key has signed the manifest with this digest, in either way.
pub(super) async fn verify(repository: &Repository, digest: &str, key: &PublicKey) -> Result<()> {
    let Repository { client, reference, .. } = repository;
    let tag = format!("{}.sig", digest.replace(':', "-"));
    let mut places =
        vec![Reference::with_tag(reference.registry().into(), reference.repository().into(), tag)];
    let referrers =
        client.pull_referrers(&reference.clone_with_digest(digest.into()), None).await?;
    places.extend(referrers.manifests.into_iter().map(|it| reference.clone_with_digest(it.digest)));

    let mut tried = 0;
    for place in places.iter().take(MOST_SIGNATURES) {
        let Ok((manifest, _)) = repository.manifest(place).await else { continue };
        for layer in manifest.layers.iter().take(MOST_SIGNATURES) {
            let signature = layer.annotations.as_ref().and_then(|it| it.get(SIGNATURE_ANNOTATION));
            if signature.is_none() && !layer.media_type.starts_with(BUNDLE_TYPE) {
                continue;
            }
            tried += 1;
            let Ok(blob) = repository.blob(layer, SIGNATURE_BYTES).await else { continue };
            let signed = match signature {
                Some(signature) => digest_in_payload(&blob, signature, key),
                None => digest_in_bundle(&blob, key),
            };
            if signed.as_deref() == Some(digest) {
                return Ok(());
            }
        }
    }
    match tried {
        0 => bail!("it is not signed; `cosign sign --key` signs it"),
        _ => bail!("none of its signatures was made for it with the key in --key"),
    }
}

fn digest_in_payload(payload: &[u8], signature: &str, key: &PublicKey) -> Option<String> {
    let claims: Value = serde_json::from_slice(payload).ok()?;
    let digest = claims["critical"]["image"]["docker-manifest-digest"].as_str()?;
    key.has_signed(payload, signature).then(|| digest.into())
}

fn digest_in_bundle(bundle: &[u8], key: &PublicKey) -> Option<String> {
    let envelope = &serde_json::from_slice::<Value>(bundle).ok()?["dsseEnvelope"];
    let payload = BASE64_STANDARD.decode(envelope["payload"].as_str()?).ok()?;
    let header = format!("DSSEv1 {} {STATEMENT_TYPE} {} ", STATEMENT_TYPE.len(), payload.len());
    let message = [header.as_bytes(), &payload].concat();
    let mut signatures =
        envelope["signatures"].as_array()?.iter().filter_map(|it| it["sig"].as_str());
    signatures.find(|signature| key.has_signed(&message, signature))?;
    let statement: Value = serde_json::from_slice(&payload).ok()?;
    let digest = statement["subject"][0]["digest"]["sha256"].as_str()?;
    (statement["predicateType"] == SIGNING_PREDICATE).then(|| format!("sha256:{digest}"))
}
