//! Where the members meet. They cannot talk before that is settled, so each works it out alike.

use std::ops::Range;

use muster_sdk::{Answer, Endpoint, Refusal, Request, Surroundings, Topology};

use crate::{Variable, hosts};

/// Below torch's usual ports, Kubernetes' node ports and the ports of outgoing connections.
const DERIVED_PORTS: Range<u16> = 18_000..29_000;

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

/// The address that a flag gives for member 0.
pub fn address_flag(request: &Request) -> Option<Variable> {
    // Port 0 asks torchrun for any free port, which no other member could know.
    let endpoint = Variable::flag(request, "rdzv-endpoint").filter(|at| !at.value.ends_with(":0"));
    Variable::flag(request, "master-addr").or(endpoint)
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

/// Answers with `topology`, for a job on hosts that other jobs may share.
///
/// The topology's coordinator is the scheduler's name for the host of member 0. The user may give
/// a better address for it, such as that of a faster network, but not that of another of `hosts`.
pub fn answer(
    node: &dyn Surroundings,
    request: &Request,
    topology: Topology,
    job: Option<JobId>,
    hosts: &[String],
) -> Result<Answer, Refusal> {
    let mut answer = Answer::new(topology);
    let topology = &mut answer.topology;
    let mut meeting = topology.coordinator.take().unwrap_or_else(|| Endpoint::host("127.0.0.1"));
    if let Some(given) = given_address(node, request) {
        let address = given.endpoint()?;
        meeting.port = address.port;
        match hosts::find(hosts, &address.host).filter(|&place| hosts[place] != meeting.host) {
            None => meeting.host = address.host,
            Some(_) => answer.effects.warnings.push(format!(
                "{} names {}, but rank 0 runs on {}, and the others must meet it there.",
                given.name, address.host, meeting.host
            )),
        }
    }
    if meeting.port.is_none() {
        // A lone member can take any free port.
        let derived = job.as_ref().filter(|_| topology.member_count > 1).map(JobId::port);
        meeting.port = given_port(node, request)?.or(derived);
    }
    topology.coordinator = Some(meeting);
    topology.job_id = job.map(|job| job.text);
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
    fn the_users_address_is_kept_unless_it_is_another_members() {
        for (address, meeting, warnings) in [
            ("a-ib", "a-ib", 0),
            ("a.example.org:7", "a.example.org:7", 0),
            ("[fd00::1]", "fd00::1", 0),
            ("", "a", 0),
            ("b.example.org:7", "a:7", 1),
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
