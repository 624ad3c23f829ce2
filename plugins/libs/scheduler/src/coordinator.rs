//! Where the members meet. They cannot talk before that is settled, so each works it out alike.

use std::ops::Range;

use muster_sdk::{Answer, Endpoint, Refusal, Request, Surroundings, Topology};

use crate::{Variable, hosts, membership};

/// Below torch's usual ports, Kubernetes' node ports and the ports of outgoing connections.
const DERIVED_PORTS: Range<u16> = 18_000..29_000;

/// A key of a topology's `extra`: what the roll call should say if members never arrive.
pub const MISSING_HINT: &str = "missing-hint";

/// A key of a coordinator's `extra`: the platform has weighed `--master-addr` and `--master-port`.
const SETTLED: &str = "settled";

/// Has no factor in common with the number of ports, so steps use them all before any repeats.
const STEP_STRIDE: u64 = 37;

/// What tells a job from the others that share its nodes.
#[derive(Clone, Debug)]
pub struct JobId {
    text: String,
    seed: u64,
}

impl JobId {
    /// The job that every member knows as `text`.
    pub fn new(text: String) -> Self {
        // FNV-1a. The standard library's hashes may change between releases.
        let mix = |hash: u32, byte| (hash ^ u32::from(byte)).wrapping_mul(16_777_619);
        Self { seed: text.bytes().fold(2_166_136_261, mix).into(), text }
    }

    /// One of the job's steps. Steps may run at the same time, so their ports differ.
    pub fn step(self, step: u32) -> Self {
        Self {
            text: format!("{}.{step}", self.text),
            seed: self.seed + u64::from(step) * STEP_STRIDE,
        }
    }

    fn port(&self) -> u16 {
        DERIVED_PORTS.start + (self.seed % DERIVED_PORTS.len() as u64) as u16
    }
}

/// The endpoint in the flags, unless its port is 0. That asks torchrun for any free port, which
/// no other member could know.
fn endpoint_flag(request: &Request) -> Option<Variable> {
    Variable::flag(request, "rdzv-endpoint").filter(|at| !at.value.ends_with(":0"))
}

/// Under `c10d` torchrun ignores `--master-addr` and `--master-port`, so scripts pass anything.
fn endpoint_leads(request: &Request) -> bool {
    request.option("rdzv-backend") == Some("c10d") && endpoint_flag(request).is_some()
}

/// The address that a flag gives for member 0. Of two, one that is not loopback is preferred.
pub fn address_flag(request: &Request) -> Option<Variable> {
    let mut flags = [Variable::flag(request, "master-addr"), endpoint_flag(request)];
    if endpoint_leads(request) {
        flags.reverse();
    }
    flags.into_iter().flatten().min_by_key(hosts::names_loopback)
}

/// The address that the user gave for member 0.
pub fn given_address(node: &dyn Surroundings, request: &Request) -> Option<Variable> {
    address_flag(request).or_else(|| Variable::first(node, &["PET_MASTER_ADDR", "MASTER_ADDR"]))
}

/// The port that the user gave for member 0, apart from any in its address.
pub fn given_port(node: &dyn Surroundings, request: &Request) -> Result<Option<u16>, Refusal> {
    // Kubernetes describes a Service called `master` in a MASTER_PORT of its own.
    let inherited = Variable::first(node, &["PET_MASTER_PORT", "MASTER_PORT"])
        .filter(|port| !port.value.starts_with("tcp://"));
    let Some(port) = Variable::flag(request, "master-port").or(inherited) else { return Ok(None) };
    match port.value.parse() {
        Ok(number @ 1..) => Ok(Some(number)),
        _ => Err(port.refuse("is not a port from 1 to 65535", "Correct it, or leave it unset.")),
    }
}

/// The port that the user gave for member 0, whose address has the port `in_address`.
pub fn port(
    node: &dyn Surroundings,
    request: &Request,
    in_address: Option<u16>,
) -> Result<Option<u16>, Refusal> {
    let flag_wins = request.option("master-port").is_some() && !endpoint_leads(request);
    in_address.filter(|_| !flag_wins).map_or_else(|| given_port(node, request), |it| Ok(Some(it)))
}

/// Tells muster to leave a group's coordinator where it is, because the flags have been weighed.
pub fn settle(topology: &mut Topology) {
    if let Some(coordinator) = topology.coordinator.as_mut().filter(|_| topology.member_count > 1) {
        coordinator.extra.push((SETTLED.into(), "true".into()));
    }
}

/// Says that the loopback address in the variable or flag `name` gives way to `host`.
pub fn loopback_warning(name: &str, host: &str) -> String {
    format!("{name} is a loopback address, which no other node can reach. They meet at {host}.")
}

