//! HTCondor's parallel universe, which runs the job's executable once in each of its slots.
//!
//! A slot has its own directory and GPUs, so each counts as a node, even if several share a host.

use muster_sdk::{Detection, Endpoint, Platform, Refusal, Request, Surroundings, Topology};
use scheduler::coordinator::{self, JobId};
use scheduler::{Variable, hosts, membership, torchrun};

struct HtCondor;

muster_sdk::platform!(HtCondor);

const COUNT: &str = "_CONDOR_NPROCS";
const JOB_AD: &str = "_CONDOR_JOB_AD";

const NAME_FIRST_HOST: &str =
    "Give the host of node 0 in --master-addr, or pass --nnodes 1 to run in this slot alone.";

impl Platform for HtCondor {
    fn detect(node: &dyn Surroundings, request: &Request) -> Result<Detection, Refusal> {
        torchrun::heed(node, request, detect_slot)
    }
}

fn detect_slot(node: &dyn Surroundings, request: &Request) -> Result<Detection, Refusal> {
    let Some(number) = Variable::read(node, "_CONDOR_PROCNO") else {
        return Ok(Detection::absent("this job is not in the parallel universe"));
    };
    let count = number.companion(node, COUNT)?.count()?;
    let rank = number.index_below(count, COUNT)?;
    if count == 1 {
        let topology = Topology::alone(COUNT, &node.hostname());
        return Ok(coordinator::answer(node, request, topology, None, &[])?.into());
    }

    let ad = JobAd::read(node)?;
    let given = coordinator::given_address(node, request).filter(|at| !hosts::names_loopback(at));
    let needs_hosts = given.is_none() && !membership::has_store(request);
    let hosts = match slot_hosts(node, &ad, count, rank) {
        Ok(hosts) => hosts,
        Err(refusal) if needs_hosts => return Err(refusal),
        Err(_) => Vec::new(),
    };
    let topology = match hosts.is_empty() {
        true => Topology::of_count(COUNT, None, count, rank),
        false => Topology::of_hosts(COUNT, hosts.iter().map(Endpoint::host), rank),
    };
    // Each `queue` statement has a ProcId of its own, so only the cluster's id is common.
    let job = ad.attribute("ClusterId").map(|id| JobId::new(format!("htcondor-{}", id.value)));
    Ok(coordinator::answer(node, request, topology, job, &hosts)?.into())
}

/// The host of each slot, in the order of `_CONDOR_PROCNO`.
///
/// The schedd lists the slots in the order of its claims (`addReconnectAttributes` in the dedicated
/// scheduler), and `ParallelShadow::getResources` numbers them in that order. `RemoteHosts` covers
/// one `queue` statement only, which the count then shows.
fn slot_hosts(
    node: &dyn Surroundings,
    ad: &JobAd,
    count: u32,
    rank: u32,
) -> Result<Vec<String>, Refusal> {
    let list = ad.attribute("AllRemoteHosts").or_else(|| ad.attribute("RemoteHosts"));
    let list = list.ok_or_else(|| {
        Refusal::new(JOB_AD, "it names no job ad that has AllRemoteHosts", NAME_FIRST_HOST)
    })?;
    let Some(slots) = list.value.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) else {
        return Err(list.refuse("is not a quoted string", NAME_FIRST_HOST));
    };
    let host = |slot: &str| slot.rsplit('@').next().unwrap_or(slot).to_ascii_lowercase();
    let slots = slots.split(',').map(str::trim).filter(|slot| !slot.is_empty());
    let hosts: Vec<_> = slots.map(host).collect();
    hosts::check(&list, &hosts)?;
    if hosts.len() != count as usize {
        let fault = format!("lists {} slots, but {COUNT} is {count}", hosts.len());
        return Err(list.refuse(&fault, NAME_FIRST_HOST));
    }
    // A container's name is in no list, and proves nothing.
    let is_own = |host: &String| hosts::is_own(node, host);
    if !is_own(&hosts[rank as usize]) && hosts.iter().any(is_own) {
        let fault = format!("puts node {rank} on {}, which is not this host", hosts[rank as usize]);
        return Err(list.refuse(&fault, NAME_FIRST_HOST));
    }
    Ok(hosts)
}

/// The job's attributes, as `Name = value` lines. It is empty if this slot cannot see the file.
struct JobAd(String);

impl JobAd {
    fn read(node: &dyn Surroundings) -> Result<Self, Refusal> {
        let Some(path) = Variable::read(node, JOB_AD) else { return Ok(Self(String::new())) };
        if !path.value.starts_with('/') {
            return Err(path.damaged("is not an absolute path"));
        }
        Ok(Self(node.read_file(&path.value)?.unwrap_or_default()))
    }

    /// ClassAds ignore the case of names, and the last of several values counts.
    fn attribute(&self, name: &str) -> Option<Variable> {
        let mut entries = self.0.split(['\n', '\r']).filter_map(|line| line.split_once('='));
        let (_, value) = entries.rfind(|(key, _)| key.trim().eq_ignore_ascii_case(name))?;
        Variable::new(format!("{name} in {JOB_AD}"), value)
    }
}
