//! Which hosts train together, and under which of the toolkit's runners.

use muster_sdk::{Endpoint, Refusal, Topology, excerpt};
use python_values::Value;

use crate::job::{Job, Parent};

/// The toolkit's port for `torch.distributed`.
pub const MASTER_PORT: u16 = 7777;

const GROUPS: &str = "sagemaker_distribution_instance_groups";

/// A way of starting a job that a hyperparameter can switch on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Runner {
    ParameterServer,
    Mpi,
    PytorchDdp,
    Torch,
    DataParallel,
    Xla,
    Mirrored,
}

impl Runner {
    /// Of several that are on, the first counts.
    const BY_PRIORITY: [Self; 7] = [
        Self::ParameterServer,
        Self::Mpi,
        Self::PytorchDdp,
        Self::Torch,
        Self::DataParallel,
        Self::Xla,
        Self::Mirrored,
    ];

    pub fn switch(self) -> &'static str {
        match self {
            Self::ParameterServer => "sagemaker_parameter_server_enabled",
            Self::Mpi => "sagemaker_mpi_enabled",
            Self::PytorchDdp => "sagemaker_pytorch_ddp_enabled",
            Self::Torch => "sagemaker_torch_distributed_enabled",
            Self::DataParallel => "sagemaker_distributed_dataparallel_enabled",
            Self::Xla => "sagemaker_pytorch_xla_multi_worker_enabled",
            Self::Mirrored => "sagemaker_multi_worker_mirrored_strategy_enabled",
        }
    }

    /// The framework that stands in for it.
    pub fn framework(self) -> &'static str {
        match self {
            Self::Torch => "torch",
            Self::Xla => "xla-spawn",
            Self::Mirrored | Self::ParameterServer => "tensorflow",
            Self::Mpi | Self::PytorchDdp | Self::DataParallel => "mpirun",
        }
    }
}

pub struct Distribution {
    /// The distributing groups, as the hyperparameter gives them.
    pub groups: Value,
    /// Their hosts, in rank order. Empty if the job has groups and none distributes.
    pub group_hosts: Vec<String>,
    /// Those, or else all the hosts.
    pub hosts: Vec<String>,
    /// None on a host that is left out.
    pub node_rank: Option<u32>,
    pub runner: Option<Runner>,
}

impl Distribution {
    pub fn of(job: &Job) -> Result<Self, Refusal> {
        if job.parent == Parent::ModelTrainer {
            return Ok(Self::of_model_trainer(job));
        }
        let resources = &job.resources;
        let is_on = |runner: &Runner| job.hyperparameters.is_on(runner.switch());
        let switched: Vec<_> = Runner::BY_PRIORITY.into_iter().filter(is_on).collect();
        let own_group = switched.first().map(|_| &resources.current_group);
        let groups = job.hyperparameters.get(GROUPS).cloned().unwrap_or(Value::list(own_group));
        let group_hosts = hosts_of(job, &groups)?;
        let hosts = if group_hosts.is_empty() { &resources.hosts } else { &group_hosts }.clone();
        // A lone host needs no parameter server, so the toolkit starts none.
        let applies = |runner: &Runner| match runner {
            _ if !names(&groups, &resources.current_group) => false,
            Runner::ParameterServer => resources.hosts.len() > 1,
            _ => true,
        };
        let runner = switched.into_iter().find(applies);
        Ok(Self { node_rank: rank_in(job, &hosts), groups, group_hosts, hosts, runner })
    }

    /// ModelTrainer knows neither groups nor switches, and sorts the hosts.
    fn of_model_trainer(job: &Job) -> Self {
        let mut hosts = job.resources.hosts.clone();
        hosts.sort_unstable();
        Self {
            groups: Value::List(Vec::new()),
            group_hosts: hosts.clone(),
            node_rank: rank_in(job, &hosts),
            hosts,
            runner: None,
        }
    }

    pub fn master(&self) -> &str {
        self.hosts.first().map_or("", String::as_str)
    }

    /// The job as this host sees it. Each host's first worker listens on `worker_port`, if any.
    pub fn topology(&self, job: &Job, worker_port: Option<u16>) -> Topology {
        let alone = std::slice::from_ref(&job.resources.current_host);
        let (hosts, rank) = self.node_rank.map_or((alone, 0), |rank| (&self.hosts, rank));
        let addresses =
            hosts.iter().map(|host| Endpoint { port: worker_port, ..Endpoint::host(host) });
        Topology {
            job_id: job.name.clone().filter(|name| !name.is_empty()),
            // A lone host uses loopback, since its own name need not resolve.
            coordinator: (hosts.len() > 1).then(|| Endpoint::new(self.master(), MASTER_PORT)),
            ..Topology::of_hosts(&job.resources.file.path, addresses, rank)
        }
    }
}

fn rank_in(job: &Job, hosts: &[String]) -> Option<u32> {
    (0..).zip(hosts).find(|(_, host)| **host == job.resources.current_host).map(|(rank, _)| rank)
}

/// Python's `group in groups`, which also finds a name in text such as `['a', 'b']`.
fn names(groups: &Value, group: &str) -> bool {
    match groups {
        Value::List(names) => names.iter().any(|name| name.as_str() == Some(group)),
        Value::Str(text) => text.contains(group),
        _ => false,
    }
}

fn hosts_of(job: &Job, groups: &Value) -> Result<Vec<String>, Refusal> {
    let known = &job.resources.groups;
    if known.is_empty() {
        return Ok(job.resources.hosts.clone());
    }
    let is_unknown = |wanted: &&Value| match wanted {
        Value::Str(name) => known.iter().all(|group| group.name != *name),
        _ => true,
    };
    let unknown = match groups {
        Value::List(wanted) => wanted.iter().find(is_unknown),
        _ => Some(groups).filter(|_| known.iter().all(|group| !names(groups, &group.name))),
    };
    if let Some(unknown) = unknown {
        let problem = format!(
            "names {}, which is not among the `instance_groups` of resourceconfig.json",
            excerpt(&unknown.to_string())
        );
        return Err(job.hyperparameters.refuse(
            GROUPS,
            &problem,
            "List only the job's own groups.",
        ));
    }
    let distributing = known.iter().filter(|group| names(groups, &group.name));
    Ok(distributing.flat_map(|group| group.hosts.iter().cloned()).collect())
}
