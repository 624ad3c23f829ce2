//! The launchers, and the names that each gives to the same facts.

use muster_sdk::{Refusal, Surroundings};
use scheduler::allocation::Scheduler;
use scheduler::coordinator::JobId;
use scheduler::{Ranks, Variable};

pub struct Launcher {
    pub name: &'static str,
    rank: &'static str,
    size: &'static str,
    local_rank: &'static str,
    local_size: &'static str,
    node_count: Option<&'static str>,
    job_id: Option<&'static str>,
    /// The words before `NAME=VALUE` that give every rank a variable.
    pub export: &'static str,
    /// It follows SIGTERM with SIGKILL at once.
    pub kills_early: bool,
}

const OPEN_MPI: Launcher = Launcher {
    name: "Open MPI",
    rank: "OMPI_COMM_WORLD_RANK",
    size: "OMPI_COMM_WORLD_SIZE",
    local_rank: "OMPI_COMM_WORLD_LOCAL_RANK",
    local_size: "OMPI_COMM_WORLD_LOCAL_SIZE",
    node_count: Some("OMPI_MCA_orte_num_nodes"),
    job_id: Some("PMIX_NAMESPACE"),
    export: "mpirun -x",
    kills_early: true,
};

const MPICH: Launcher = Launcher {
    name: "MPICH",
    rank: "PMI_RANK",
    size: "PMI_SIZE",
    local_rank: "MPI_LOCALRANKID",
    local_size: "MPI_LOCALNRANKS",
    node_count: None,
    job_id: None,
    export: "mpiexec -genv",
    kills_early: false,
};

/// It is derived from MPICH, and only this variable tells the two apart.
const INTEL_JOB_ID: &str = "I_MPI_HYDRA_UUID";
const INTEL_MPI: Launcher = Launcher { name: "Intel MPI", job_id: Some(INTEL_JOB_ID), ..MPICH };

const PALS: Launcher = Launcher {
    name: "PALS",
    rank: "PALS_RANKID",
    size: "PMI_SIZE",
    local_rank: "PALS_LOCAL_RANKID",
    local_size: "PALS_LOCAL_SIZE",
    node_count: None,
    job_id: Some("PALS_APID"),
    export: "mpiexec --env",
    kills_early: false,
};

impl Launcher {
    /// The launcher that started muster, and the rank that it gave.
    pub fn find(node: &dyn Surroundings) -> Option<(Self, Variable)> {
        let is_set = |name| Variable::read(node, name).is_some();
        let hydra = if is_set(INTEL_JOB_ID) { INTEL_MPI } else { MPICH };
        // srun sets these two launchers' ranks for its MPI plug-ins, but no local size.
        let imitated = [hydra, PALS].into_iter().filter(|launcher| is_set(launcher.local_size));
        [OPEN_MPI].into_iter().chain(imitated).find_map(|launcher| {
            let rank = Variable::read(node, launcher.rank)?;
            Some((launcher, rank))
        })
    }

    pub fn ranks(&self, node: &dyn Surroundings, rank: &Variable) -> Result<Ranks, Refusal> {
        // PALS may really leave the total out.
        let size = rank.companion(node, self.size).map_err(|refusal| Refusal {
            remedy: format!("Give the number of ranks: `{} {}=N ...`.", self.export, self.size),
            ..refusal
        })?;
        let local_rank = rank.companion(node, self.local_rank)?;
        Ranks::read(rank, &size, &local_rank, &rank.companion(node, self.local_size)?)
    }

    pub fn node_count(
        &self,
        node: &dyn Surroundings,
        ranks: &Ranks,
    ) -> Result<Option<u32>, Refusal> {
        let Some(variable) = self.node_count.and_then(|name| Variable::read(node, name)) else {
            return Ok(None);
        };
        // A count that cannot be that of the nodes with ranks is no use.
        let possible = 2..=ranks.size - ranks.local_size + 1;
        Ok(Some(variable.count()?).filter(|count| possible.contains(count)))
    }

    /// The launcher's name for this run, or else that of the job around it. Slurm's step is no
    /// help: ranks on mpirun's own node are outside it.
    pub fn job_id(&self, node: &dyn Surroundings) -> Option<JobId> {
        match self.job_id.and_then(|name| Variable::read(node, name)) {
            Some(id) => Some(JobId::new(format!("mpi-{}", id.value))),
            None => Scheduler::ALL.iter().find_map(|scheduler| scheduler.job_id(node)),
        }
    }
}
