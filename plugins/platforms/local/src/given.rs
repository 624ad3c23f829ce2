//! What the user said about the nodes: by a flag, or else by that flag's `PET_*` variable.

use muster_sdk::{Endpoint, MAX_MEMBERS, Refusal, Request, Surroundings, excerpt, parse_number};

/// Where torchrun's `c10d` nodes meet if the endpoint has no port.
const C10D_PORT: u16 = 29_400;

pub struct Given<'a> {
    pub node: &'a dyn Surroundings,
    pub request: &'a Request,
}

/// A value, and the flag or variable that gave it.
pub struct Value {
    pub source: String,
    pub text: String,
}

impl Given<'_> {
    /// An empty value, as from an unset shell variable, counts as none.
    pub fn value(&self, option: &str) -> Option<Value> {
        let variable = format!("PET_{}", option.replace('-', "_").to_uppercase());
        let value = match self.request.option(option) {
            Some(text) => Value { source: format!("--{option}"), text: text.into() },
            None => Value { text: self.node.variable(&variable)?, source: variable },
        };
        Some(value).filter(|value| !value.text.is_empty())
    }

    /// The flag or variable that asks for a lone node, if one does.
    pub fn standalone(&self) -> Result<Option<String>, Refusal> {
        let Some(value) = self.value("standalone") else { return Ok(None) };
        let is_on = value.text == "true" || value.number::<i64>()? != 0;
        Ok(is_on.then_some(value.source))
    }

    pub fn is_c10d(&self) -> Result<bool, Refusal> {
        match self.value("rdzv-backend") {
            Some(backend) if !matches!(&*backend.text, "static" | "c10d") => {
                Err(backend
                    .refuse("is a rendezvous that muster does not have", "Use c10d or static."))
            }
            backend => Ok(backend.is_some_and(|backend| backend.text == "c10d")),
        }
    }

    pub fn master_port(&self) -> Result<Option<u16>, Refusal> {
        let port = self.value("master-port").map(|port| port.number()).transpose()?;
        Ok(port.filter(|&port| port != 0))
    }

    /// Where node 0 is: at the rendezvous endpoint, or else at the master address.
    pub fn first_node(&self) -> Result<Option<Endpoint>, Refusal> {
        let (address, default_port) = match self.value("rdzv-endpoint") {
            Some(endpoint) if self.is_c10d()? => (Some(endpoint), Some(C10D_PORT)),
            endpoint => (endpoint.or_else(|| self.value("master-addr")), self.master_port()?),
        };
        let address = address.map(|address| address.endpoint()).transpose()?;
        Ok(address.map(|address| Endpoint { port: address.port.or(default_port), ..address }))
    }
}

impl Value {
    pub fn number<T: std::str::FromStr>(&self) -> Result<T, Refusal> {
        parse_number(&self.source, &self.text)
    }

    /// `N` or `N:N`.
    pub fn node_count(&self) -> Result<u32, Refusal> {
        let (least, most) = self.text.split_once(':').unwrap_or((&self.text, &self.text));
        let number = |text| parse_number::<u32>(&self.source, text);
        match (number(least)?, number(most)?) {
            (least, most) if least != most => Err(self.refuse(
                "is an elastic range, and muster's jobs have a fixed size",
                "Give the one number of nodes.",
            )),
            (count @ 1..=MAX_MEMBERS, _) => Ok(count),
            _ => Err(self.refuse(
                &format!("is not from 1 to the limit of {MAX_MEMBERS} members"),
                "Give the number of nodes.",
            )),
        }
    }

    pub fn endpoint(&self) -> Result<Endpoint, Refusal> {
        self.text.parse().map_err(|fault| {
            self.refuse(&format!("is no address: {fault}"), "Give node 0's host name or address.")
        })
    }

    pub fn refuse(&self, fault: &str, remedy: &str) -> Refusal {
        Refusal::new(&self.source, format!("{} {fault}", excerpt(&self.text)), remedy)
    }
}
