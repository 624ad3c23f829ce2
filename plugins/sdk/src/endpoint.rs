//! Hosts and ports.

use std::fmt;
use std::net::Ipv6Addr;
use std::str::FromStr;

use crate::Endpoint;

/// Whether muster accepts `text` as a host: a name, an IPv4 address or a bare IPv6 address.
pub fn is_host_name(text: &str) -> bool {
    let plain = |part: &str| {
        !part.is_empty()
            && !part.starts_with('-')
            && part
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'_' | b'-'))
    };
    let ipv6 = |part: &str| part.parse::<Ipv6Addr>().is_ok();
    text.len() <= 253
        && (plain(text)
            || text
                .split_once('%')
                .map_or_else(|| ipv6(text), |(address, zone)| ipv6(address) && plain(zone)))
}

impl Endpoint {
    /// A host with a port.
    pub fn new(host: impl Into<String>, port: u16) -> Self {
        Self { port: Some(port), ..Self::host(host) }
    }

    /// A host with no port.
    pub fn host(host: impl Into<String>) -> Self {
        Self { host: host.into(), port: None, extra: Vec::new() }
    }
}

/// Reads `HOST`, `HOST:PORT`, `[IPV6]`, `[IPV6]:PORT` or a bare IPv6 address.
impl FromStr for Endpoint {
    /// A clause that says what is wrong.
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.contains("://") {
            return Err("it has a scheme");
        }
        if is_host_name(text) {
            return Ok(Self::host(text));
        }
        let (host, port) = match text.strip_prefix('[') {
            Some(rest) => match rest.split_once(']').ok_or("its bracket is not closed")? {
                (host, "") => (host, None),
                (host, tail) => (host, Some(tail.strip_prefix(':').ok_or("no colon follows `]`")?)),
            },
            None => match text.rsplit_once(':') {
                Some((host, _)) if host.contains(':') => return Err("it has too many colons"),
                Some((host, port)) => (host, Some(port)),
                None => (text, None),
            },
        };
        if !is_host_name(host) {
            return Err("it has no valid host name");
        }
        Ok(Self { port: port.map(parse_port).transpose()?, ..Self::host(host) })
    }
}

fn parse_port(text: &str) -> Result<u16, &'static str> {
    match text.parse() {
        Ok(port) if port > 0 && !text.starts_with('+') => Ok(port),
        _ => Err("its port is not a number from 1 to 65535"),
    }
}

/// `HOST:PORT`, with an IPv6 address in brackets.
impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.port {
            Some(port) if self.host.contains(':') => write!(f, "[{}]:{port}", self.host),
            Some(port) => write!(f, "{}:{port}", self.host),
            None => f.write_str(&self.host),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_and_writes_each_form() {
        for text in ["a-1.svc", "a:1", "10.0.0.1:65535", "[fd00::1]:2222", "[fe80::1%ib0]:7", "::1"]
        {
            assert_eq!(text.parse::<Endpoint>().unwrap().to_string(), text);
        }
        assert_eq!("[::1]".parse(), Ok(Endpoint::host("::1")));
    }

    #[test]
    fn refuses_what_cannot_be_dialled() {
        for text in
            ["", ":1", "a:", "a:0", "a:65536", "a:+1", "a b:1", "grpc://a:1", "[::1", "[::1]2"]
        {
            assert!(text.parse::<Endpoint>().is_err(), "{text}");
        }
    }
}
