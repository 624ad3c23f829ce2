//! The client for Compute Engine's metadata service.

use std::io::ErrorKind;
use std::thread;
use std::time::{Duration, Instant};

use ureq::Agent;
use ureq::http::StatusCode;
use ureq::http::uri::Authority;

use super::Lookup;
use crate::{limits, text};

const DEFAULT_ADDRESS: &str = "metadata.google.internal";
/// Google's own libraries read one or the other.
const ADDRESS_VARIABLES: [&str; 2] = ["GCE_METADATA_HOST", "GCE_METADATA_IP"];

/// The real service answers in milliseconds, but may be restarting.
const TRY_TIME: Duration = Duration::from_secs(2);
const TOTAL_TIME: Duration = Duration::from_secs(5);
const PAUSES: [Duration; 5] = [
    Duration::from_millis(50),
    Duration::from_millis(100),
    Duration::from_millis(250),
    Duration::from_millis(500),
    Duration::from_millis(1000),
];

/// A metadata service at a known address.
pub struct Client {
    address: Authority,
}

/// Why a try failed, as a clause about the service.
enum Fault {
    Transient(String),
    Lasting(String),
}

impl Client {
    /// Finds the service's address. A machine whose devices are made up has no default one.
    pub fn locate(
        variable: impl Fn(&str) -> Option<String>,
        made_up: bool,
    ) -> Result<Self, String> {
        let chosen = ADDRESS_VARIABLES
            .into_iter()
            .find_map(|name| Some((name, variable(name).filter(|text| !text.is_empty())?)));
        let address = match chosen {
            Some((name, text)) => parse_address(&text)
                .ok_or_else(|| format!("{name} is not of the form HOST or HOST:PORT"))?,
            None if made_up => {
                return Err("MUSTER_DEVICE_ROOT is set, so GCE_METADATA_HOST must be too".into());
            }
            None => Authority::from_static(DEFAULT_ADDRESS),
        };
        Ok(Self { address })
    }

    /// The value of a key below `computeMetadata/v1/`, within a few seconds.
    pub fn get(&self, key: &str) -> Lookup<String> {
        if !is_plain_key(key) {
            return Err("it is not a plain metadata key".into());
        }
        let deadline = Instant::now() + TOTAL_TIME;
        let time_left = || deadline.saturating_duration_since(Instant::now());
        let mut pauses = PAUSES.into_iter();
        let clause = loop {
            match self.try_once(key, time_left().min(TRY_TIME)) {
                Ok(value) => return Ok(value),
                Err(Fault::Lasting(clause)) => break clause,
                Err(Fault::Transient(clause)) => match pauses.next() {
                    Some(pause) if 2 * pause < time_left() => {
                        tracing::debug!("metadata {key}: the service {clause}; trying again");
                        thread::sleep(pause);
                    }
                    _ => break clause,
                },
            }
        };
        Err(format!("the metadata service at {} {clause}", self.address))
    }

    fn try_once(&self, key: &str, time: Duration) -> Result<Option<String>, Fault> {
        // The service is on the machine's own link: a proxy's would be another machine's.
        let config = Agent::config_builder()
            .proxy(None)
            .max_redirects(0)
            .http_status_as_error(false)
            .timeout_global(Some(time))
            .build();
        let url = format!("http://{}/computeMetadata/v1/{key}", self.address);
        let mut response =
            config.new_agent().get(url).header("Metadata-Flavor", "Google").call()?;
        let status = response.status();
        let answered = format!("answered {status}");
        match status {
            StatusCode::OK => {}
            StatusCode::NOT_FOUND => return Ok(None),
            StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS => {
                return Err(Fault::Transient(answered));
            }
            _ if status.is_server_error() => return Err(Fault::Transient(answered)),
            _ => return Err(Fault::Lasting(answered)),
        }
        let body =
            response.body_mut().with_config().limit(limits::INPUT_BYTES as u64).read_to_vec()?;
        let not_text = |_| Fault::Lasting("sent something that is not text".into());
        text::decode(&body).map(Some).map_err(not_text)
    }
}

impl From<ureq::Error> for Fault {
    fn from(error: ureq::Error) -> Self {
        use ureq::Error::{BodyExceedsLimit, ConnectionFailed, HostNotFound, Io, Timeout};
        match error {
            Timeout(_) => Self::Transient("did not answer in time".into()),
            Io(error) if error.kind() == ErrorKind::UnexpectedEof => {
                Self::Transient("hung up before it had answered".into())
            }
            Io(error) => Self::Transient(format!("could not be reached: {error}")),
            HostNotFound | ConnectionFailed => {
                Self::Transient(format!("could not be reached: {error}"))
            }
            BodyExceedsLimit(_) => {
                Self::Lasting(format!("sent over {}", limits::describe(limits::INPUT_BYTES)))
            }
            _ => Self::Lasting(format!("did not answer in HTTP: {error}")),
        }
    }
}

fn parse_address(text: &str) -> Option<Authority> {
    let address: Authority = text.parse().ok()?;
    // The parser lets credentials and a malformed port through, and the latter would mean port 80.
    let plain = match address.port_u16() {
        Some(port) => format!("{}:{port}", address.host()),
        None => address.host().to_owned(),
    };
    (plain == text && !address.host().is_empty()).then_some(address)
}

/// Anything more, such as `..` or a query, could reach past what a manifest declares.
fn is_plain_key(key: &str) -> bool {
    key.split('/').all(|name| {
        name.starts_with(|first: char| first.is_ascii_alphanumeric())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Only chooses the address. Nothing here connects.
    fn address(variables: &[(&str, &str)], made_up: bool) -> Result<String, String> {
        let variable = |name: &str| {
            variables.iter().find(|(key, _)| *key == name).map(|(_, value)| value.to_string())
        };
        Client::locate(variable, made_up).map(|client| client.address.to_string())
    }

    #[test]
    fn the_first_variable_with_a_value_gives_the_address() {
        let ip = ("GCE_METADATA_IP", "[::1]:2");
        assert_eq!(
            address(&[ip, ("GCE_METADATA_HOST", "localhost:1")], true).unwrap(),
            "localhost:1"
        );
        assert_eq!(address(&[ip, ("GCE_METADATA_HOST", "")], true).unwrap(), "[::1]:2");
    }

    #[test]
    fn only_a_real_machine_has_a_default_address() {
        assert_eq!(address(&[], false).unwrap(), DEFAULT_ADDRESS);
        assert!(address(&[], true).unwrap_err().contains("GCE_METADATA_HOST"));
    }

    #[test]
    fn an_address_is_a_host_and_a_port_and_no_more() {
        for text in
            ["http://localhost", "localhost/x", "me:pw@localhost", "localhost:99999", ":80", "a b"]
        {
            let error = address(&[("GCE_METADATA_IP", text)], false).unwrap_err();
            assert!(error.starts_with("GCE_METADATA_IP"), "{text}: {error}");
        }
    }

    #[test]
    fn a_key_cannot_leave_its_folder() {
        assert!(is_plain_key("instance/attributes/tpu-env"));
        for key in ["", "a/../b", "a/", "/a", "a?recursive=true", "a/%2e%2e/b", "a\r\nb"] {
            assert!(!is_plain_key(key), "{key}");
        }
    }

    proptest! {
        #[test]
        fn an_address_is_refused_or_taken_whole(text in r"[a1:@/?#\[\] ]{0,6}") {
            if let Some(address) = parse_address(&text) {
                prop_assert!(address.as_str() == text && !text.contains(['@', '/', '?', '#', ' ']));
            }
        }
    }
}
