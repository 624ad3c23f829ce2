//! What the user said about the nodes: by a flag, or else by that flag's `PET_*` variable.

use muster_sdk::{Endpoint, MAX_MEMBERS, Refusal, Request, Surroundings};
use scheduler::{Variable, hosts, membership, torchrun};

pub struct Given<'a> {
    pub node: &'a dyn Surroundings,
    pub request: &'a Request,
}

impl Given<'_> {
    pub fn value(&self, option: &str) -> Option<Variable> {
        torchrun::option(self.node, self.request, option)
    }

    pub fn endpoint(&self) -> Option<Variable> {
        torchrun::endpoint(self.node, self.request)
    }

    pub fn is_elastic(&self) -> bool {
        torchrun::is_elastic(self.node, self.request)
    }

    pub fn takes_extra_nodes(&self) -> bool {
        self.value("nnodes").is_some_and(|it| membership::takes_extra_nodes(self.request, &it))
    }

    /// The flag or variable that asks for a lone node, if one does.
    pub fn standalone(&self) -> Result<Option<String>, Refusal> {
        let Some(switch) = self.value("standalone") else { return Ok(None) };
        let is_on = switch.value == "true" || switch.number::<i64>()? != 0;
        Ok(is_on.then_some(switch.name))
    }

    pub fn is_c10d(&self) -> Result<bool, Refusal> {
        let is_known =
            |name: &str| matches!(name, "static" | "c10d") || membership::STORES.contains(&name);
        match &self.value("rdzv-backend") {
            Some(backend) if !is_known(&backend.value) => Err(backend.refuse(
                "is a rendezvous that muster does not have",
                "Use c10d, static, etcd or kubernetes.",
            )),
            _ => Ok(torchrun::is_c10d(self.node, self.request)),
        }
    }

    /// Port 0 in the endpoint is torchrun's way to ask for one node on a free port.
    pub fn wants_any_port(&self) -> bool {
        self.endpoint().is_some_and(|at| at.value.ends_with(":0"))
    }

    pub fn master_port(&self) -> Result<Option<u16>, Refusal> {
        let port = self.value("master-port").map(|port| port.number()).transpose()?;
        Ok(port.filter(|&port| port != 0))
    }

    /// Where node 0 is: at the rendezvous endpoint, or else at the master address.
    pub fn first_node(&self) -> Result<Option<Endpoint>, Refusal> {
        let (address, default_port) = match self.endpoint() {
            Some(endpoint) if self.is_c10d()? => {
                (Some(endpoint), self.request.number("master-port")?.or(Some(torchrun::C10D_PORT)))
            }
            endpoint => (endpoint.or_else(|| self.value("master-addr")), self.master_port()?),
        };
        let address = address.map(|address| address.endpoint()).transpose()?;
        Ok(address.map(|address| Endpoint { port: address.port.or(default_port), ..address }))
    }

    /// Whether the endpoint alone says where several nodes meet, whatever `--master-addr` says.
    pub fn endpoint_decides(&self) -> bool {
        torchrun::is_c10d(self.node, self.request)
            && self.endpoint().is_some_and(|at| !hosts::names_loopback(&at))
    }
}

/// Reads `N`, or the `MAX` of `MIN:MAX`.
pub fn node_count(nodes: &Variable) -> Result<u32, Refusal> {
    if nodes.value.contains(':') {
        return membership::most_nodes(nodes);
    }
    match nodes.number()? {
        count @ 1..=MAX_MEMBERS => Ok(count),
        _ => Err(nodes.refuse(
            &format!("is not from 1 to the limit of {MAX_MEMBERS} members"),
            "Give the number of nodes.",
        )),
    }
}
