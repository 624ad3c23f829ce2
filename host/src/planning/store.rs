//! Where the store is, and how to call it, from `--rdzv-backend`, `--rdzv-endpoint` and `--rdzv-conf`.

use std::path::PathBuf;
use std::time::Duration;

use muster_core::types::Host;
use muster_engine::store::{Backend, StoreConfig};

use crate::contract::{Endpoint, Topology};
use crate::options::{self, Choices};
use crate::refusal::Refusal;
use crate::surroundings::Surroundings;
use crate::text;

const ETCD_PORT: u16 = 2379;
const HTTPS_PORT: u16 = 443;

/// How Kubernetes tells every pod where its API server is, and who the pod is to it.
const SERVER_HOST: &str = "KUBERNETES_SERVICE_HOST";
const SERVER_PORT: &str = "KUBERNETES_SERVICE_PORT";
const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

/// The bounds on how long one call may take.
const SHORTEST_CALL: Duration = Duration::from_secs(1);
const LONGEST_CALL: Duration = Duration::from_secs(5);

/// The store that the options choose, if any.
pub fn config(
    topology: &Topology,
    choices: &Choices,
    node: &dyn Surroundings,
) -> Result<Option<StoreConfig>, Refusal> {
    let Some(kind) = choices.membership.store() else { return Ok(None) };
    let refuse = |obstacle: &str, remedy: &str| {
        Refusal::new(
            choices.origin("rdzv-backend"),
            format!("it is {kind}, but {obstacle}"),
            remedy,
        )
    };
    let backend = match kind {
        options::Backend::Kubernetes => kubernetes(choices, node)?.ok_or_else(|| {
            let remedy = "Run muster in a pod, or name the API server in --rdzv-endpoint.";
            refuse(&format!("{SERVER_HOST} is not set"), remedy)
        })?,
        _ => etcd(choices)?.ok_or_else(|| {
            refuse("nothing says where etcd is", "Give its address in --rdzv-endpoint.")
        })?,
    };
    let job = topology.job_id.clone().ok_or_else(|| {
        let remedy = "Give all its nodes the same --rdzv-id, which no other job has.";
        refuse("the job has no name to be found by in the store", remedy)
    })?;
    let heartbeat_timeout = choices.heartbeat_timeout();
    if heartbeat_timeout == Duration::MAX {
        let obstacle =
            "--heartbeat-timeout is 0, so a lost coordinator would keep its lease for ever";
        return Err(refuse(obstacle, "Give --heartbeat-timeout a limit."));
    }
    let timeout = (heartbeat_timeout / 10).clamp(SHORTEST_CALL, LONGEST_CALL);
    Ok(Some(StoreConfig { job, timeout, backend }))
}

/// The store's kind, and its addresses.
pub fn describe(store: &StoreConfig) -> (&'static str, Vec<Endpoint>) {
    let endpoint = |(host, port): &(Host, u16)| Endpoint::new(host.as_str(), *port);
    match &store.backend {
        Backend::Etcd { endpoints, .. } => ("etcd", endpoints.iter().map(endpoint).collect()),
        Backend::Kubernetes { server, .. } => ("Kubernetes", vec![endpoint(server)]),
    }
}

