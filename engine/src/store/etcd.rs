//! A job's record as one key in etcd, through the JSON gateway of the v3 API.
//!
//! The gateway writes bytes in base64 and 64-bit numbers as strings, and leaves out every field that
//! is zero, false or empty. A record's version is its key's `mod_revision`.

use std::time::{Duration, Instant, SystemTime};

use base64::prelude::{BASE64_STANDARD, Engine};
use muster_core::protocol::{Record, StoreAnswer, StoreError, StoreRequest, Version};
use muster_core::types::Host;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use ureq::http::{Method, StatusCode};

use super::http::{Failure, Server, TlsCures};
use super::value::{self, Unreadable};
use super::{Store, refused, tls, unavailable};

const DEFAULT_PREFIX: &str = "/muster";

const CURES: TlsCures = TlsCures {
    untrusted: "name etcd's authority with --rdzv-conf ca_cert=FILE, and etcd by a name or address \
                that its certificate lists",
    rejected: "give --rdzv-conf ssl_cert=FILE,ssl_cert_key=FILE, signed by an authority in \
               etcd's --trusted-ca-file",
    plain: "give --rdzv-conf protocol=http and no certificates, or start etcd with TLS",
};

/// The key of a job's record.
pub(super) fn key(prefix: Option<&str>, job: &str) -> String {
    format!("{}/{job}", prefix.unwrap_or(DEFAULT_PREFIX).trim_end_matches('/'))
}

pub(super) struct Etcd {
    /// The members' endpoints. The first is asked, and one that fails goes to the back.
    members: Vec<Server>,
    key: String,
    timeout: Duration,
}

#[derive(Deserialize)]
struct Header {
    revision: String,
}

#[derive(Deserialize)]
struct RangeAnswer {
    /// Without this, any JSON object would pass for the answer that there is no record.
    #[serde(rename = "header")]
    _header: Header,
    #[serde(default)]
    kvs: Vec<KeyValue>,
}

#[derive(Deserialize)]
struct KeyValue {
    mod_revision: String,
    #[serde(default)]
    value: String,
}

#[derive(Deserialize)]
struct TxnAnswer {
    header: Header,
    #[serde(default)]
    succeeded: bool,
}

impl Etcd {
    pub(super) fn open(
        endpoints: &[(Host, u16)],
        is_tls: bool,
        files: tls::Files<'_>,
        key: String,
        timeout: Duration,
    ) -> Result<Self, StoreError> {
        if endpoints.is_empty() {
            return Err(refused("etcd has no address", "give --rdzv-endpoint HOST:PORT"));
        }
        if !is_tls && files != tls::Files::default() {
            let cause = "certificates are given for etcd, but its protocol is http";
            return Err(refused(cause, "add --rdzv-conf protocol=https"));
        }
        let cure = "check that ca_cert, ssl_cert and ssl_cert_key in --rdzv-conf name files in PEM";
        let tls = is_tls.then(|| files.load(cure)).transpose()?;
        let members = endpoints.iter().map(|it| Server::new("etcd", it, tls.clone(), CURES));
        Ok(Self { members: members.collect(), key, timeout })
    }

    fn read(&self, time: Duration) -> Result<StoreAnswer, Failure> {
        let body = json!({ "key": BASE64_STANDARD.encode(&self.key) });
        let RangeAnswer { mut kvs, .. } = self.post("/v3/kv/range", &body, time)?;
        let Some(found) = kvs.pop() else { return Ok(StoreAnswer::Found(None)) };
        let stored = BASE64_STANDARD
            .decode(found.value)
            .map_err(|_| Unreadable::Foreign)
            .and_then(|it| value::decode(&it, Version(found.mod_revision), SystemTime::now()))
            .map_err(|why| {
                let cause = format!("the key {} of {} {why}", self.key, self.members[0].name);
                refused(cause, "choose another --rdzv-id or, if nothing uses the key, delete it")
            })?;
        Ok(StoreAnswer::Found(Some(stored)))
    }

    fn write(
        &self,
        expected: Option<&Version>,
        record: &Record,
        time: Duration,
    ) -> Result<StoreAnswer, Failure> {
        let key = BASE64_STANDARD.encode(&self.key);
        let value = BASE64_STANDARD.encode(value::encode(record, SystemTime::now()));
        // A key that does not exist compares as revision 0.
        let revision = expected.map_or("0", |version| &version.0);
        let body = json!({
            "compare": [{ "key": key, "target": "MOD", "result": "EQUAL", "mod_revision": revision }],
            "success": [{ "request_put": { "key": key, "value": value } }],
        });
        Ok(match self.post("/v3/kv/txn", &body, time)? {
            TxnAnswer { succeeded: true, header } => StoreAnswer::Written(Version(header.revision)),
            TxnAnswer { succeeded: false, .. } => StoreAnswer::Conflict,
        })
    }

    fn post<T: DeserializeOwned>(
        &self,
        path: &str,
        body: &Value,
        time: Duration,
    ) -> Result<T, Failure> {
        let member = &self.members[0];
        let answer = member.send(Method::POST, path, None, Some(body), time)?;
        if answer.status == StatusCode::OK {
            return Ok(member.parse(&answer)?);
        }
        let cause = format!("{} answered {}", member.name, answer.complaint());
        let cure = match answer.status {
            _ if answer.is_transient() => return Err(unavailable(cause).into()),
            StatusCode::NOT_FOUND => {
                "muster needs the client port of etcd 3.4 or later, with enable-grpc-gateway on"
            }
            _ if cause.contains("HTTPS") => "add --rdzv-conf protocol=https",
            _ => {
                "muster cannot log in as one of etcd's users: use an etcd without `auth enable`, \
                 and guard it with --client-cert-auth"
            }
        };
        Err(refused(cause, cure).into())
    }
}

impl Store for Etcd {
    fn call(&mut self, request: &StoreRequest) -> Result<StoreAnswer, StoreError> {
        let start = Instant::now();
        let mut untried = self.members.len();
        loop {
            let time = self.timeout.saturating_sub(start.elapsed());
            let (outcome, is_read) = match request {
                StoreRequest::Read => (self.read(time), true),
                StoreRequest::Write(version, record) => {
                    (self.write(version.as_ref(), record, time), false)
                }
            };
            let Failure { error, may_have_arrived } = match outcome {
                Ok(answer) => return Ok(answer),
                Err(failure) => failure,
            };
            self.members.rotate_left(1);
            untried -= 1;
            // A write that took effect would conflict with itself if it were sent again.
            let can_repeat = is_read || !may_have_arrived;
            let may_help = matches!(error, StoreError::Unavailable(_));
            if !(can_repeat && may_help) || untried == 0 || start.elapsed() >= self.timeout {
                return Err(error);
            }
        }
    }
}
