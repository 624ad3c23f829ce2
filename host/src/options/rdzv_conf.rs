//! `--rdzv-conf`: torchrun's settings for the rendezvous, as `KEY=VALUE,...`.

use std::str::FromStr;
use std::time::Duration;

use super::values;

/// torchrun's defaults, for when only one of the two is given.
const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(5);
const KEEP_ALIVE_ATTEMPTS: u32 = 3;

/// Working torchrun command lines have these keys, which tune parts that muster does not have.
const INERT_KEYS: [&str; 7] = [
    "cas_backoff_max_seconds",
    "close_timeout",
    "heartbeat_timeout",
    "is_host",
    "rank",
    "read_timeout",
    "store_type",
];

#[derive(Clone, Debug, Default)]
pub struct RendezvousSettings {
    pub(super) join_timeout: Option<Duration>,
    pub(super) last_call: Option<Duration>,
    pub(super) heartbeat_timeout: Option<Duration>,
    /// In lower case.
    pub protocol: Option<String>,
    pub ca_cert: Option<String>,
    pub cert: Option<String>,
    pub key: Option<String>,
    pub etcd_prefix: Option<String>,
    pub namespace: Option<String>,
    pub service_account: Option<String>,
    /// A clause for each entry that is probably a mistake. Released versions accepted any entry, so
    /// these get a warning and not a refusal. No clause quotes a value, which may be a secret.
    pub mistakes: Vec<String>,
}

impl FromStr for RendezvousSettings {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut entries = Entries::parse(text);
        Ok(Self {
            join_timeout: entries.take_duration(&["join_timeout", "timeout"])?,
            last_call: entries.take_duration(&["last_call_timeout"])?,
            heartbeat_timeout: entries.take_keep_alive()?,
            protocol: entries.take_text(&["protocol"]).map(|name| name.to_ascii_lowercase()),
            ca_cert: entries.take_text(&["ca_cert", "cacert"]),
            cert: entries.take_text(&["ssl_cert", "cert"]),
            key: entries.take_text(&["ssl_cert_key", "key"]),
            etcd_prefix: entries.take_text(&["etcd_prefix"]),
            namespace: entries.take_text(&["namespace"]),
            service_account: entries.take_text(&["service_account"]),
            mistakes: entries.into_mistakes(),
        })
    }
}

/// The entries that have not been taken yet.
struct Entries<'a> {
    /// Each key is in lower case, with `_` for `-`.
    pairs: Vec<(String, &'a str)>,
    /// The entries that have no `=`.
    malformed: Vec<&'a str>,
}

impl<'a> Entries<'a> {
    fn parse(text: &'a str) -> Self {
        let (mut pairs, mut malformed) = (Vec::new(), Vec::new());
        for entry in text.split(',').map(str::trim).filter(|entry| !entry.is_empty()) {
            match entry.split_once('=') {
                Some((key, value)) => {
                    pairs.push((key.trim().to_ascii_lowercase().replace('-', "_"), value.trim()));
                }
                None => malformed.push(entry),
            }
        }
        Self { pairs, malformed }
    }

    /// Removes all of these keys, and returns the first of them that was there with its last value.
    fn take(&mut self, keys: &[&'static str]) -> Option<(&'static str, &'a str)> {
        let last = |&key| Some((key, self.pairs.iter().rfind(|(name, _)| name == key)?.1));
        let found = keys.iter().find_map(last);
        self.pairs.retain(|(name, _)| !keys.contains(&name.as_str()));
        found
    }

    fn take_text(&mut self, keys: &[&'static str]) -> Option<String> {
        self.take(keys).map(|(_, value)| value.to_owned())
    }

    fn take_duration(&mut self, keys: &[&'static str]) -> Result<Option<Duration>, String> {
        let parse =
            |(key, text)| values::duration(text).map_err(|fault| format!("for {key}, {fault}"));
        self.take(keys).map(parse).transpose()
    }

    fn take_keep_alive(&mut self) -> Result<Option<Duration>, String> {
        let parse = |(key, text): (_, &str)| {
            text.parse().map_err(|_| format!("for {key}, expected a number"))
        };
        let attempts = self.take(&["keep_alive_max_attempt"]).map(parse).transpose()?;
        let interval = self.take_duration(&["keep_alive_interval"])?;
        Ok((interval.is_some() || attempts.is_some()).then(|| {
            let interval = interval.unwrap_or(KEEP_ALIVE_INTERVAL);
            interval.saturating_mul(attempts.unwrap_or(KEEP_ALIVE_ATTEMPTS))
        }))
    }

    fn into_mistakes(self) -> Vec<String> {
        let unknown = (self.pairs.iter().map(|(key, _)| key))
            .filter(|key| !INERT_KEYS.contains(&key.as_str()))
            .map(|key| format!("there is no key `{}`", first_word(key)));
        let malformed =
            self.malformed.iter().map(|entry| format!("`{}` has no `=`", first_word(entry)));
        unknown.chain(malformed).collect()
    }
}

/// Leaves out a value that was written after `:` or a space, and that may itself contain `=`.
fn first_word(text: &str) -> &str {
    text.split_once([':', ' ']).map_or(text, |(word, _)| word)
}