fn etcd(choices: &Choices) -> Result<Option<Backend>, Refusal> {
    let options = &choices.membership;
    let Some(list) = options.rdzv_endpoint.as_deref().filter(|list| !list.is_empty()) else {
        return Ok(None);
    };
    let refuse =
        |cause: String, remedy: &str| Refusal::new(choices.origin("rdzv-conf"), cause, remedy);
    let settings = options.rdzv_conf.clone().unwrap_or_default();
    let (mut protocol, mut endpoints) = (settings.protocol.clone(), Vec::new());
    for text in list.split(',').map(str::trim) {
        let (scheme, rest) = text.split_once("://").map_or((None, text), |(a, b)| (Some(a), b));
        let scheme = scheme.map(str::to_ascii_lowercase);
        if let (Some(protocol), Some(scheme)) = (&protocol, &scheme)
            && protocol != scheme
        {
            let cause = format!("it has `{text}`, but the protocol is already {protocol}");
            let remedy = "Use one protocol, in all the addresses and in --rdzv-conf.";
            return Err(Refusal::new(choices.origin("rdzv-endpoint"), cause, remedy));
        }
        protocol = protocol.or(scheme);
        endpoints.push(address(&choices.origin("rdzv-endpoint"), rest, ETCD_PORT)?);
    }
    let is_tls = match protocol.as_deref() {
        None | Some("http") => false,
        Some("https") => true,
        Some(other) => {
            let option = if settings.protocol.is_some() { "rdzv-conf" } else { "rdzv-endpoint" };
            let cause = format!("the protocol is `{other}`, which etcd does not speak");
            return Err(Refusal::new(choices.origin(option), cause, "Use http or https."));
        }
    };
    let [ca_cert, cert, key] = [settings.ca_cert, settings.cert, settings.key].map(path);
    if let Some(file) = [&ca_cert, &cert, &key].into_iter().flatten().next().filter(|_| !is_tls) {
        let cause =
            format!("it names {}, but the protocol is http, which has no TLS", file.display());
        return Err(refuse(cause, "Add protocol=https."));
    }
    if let (Some(key), None) = (&key, &cert) {
        let cause = format!("it names the key {}, but no certificate", key.display());
        return Err(refuse(cause, "Add ssl_cert=FILE."));
    }
    let prefix = settings.etcd_prefix;
    Ok(Some(Backend::Etcd { endpoints, is_tls, prefix, ca_cert, cert, key }))
}

fn kubernetes(choices: &Choices, node: &dyn Surroundings) -> Result<Option<Backend>, Refusal> {
    let options = &choices.membership;
    let variable = |name| node.variable(name).filter(|value| !value.is_empty());
    // The server is sent the pod's token. An endpoint that is not a flag is most likely node 0's.
    let flag = options.rdzv_endpoint.as_deref().filter(|_| choices.is_flag("rdzv-endpoint"));
    let server = match (flag, variable(SERVER_HOST)) {
        (Some(text), _) => {
            address("--rdzv-endpoint", text.strip_prefix("https://").unwrap_or(text), HTTPS_PORT)?
        }
        (None, Some(host)) => {
            let port = variable(SERVER_PORT).map(|port| self::port(SERVER_PORT, &port));
            address(SERVER_HOST, &host, port.transpose()?.unwrap_or(HTTPS_PORT))?
        }
        (None, None) => return Ok(None),
    };
    let settings = options.rdzv_conf.clone().unwrap_or_default();
    Ok(Some(Backend::Kubernetes {
        server,
        namespace: settings.namespace,
        service_account: path(settings.service_account).unwrap_or(SERVICE_ACCOUNT.into()),
    }))
}

fn path(setting: Option<String>) -> Option<PathBuf> {
    setting.as_deref().filter(|path| !path.is_empty()).map(text::to_path)
}

/// Reads `HOST`, `HOST:PORT`, `[IPV6]`, `[IPV6]:PORT` or a bare IPv6 address.
fn address(location: &str, text: &str, default_port: u16) -> Result<(Host, u16), Refusal> {
    let host = |text: &str| {
        let bare = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
        Host::try_from(bare.unwrap_or(text).to_owned()).ok()
    };
    let text = text.trim_end_matches('/');
    if let Some(host) = host(text) {
        return Ok((host, default_port));
    }
    match text.rsplit_once(':').and_then(|(name, number)| Some((host(name)?, number))) {
        Some((host, number)) => Ok((host, port(location, number)?)),
        None => {
            let cause = format!("`{text}` is not the address of a store");
            Err(Refusal::new(location, cause, "Write it as HOST or HOST:PORT."))
        }
    }
}

fn port(location: &str, text: &str) -> Result<u16, Refusal> {
    text.parse().ok().filter(|&port| port > 0).ok_or_else(|| {
        let cause = format!("`{text}` is not a port from 1 to 65535");
        Refusal::new(location, cause, "Give the port on which the store listens.")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_may_leave_its_port_out() {
        let read =
            |text| address("", text, 9).ok().map(|(host, port)| (host.as_str().to_owned(), port));
        for (text, host, port) in [
            ("etcd", "etcd", 9),
            ("etcd:7/", "etcd", 7),
            ("fd00::1", "fd00::1", 9),
            ("[fd00::1]", "fd00::1", 9),
            ("[fd00::1]:7", "fd00::1", 7),
        ] {
            assert_eq!(read(text), Some((host.into(), port)));
        }
        for text in ["", ":7", "etcd:0", "etcd:", "a b", "[::1", "etcd:7/v3"] {
            assert_eq!(read(text), None, "{text}");
        }
    }
}
