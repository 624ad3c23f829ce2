//! One exchange of JSON with a server, and what each way of failing means.

use std::io::ErrorKind;
use std::time::{Duration, Instant};

use muster_core::protocol::StoreError;
use muster_core::types::Host;
use rustls::AlertDescription as Alert;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use ureq::Agent;
use ureq::http::{Method, Request, StatusCode};
use ureq::tls::TlsConfig;

use super::{refused, unavailable};

/// A record is under a kilobyte. This leaves room to read, and so to name, another program's value.
const ANSWER_BYTES: u64 = 4 << 20;

/// What to advise when TLS fails. That depends on where the store's settings come from.
#[derive(Clone, Copy)]
pub(super) struct TlsCures {
    /// This node does not trust the server's certificate.
    pub(super) untrusted: &'static str,
    /// The server does not accept this node's.
    pub(super) rejected: &'static str,
    /// The server does not speak TLS.
    pub(super) plain: &'static str,
}

/// A store's server. Its connection is kept between calls.
pub(super) struct Server {
    /// How messages name it, such as `etcd at https://host:2379`.
    pub(super) name: String,
    scheme: &'static str,
    origin: String,
    agent: Agent,
    cures: TlsCures,
}

/// An answer, with any status.
pub(super) struct Answer {
    pub(super) status: StatusCode,
    body: Vec<u8>,
}

/// A call that got no answer, or none of any use.
pub(super) struct Failure {
    pub(super) error: StoreError,
    /// Whether the server may have acted on the request.
    pub(super) may_have_arrived: bool,
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        Self { error, may_have_arrived: true }
    }
}

impl Server {
    pub(super) fn new(
        kind: &str,
        (host, port): &(Host, u16),
        tls: Option<TlsConfig>,
        cures: TlsCures,
    ) -> Self {
        let scheme = if tls.is_some() { "https" } else { "http" };
        let origin = match host.as_str() {
            address if address.contains(':') => format!("{scheme}://[{address}]:{port}"),
            name => format!("{scheme}://{name}:{port}"),
        };
        // A cluster's proxy is its way out, and a redirection could lead the token elsewhere.
        let config = Agent::config_builder()
            .proxy(None)
            .max_redirects(0)
            .http_status_as_error(false)
            .user_agent(concat!("muster/", env!("CARGO_PKG_VERSION")))
            .accept("application/json")
            .tls_config(tls.unwrap_or_default())
            .build();
        Self {
            name: format!("{kind} at {origin}"),
            scheme,
            origin,
            agent: config.new_agent(),
            cures,
        }
    }

    /// Sends one request, and reads all of its answer within `time`.
    pub(super) fn send(
        &self,
        method: Method,
        path: &str,
        token: Option<&str>,
        body: Option<&Value>,
        time: Duration,
    ) -> Result<Answer, Failure> {
        let start = Instant::now();
        let mut request = Request::builder().method(method).uri(format!("{}{path}", self.origin));
        if let Some(token) = token {
            request = request.header("Authorization", format!("Bearer {token}"));
        }
        let answer = match body {
            Some(body) => {
                let request = request.header("Content-Type", "application/json");
                self.exchange(request.body(body.to_string()), time)
            }
            None => self.exchange(request.body(()), time),
        };
        answer.map_err(|error| {
            let alert = self.lost_alert(&error, time.saturating_sub(start.elapsed()));
            self.failure(&alert.unwrap_or(error))
        })
    }

    /// Recovers the TLS alert that a broken request has hidden. In TLS 1.3 a server rejects a
    /// client's certificate after the handshake, so a request with a body breaks before the alert
    /// is read. A request that takes only one write does read it.
    fn lost_alert(&self, error: &ureq::Error, time: Duration) -> Option<ureq::Error> {
        let ureq::Error::Io(error) = error else { return None };
        let is_broken = matches!(error.kind(), ErrorKind::BrokenPipe | ErrorKind::ConnectionReset);
        if !is_broken || self.scheme != "https" {
            return None;
        }
        let request = Request::get(format!("{}/version", self.origin)).body(());
        self.exchange(request, time).err().filter(|error| tls_error(error).is_some())
    }