/// Says that several nodes have nowhere to meet but the loopback address `host`.
pub fn one_machine_warning(host: &str) -> String {
    format!(
        "The nodes are to meet at {host}, which works only if they are all one machine. \
         Otherwise give the address of rank 0's host in --master-addr."
    )
}

/// Answers with `topology`, for a job on hosts that other jobs may share.
///
/// The topology's coordinator is the scheduler's name for the host of member 0. The user may give
/// a better address for it, such as that of a faster network. That cannot be another of `hosts`,
/// nor loopback if the job has several nodes. Members that meet through a store have no coordinator.
pub fn answer(
    node: &dyn Surroundings,
    request: &Request,
    topology: Topology,
    job: Option<JobId>,
    hosts: &[String],
) -> Result<Answer, Refusal> {
    let mut answer = Answer::new(topology);
    let topology = &mut answer.topology;
    if membership::has_store(request) {
        (topology.coordinator, topology.job_id) = (None, job.map(|job| job.text));
        return Ok(answer);
    }
    let mut meeting = topology.coordinator.take().unwrap_or_else(|| Endpoint::host("127.0.0.1"));
    if let Some(given) = given_address(node, request) {
        let address = given.endpoint()?;
        meeting.port = address.port;
        let spans_hosts = topology.node_count != Some(1) && !hosts::is_loopback(&meeting.host);
        let other = hosts::find(hosts, &address.host).filter(|&at| hosts[at] != meeting.host);
        if spans_hosts && hosts::is_loopback(&address.host) {
            answer.effects.warnings.push(loopback_warning(&given.name, &meeting.host));
        } else if other.is_some() {
            answer.effects.warnings.push(format!(
                "{} names {}, but rank 0 runs on {}, and the others must meet it there.",
                given.name, address.host, meeting.host
            ));
        } else {
            meeting.host = address.host;
        }
    }
    if topology.node_count != Some(1) && hosts::is_loopback(&meeting.host) {
        answer.effects.warnings.push(one_machine_warning(&meeting.host));
    }
    // A lone member can take any free port.
    let derived = job.as_ref().filter(|_| topology.member_count > 1).map(JobId::port);
    meeting.port = port(node, request, meeting.port)?.or(derived);
    topology.coordinator = Some(meeting);
    topology.job_id = job.map(|job| job.text);
    settle(topology);
    Ok(answer)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use muster_sdk::testing::Snapshot;

    use super::*;

    fn meet(variables: &[(&str, &str)]) -> Result<(String, usize), Refusal> {
        let add = |node: Snapshot, &(name, value)| node.with_variable(name, value);
        let node = variables.iter().fold(Snapshot::new("b"), add);
        let hosts = ["a".to_string(), "b".into()];
        let topology = Topology::of_hosts("test", hosts.iter().map(Endpoint::host), 1);
        let answer = answer(&node, &Request::default(), topology, None, &hosts)?;
        Ok((answer.topology.coordinator.unwrap().to_string(), answer.effects.warnings.len()))
    }

    #[test]
    fn the_steps_of_a_job_use_every_port_before_any_twice() {
        let job = JobId::new("slurm-7".into());
        let steps = 0..DERIVED_PORTS.len() as u32;
        let ports: BTreeSet<_> = steps.map(|step| job.clone().step(step).port()).collect();
        assert!(ports.into_iter().eq(DERIVED_PORTS));
    }

    #[test]
    fn jobs_submitted_together_rarely_share_a_port() {
        let port = |id| JobId::new(format!("slurm-{id}")).step(0).port();
        assert!((4_000_000..4_000_100).map(port).collect::<BTreeSet<_>>().len() >= 98);
    }

    #[test]
    fn the_users_address_is_kept_unless_it_is_another_members_or_loopback() {
        for (address, meeting, warnings) in [
            ("a-ib", "a-ib", 0),
            ("a.example.org:7", "a.example.org:7", 0),
            ("[fd00::1]", "fd00::1", 0),
            ("", "a", 0),
            ("b.example.org:7", "a:7", 1),
            ("localhost", "a", 1),
            ("127.0.1.1:7", "a:7", 1),
        ] {
            assert_eq!(meet(&[("MASTER_ADDR", address)]), Ok((meeting.into(), warnings)));
        }
    }

    #[test]
    fn a_given_port_must_be_one() {
        assert_eq!(meet(&[("PET_MASTER_PORT", "65535")]).unwrap().0, "a:65535");
        assert_eq!(meet(&[("MASTER_PORT", "tcp://10.96.0.7:80")]).unwrap().0, "a");
        for port in ["0", "65536", "$PORT"] {
            assert_eq!(meet(&[("MASTER_PORT", port)]).unwrap_err().location, "MASTER_PORT");
        }
    }
}
