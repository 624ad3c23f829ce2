//! A job's record as an annotation of a Lease, through the API server and a service account.
//!
//! The Lease's own fields repeat what the record says, for `kubectl get lease`. muster never reads
//! them. A record's version is the Lease's `uid` and `resourceVersion`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use muster_core::protocol::{LeaseState, Record, StoreAnswer, StoreError, StoreRequest, Version};
use muster_core::types::Host;
use serde::Deserialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use ureq::http::{Method, StatusCode};

use super::http::{Answer, Server, TlsCures};
use super::value::{self, Unreadable};
use super::{Store, refused, tls, unavailable};

const ANNOTATION: &str = "muster/record";

/// The longest name of a namespace, and of each part of a Lease's name here.
const LABEL_BYTES: usize = 63;

const MOUNT_CURE: &str =
    "run in a pod that has its service account's files: set automountServiceAccountToken to true";
const SERVER_CURE: &str = "check that the address is that of the service account's API server";
const CURES: TlsCures =
    TlsCures { untrusted: SERVER_CURE, rejected: SERVER_CURE, plain: SERVER_CURE };

/// The name of a job's Lease. An id that cannot be part of one is told apart by its hash.
pub(super) fn name(job: &str) -> String {
    let plain = format!("muster-{job}");
    if is_label(&plain) {
        return plain;
    }
    let letter = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' };
    let readable: String = plain.chars().map(letter).take(LABEL_BYTES).collect();
    let hash: String = Sha256::digest(job)[..16].iter().map(|byte| format!("{byte:02x}")).collect();
    // No plain name has a dot, so none can equal this one.
    format!("{}.{hash}", readable.trim_end_matches('-'))
}

/// Whether `text` is a label by RFC 1123, in lower case.
pub(super) fn is_label(text: &str) -> bool {
    (1..=LABEL_BYTES).contains(&text.len())
        && text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
        && text.trim_matches('-') == text
}

pub(super) struct Lease {
    server: Server,
    namespace: String,
    name: String,
    token_file: PathBuf,
    token: String,
    timeout: Duration,
}

#[derive(Deserialize)]
struct Object {
    metadata: Metadata,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    uid: String,
    resource_version: String,
    #[serde(default)]
    annotations: BTreeMap<String, String>,
}

impl Metadata {
    fn version(&self) -> Version {
        Version(format!("{}/{}", self.uid, self.resource_version))
    }
}

impl Lease {
    pub(super) fn open(
        server: &(Host, u16),
        namespace: Option<&str>,
        service_account: &Path,
        job: &str,
        timeout: Duration,
    ) -> Result<Self, StoreError> {
        let token_file = service_account.join("token");
        let token = read_word(&token_file)?;
        let namespace = match namespace {
            Some(namespace) => namespace.to_owned(),
            None => read_word(&service_account.join("namespace"))?,
        };
        if !is_label(&namespace) {
            let cause = format!("`{namespace}` is not the name of a namespace");
            return Err(refused(cause, "use up to 63 lower-case letters, digits and dashes"));
        }
        let ca_cert = service_account.join("ca.crt");
        let tls = tls::Files { ca_cert: Some(&ca_cert), ..Default::default() }.load(MOUNT_CURE)?;
        let server = Server::new("Kubernetes", server, Some(tls), CURES);
        Ok(Self { server, namespace, name: name(job), token_file, token, timeout })
    }

    fn read(&self) -> Result<StoreAnswer, StoreError> {
        let answer = self.send(Method::GET, Some(&self.name), None)?;
        let Object { metadata } = match answer.status {
            StatusCode::OK => self.server.parse(&answer)?,
            StatusCode::NOT_FOUND => return Ok(StoreAnswer::Found(None)),
            _ => return Err(self.error(&answer)),
        };
        let Self { namespace, name, .. } = self;
        let stored = (metadata.annotations.get(ANNOTATION).ok_or(Unreadable::Foreign))
            .and_then(|it| value::decode(it.as_bytes(), metadata.version(), SystemTime::now()))
            .map_err(|why| {
                let cure = format!(
                    "choose another --rdzv-id or, if nothing uses the Lease, run \
                     `kubectl delete lease --namespace {namespace} {name}`"
                );
                refused(format!("the Lease {namespace}/{name} {why}"), cure)
            })?;
        Ok(StoreAnswer::Found(Some(stored)))
    }

