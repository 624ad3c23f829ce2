//! Plugins in OCI registries, laid out as the CNCF's Wasm artifacts are. Only `muster plugin push`
//! and `install` come here.

mod cosign;

use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use docker_credential::{CredentialRetrievalError, DockerCredential};
use futures_util::TryStreamExt;
use oci_client::client::{ClientConfig, ClientProtocol, Config, ImageLayer};
use oci_client::manifest::{OCI_IMAGE_MEDIA_TYPE, OciDescriptor, OciImageManifest, OciManifest};
use oci_client::secrets::RegistryAuth;
use oci_client::{Client, Reference};
use serde_json::json;

pub use cosign::PublicKey;

use crate::limits;
use crate::plugin::{MOST_BYTES, PluginFile};
use crate::refusal::Refusal;

pub const SCHEME: &str = "oci://";

const CONFIG_TYPE: &str = "application/vnd.wasm.config.v0+json";
const LAYER_TYPE: &str = "application/wasm";
/// For a connection, and for each read from it.
const TIMEOUT: Duration = Duration::from_secs(60);

struct Repository {
    client: Client,
    reference: Reference,
    credentials: RegistryAuth,
}

/// Gives the reference with the digest that the registry now has for it.
pub fn push(file: &PluginFile, address: &str) -> Result<String, Refusal> {
    in_repository(address, async |repository| repository.push(file).await)
}

/// Gives the component, once its digest holds and, with a key, its signature.
pub fn pull(address: &str, key: Option<&PublicKey>) -> Result<Vec<u8>, Refusal> {
    in_repository(address, async |repository| {
        let (manifest, digest) = repository.manifest(&repository.reference).await?;
        if let Some(key) = key {
            cosign::verify(repository, &digest, key).await?;
        }
        let ([layer], None) = (&manifest.layers[..], &manifest.subject) else {
            bail!(
                "it is no plugin: it has {} layers, or describes another artifact",
                manifest.layers.len()
            );
        };
        repository.blob(layer, MOST_BYTES).await
    })
}

fn in_repository<T>(
    address: &str,
    work: impl AsyncFnOnce(&Repository) -> Result<T>,
) -> Result<T, Refusal> {
    let run = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime.block_on(work(&Repository::open(address)?))
    };
    run().map_err(|error| {
        let remedy =
            "Nothing has changed. A private registry needs `docker login` or `oras login`.";
        Refusal::new(address, format!("{error:#}"), remedy)
    })
}

impl Repository {
    fn open(address: &str) -> Result<Self> {
        const FORM: &str = "expected oci://REGISTRY/REPOSITORY, and then :TAG or @sha256:DIGEST";
        let text = address.strip_prefix(SCHEME).context(FORM)?;
        let reference: Reference = text.parse().context(FORM)?;
        // The parser takes Docker Hub for a registry that is left out.
        ensure!(text.starts_with(&format!("{}/", reference.registry())), FORM);
        let is_local = is_loopback(reference.registry());
        // An error means that the process has a provider already.
        #[allow(deprecated, reason = "as for the stores, aws-lc is a far larger build of C")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let client = Client::try_from(ClientConfig {
            protocol: ClientProtocol::HttpsExcept(Vec::from_iter(
                is_local.then(|| reference.registry().to_owned()),
            )),
            connect_timeout: Some(TIMEOUT),
            read_timeout: Some(TIMEOUT),
            use_monolithic_push: true,
            ..ClientConfig::default()
        })?;
        Ok(Self { client, credentials: credentials(&reference)?, reference })
    }

    async fn push(&self, file: &PluginFile) -> Result<String> {
        let title =
            [("org.opencontainers.image.title".into(), format!("{}.wasm", file.manifest.name))];
        let layers =
            [ImageLayer::new(file.component.clone(), LAYER_TYPE.into(), Some(title.into()))];
        // The description has no date, so that one file always gives one digest.
        let description = json!({
            "architecture": "wasm",
            "os": "wasip2",
            "layerDigests": [file.digest.to_string()],
            "component": {"target": format!("muster:plugin/{}@{}", file.manifest.kind, file.contract)},
        });
        let config = Config::new(description.to_string(), CONFIG_TYPE.into(), None);
        let version = [("org.opencontainers.image.version".into(), file.manifest.version.clone())];
        let mut manifest = OciImageManifest::build(&layers, &config, Some(version.into()));
        manifest.media_type = Some(OCI_IMAGE_MEDIA_TYPE.into());
        self.client
            .push(&self.reference, &layers, config, &self.credentials, Some(manifest))
            .await?;
        let digest = self.client.fetch_manifest_digest(&self.reference, &self.credentials).await?;
        Ok(self.reference.clone_with_digest(digest).whole())
    }

    /// The manifest and its digest, which the client has checked.
    async fn manifest(&self, reference: &Reference) -> Result<(OciImageManifest, String)> {
        match self.client.pull_manifest(reference, &self.credentials).await? {
            (OciManifest::Image(manifest), digest) => Ok((manifest, digest)),
            (OciManifest::ImageIndex(_), _) => bail!("it is an index of images, and no plugin"),
        }
    }

    /// The client checks the digest when the stream ends.
    async fn blob(&self, layer: &OciDescriptor, limit: usize) -> Result<Vec<u8>> {
        let size = usize::try_from(layer.size).ok().filter(|size| *size <= limit);
        let size = size.with_context(|| {
            format!("it is larger than the limit of {}", limits::describe(limit))
        })?;
        // A layer's own URLs could lead to any host.
        let mut stream =
            self.client.pull_blob_stream(&self.reference, layer.digest.as_str()).await?;
        let mut bytes = Vec::new();
        while let Some(chunk) =
            stream.try_next().await.context("the download is cut short or damaged")?
        {
            bytes.extend_from_slice(&chunk);
            ensure!(
                bytes.len() <= size,
                "the registry sends more than the {size} bytes that it lists"
            );
        }
        Ok(bytes)
    }
}

/// Stricter than planning's check, which takes any name that begins `localhost.`: this one turns TLS off.
fn is_loopback(registry: &str) -> bool {
    let host = registry.rsplit_once(':').map_or(registry, |(host, _)| host);
    host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

/// From Docker's configuration and its helpers, or else from Podman's.
fn credentials(reference: &Reference) -> Result<RegistryAuth> {
    use CredentialRetrievalError::{ConfigNotFound, ConfigReadError, NoCredentialConfigured};

    let server = reference.resolve_registry();
    let found = docker_credential::get_credential(server)
        .or_else(|error| docker_credential::get_podman_credential(server).map_err(|_| error));
    match found {
        Ok(DockerCredential::UsernamePassword(user, password)) => {
            Ok(RegistryAuth::Basic(user, password))
        }
        Ok(DockerCredential::IdentityToken(_)) => {
            bail!("its credential is an identity token; log in with a password or an access token")
        }
        Err(ConfigNotFound | ConfigReadError | NoCredentialConfigured) => {
            Ok(RegistryAuth::Anonymous)
        }
        // A helper fails in the same way for a registry that it does not know.
        Err(_) => {
            tracing::warn!("going on without credentials: those for {server} cannot be read");
            Ok(RegistryAuth::Anonymous)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_this_machine_is_reached_without_tls() {
        assert!(["localhost", "localhost:5000", "127.0.0.1:5000"].into_iter().all(is_loopback));
        assert!(
            !["localhost.example:5000", "127.0.0.1.example", "10.0.0.1"]
                .into_iter()
                .any(is_loopback)
        );
    }
}