    fn exchange(
        &self,
        request: ureq::http::Result<Request<impl ureq::AsSendBody>>,
        time: Duration,
    ) -> Result<Answer, ureq::Error> {
        let request = self.agent.configure_request(request?).timeout_global(Some(time)).build();
        let mut response = self.agent.run(request)?;
        let body = response.body_mut().with_config().limit(ANSWER_BYTES).read_to_vec()?;
        Ok(Answer { status: response.status(), body })
    }

    fn failure(&self, error: &ureq::Error) -> Failure {
        use ureq::Error::*;
        let name = &self.name;
        if let Some(error) = tls_error(error) {
            return self.tls_failure(error).into();
        }
        let unsent = |cause| Failure { error: unavailable(cause), may_have_arrived: false };
        let check_address = "check the store's address";
        match error {
            HostNotFound | Timeout(ureq::Timeout::Resolve) => {
                unsent(format!("{name} has a name that does not resolve"))
            }
            ConnectionFailed => unsent(format!("{name} cannot be reached")),
            Io(error) if error.kind() == ErrorKind::ConnectionRefused => {
                unsent(format!("{name} cannot be reached: {error}"))
            }
            Io(error) if error.kind() == ErrorKind::UnexpectedEof => {
                let scheme = self.scheme;
                unavailable(format!("{name} hung up: it is stopping, or does not speak {scheme}"))
                    .into()
            }
            Io(error) => unavailable(format!("{name} cannot be reached: {error}")).into(),
            Timeout(_) => unavailable(format!("{name} did not answer in time")).into(),
            BodyExceedsLimit(_) => {
                refused(format!("{name} sent over {} MiB", ANSWER_BYTES >> 20), check_address)
                    .into()
            }
            Http(_) | BadUri(_) | Tls(_) => {
                refused(format!("{name} cannot be called: {error}"), check_address).into()
            }
            _ => unavailable(format!("{name} did not answer in HTTP: {error}")).into(),
        }
    }

    fn tls_failure(&self, error: &rustls::Error) -> StoreError {
        let name = &self.name;
        match error {
            rustls::Error::InvalidCertificate(why) => refused(
                format!("the certificate of {name} is not trusted: {why}"),
                self.cures.untrusted,
            ),
            rustls::Error::AlertReceived(
                alert @ (Alert::AccessDenied
                | Alert::BadCertificate
                | Alert::CertificateExpired
                | Alert::CertificateRequired
                | Alert::CertificateRevoked
                | Alert::CertificateUnknown
                | Alert::HandshakeFailure
                | Alert::UnknownCA
                | Alert::UnsupportedCertificate),
            ) => refused(
                format!("{name} wants a client certificate that it trusts: {alert:?}"),
                self.cures.rejected,
            ),
            rustls::Error::InvalidMessage(_) => {
                refused(format!("{name} does not speak TLS"), self.cures.plain)
            }
            _ => unavailable(format!("TLS with {name} failed: {error}")),
        }
    }

    /// The body of a good answer.
    pub(super) fn parse<T: DeserializeOwned>(&self, answer: &Answer) -> Result<T, StoreError> {
        // The parser's message may quote the answer, and an answer may quote the request's token.
        serde_json::from_slice(&answer.body).map_err(|_| {
            let cause = format!("{} gave an answer that is not its API's", self.name);
            refused(cause, "check the store's address")
        })
    }
}

/// rustls's errors arrive bare, or inside those of the stream that it wraps.
fn tls_error(error: &ureq::Error) -> Option<&rustls::Error> {
    match error {
        ureq::Error::Rustls(error) => Some(error),
        ureq::Error::Io(error) => error.get_ref()?.downcast_ref(),
        _ => None,
    }
}

impl Answer {
    /// Whether the status says that the same request may succeed later.
    pub(super) fn is_transient(&self) -> bool {
        self.status.is_server_error()
            || matches!(self.status, StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS)
    }

    /// The status, and the server's own words for it.
    pub(super) fn complaint(&self) -> String {
        #[derive(Deserialize)]
        struct Error {
            message: String,
        }
        let words = match serde_json::from_slice(&self.body) {
            Ok(Error { message }) => message,
            Err(_) => String::from_utf8_lossy(&self.body).lines().next().unwrap_or_default().into(),
        };
        match words.trim() {
            words if words.is_empty() || Some(words) == self.status.canonical_reason() => {
                self.status.to_string()
            }
            words => format!("{}: {words}", self.status),
        }
    }
}