    fn write(
        &self,
        expected: Option<&Version>,
        record: &Record,
    ) -> Result<StoreAnswer, StoreError> {
        let mut lease = self.object(record, SystemTime::now());
        let answer = match expected {
            None => self.send(Method::POST, None, Some(&lease))?,
            Some(Version(version)) => {
                // Without the uid, an update of a deleted Lease would create it, whatever the version.
                let (uid, resource_version) = version.split_once('/').unwrap_or(("", version));
                lease["metadata"]["uid"] = uid.into();
                lease["metadata"]["resourceVersion"] = resource_version.into();
                self.send(Method::PUT, Some(&self.name), Some(&lease))?
            }
        };
        match answer.status {
            StatusCode::OK | StatusCode::CREATED => {
                Ok(StoreAnswer::Written(self.server.parse::<Object>(&answer)?.metadata.version()))
            }
            StatusCode::CONFLICT => Ok(StoreAnswer::Conflict),
            _ => Err(self.error(&answer)),
        }
    }

    /// The Lease to write. The server ignores an update that changes nothing, but the renewal time
    /// makes each one differ.
    fn object(&self, record: &Record, now: SystemTime) -> Value {
        let seconds = record.duration.as_secs_f64().ceil() as i32;
        json!({
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {
                "name": self.name,
                "labels": { "app.kubernetes.io/managed-by": "muster" },
                "annotations": { ANNOTATION: value::encode(record, now) },
            },
            "spec": {
                "holderIdentity": (record.state == LeaseState::Held).then_some(&record.hostname),
                "leaseDurationSeconds": seconds.max(1),
                "leaseTransitions": i32::try_from(record.term.number).unwrap_or(i32::MAX),
                "renewTime": value::timestamp(now),
            },
        })
    }

    fn send(
        &self,
        method: Method,
        name: Option<&str>,
        body: Option<&Value>,
    ) -> Result<Answer, StoreError> {
        let mut path = format!("/apis/coordination.k8s.io/v1/namespaces/{}/leases", self.namespace);
        path.extend(name.map(|name| format!("/{name}")));
        let answer = self.server.send(method, &path, Some(&self.token), body, self.timeout);
        answer.map_err(|failure| failure.error)
    }

    fn error(&self, answer: &Answer) -> StoreError {
        // A proxy's page of error may quote the request.
        let complaint = answer.complaint().replace(&self.token, "(the token)");
        let cause = format!("{} answered {complaint}", self.server.name);
        let namespace = &self.namespace;
        let cure = match answer.status {
            _ if answer.is_transient() => return unavailable(cause),
            StatusCode::UNAUTHORIZED => format!(
                "check that {} is a current token of a service account in this cluster",
                self.token_file.display()
            ),
            StatusCode::FORBIDDEN => format!(
                "bind the pod's service account to a Role in the namespace {namespace} with the \
                 verbs get, create and update on leases in the group coordination.k8s.io"
            ),
            StatusCode::NOT_FOUND => format!("check that the namespace {namespace} exists"),
            _ => "check the API server's address, and the cluster's admission rules for Leases"
                .into(),
        };
        refused(cause, cure)
    }
}

impl Store for Lease {
    fn call(&mut self, request: &StoreRequest) -> Result<StoreAnswer, StoreError> {
        // The kubelet replaces the token well before it expires, so the last one will do for a while.
        if let Ok(token) = read_word(&self.token_file) {
            self.token = token;
        }
        match request {
            StoreRequest::Read => self.read(),
            StoreRequest::Write(version, record) => self.write(version.as_ref(), record),
        }
    }
}

/// The one word that a service account's file holds. No message quotes it, as it may be the token.
fn read_word(file: &Path) -> Result<String, StoreError> {
    let bytes =
        tls::read(file).map_err(|error| refused(tls::cannot_read(file, &error), MOUNT_CURE))?;
    let word = bytes.trim_ascii();
    if word.is_empty() || !word.iter().all(u8::is_ascii_graphic) {
        return Err(refused(format!("{} does not hold one word", file.display()), MOUNT_CURE));
    }
    Ok(String::from_utf8_lossy(word).into_owned())
}
