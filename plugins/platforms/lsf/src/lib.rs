//! LSF. The job script runs on the first host alone, and blaunch or jsrun starts the tasks.

use muster_sdk::{Detection, Endpoint, Platform, Refusal, Request, Surroundings, Topology};
use scheduler::allocation::Scheduler;
use scheduler::ending::Manager;
use scheduler::{Ranks, Variable, coordinator, flags, hosts};

struct Lsf;

muster_sdk::platform!(Lsf);

impl Platform for Lsf {
    fn detect(node: &dyn Surroundings, request: &Request) -> Result<Detection, Refusal> {
        Ok(flags::heed(request, detect_task(node, request)?))
    }
}

fn detect_task(node: &dyn Surroundings, request: &Request) -> Result<Detection, Refusal> {
    let Some(task) = Variable::first(node, &["JSM_NAMESPACE_RANK", "LSF_PM_TASKID"]) else {
        return Ok(Scheduler::Lsf.job_script(node, "blaunch or jsrun"));
    };
    let hosts = Scheduler::Lsf.hosts(node)?.ok_or_else(|| {
        Refusal::new(
            "LSB_MCPU_HOSTS",
            "neither it, LSB_DJOB_RANKFILE, LSB_DJOB_HOSTFILE nor LSB_HOSTS lists the job's hosts",
            "Make LSF's variables and host file available to every task.",
        )
    })?;
    let mut topology = match task.name.as_str() {
        "LSF_PM_TASKID" => blaunch(node, &task, &hosts)?,
        _ => jsrun(node, &task, &hosts)?,
    };
    Manager::Scheduler(Scheduler::Lsf).describe(node, &mut topology);
    Ok(coordinator::answer(node, request, topology, Scheduler::Lsf.job_id(node), &hosts)?.into())
}

fn blaunch(node: &dyn Surroundings, id: &Variable, hosts: &[String]) -> Result<Topology, Refusal> {
    let number: u32 = id.number()?;
    if !(1..=hosts.len()).contains(&(number as usize)) {
        return Err(id.refuse(
            &format!("is not from 1 to {}, the number of the job's hosts", hosts.len()),
            "Start one task on each host, with `blaunch -z \"HOST1 HOST2\" muster run ...`.",
        ));
    }
    Ok(hosts::one_member_each(node, "blaunch", hosts, number - 1))
}

fn jsrun(node: &dyn Surroundings, rank: &Variable, hosts: &[String]) -> Result<Topology, Refusal> {
    let size = rank.companion(node, "JSM_NAMESPACE_SIZE")?;
    let local_rank = rank.companion(node, "JSM_NAMESPACE_LOCAL_RANK")?;
    let host_count = hosts.len() as u32;
    let ranks = match Variable::read(node, "JSM_NAMESPACE_LOCAL_SIZE") {
        Some(local_size) => Ranks::read(rank, &size, &local_rank, &local_size)?,
        None => {
            let count = size.count()?;
            let rank = rank.index_below(count, &size.name)?;
            let local_rank = local_rank.index_below(count, &size.name)?;
            // An even share, or as many more as this rank's own place proves.
            let local_size = count.div_ceil(host_count).max(local_rank + 1);
            Ranks { rank, size: count, local_rank, local_size }
        }
    };
    if (ranks.size, ranks.local_size) == (host_count, 1) {
        return Ok(hosts::one_member_each(node, "jsrun", hosts, ranks.rank));
    }
    // jsrun need not use all the job's hosts.
    let node_count =
        (ranks.local_size.checked_mul(host_count) == Some(ranks.size)).then_some(host_count);
    Ok(ranks.topology("jsrun", Some(Endpoint::host(&hosts[0])), node_count))
}

#[cfg(test)]
mod tests {
    use muster_sdk::testing::Snapshot;

    use super::*;

    fn job() -> Snapshot {
        Snapshot::new("a")
            .with_variable("LSB_JOBID", "9")
            .with_variable("LSB_MCPU_HOSTS", "a 2 b 2")
    }

    #[test]
    fn the_elements_of_an_array_are_different_jobs() {
        let [first, second] = ["1", "2"].map(|index| {
            let node =
                job().with_variable("LSF_PM_TASKID", "1").with_variable("LSB_JOBINDEX", index);
            Lsf::detect(&node, &Request::default()).unwrap().into_answer().unwrap().topology
        });
        assert_ne!(first.job_id, second.job_id);
        assert_ne!(first.coordinator, second.coordinator);
    }

    #[test]
    fn a_job_script_is_warned_only_if_hosts_go_unused() {
        for (hosts, warnings) in [("a 2 b 2", 1), ("a 4", 0)] {
            let node = job().with_variable("LSB_MCPU_HOSTS", hosts);
            let Ok(Detection::Absent(absence)) = Lsf::detect(&node, &Request::default()) else {
                panic!("a job script has no peers");
            };
            assert_eq!(absence.warnings.len(), warnings, "{hosts}");
        }
    }
}
