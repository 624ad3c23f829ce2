//! Settings for NCCL and for AWS's network adapter, EFA.

use muster_sdk::{EnvChange, Request, Surroundings};

use crate::distribution::{Distribution, MASTER_PORT};
use crate::job::{Job, Parent};
use crate::launch::Launch;
use crate::{model_trainer, mpi, torch_version};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Fabric {
    Efa,
    /// EFA that can read a GPU's memory directly.
    EfaWithRdma,
}

/// The instance types on which the toolkit turns EFA on. On any other, libfabric is left to choose.
const INSTANCE_TYPES: [(&str, Fabric); 10] = [
    ("ml.g4dn.8xlarge", Fabric::Efa),
    ("ml.g4dn.12xlarge", Fabric::Efa),
    ("ml.g5.48xlarge", Fabric::Efa),
    ("ml.p3dn.24xlarge", Fabric::Efa),
    ("ml.p4d.24xlarge", Fabric::EfaWithRdma),
    ("ml.p4de.24xlarge", Fabric::EfaWithRdma),
    ("ml.p5.48xlarge", Fabric::EfaWithRdma),
    ("ml.p5e.48xlarge", Fabric::EfaWithRdma),
    ("ml.p6e-gb200.36xlarge", Fabric::EfaWithRdma),
    ("ml.trn1.32xlarge", Fabric::EfaWithRdma),
];

pub fn variables(
    node: &dyn Surroundings,
    request: &Request,
    job: &Job,
    distribution: &Distribution,
    launch: &Launch,
) -> Vec<EnvChange> {
    // The TensorFlow image's toolkit sets none of these.
    if launch.framework == "tensorflow" {
        return Vec::new();
    }
    let mut env = meeting(request, job, distribution).to_vec();
    env.extend(gloo(job));
    // ModelTrainer leaves these to the image, and so leaves InfiniBand on.
    if job.parent != Parent::ModelTrainer && !model_trainer::has_run(node) {
        env.extend([
            EnvChange::default("NCCL_IB_DISABLE", 1, "as the toolkit's PyTorch images set it"),
            EnvChange::default("NCCL_DEBUG", "WARN", "NCCL is otherwise silent about its failures"),
        ]);
    }
    if launch.uses_xrt() {
        env.extend(xla_runner(job));
    } else if launch.is_distributed && launch.framework == "mpirun" {
        env.extend(mpi_runner(job, distribution));
    } else if launch.is_distributed {
        env.extend(torch_runner(job));
    }
    if job.resources.instance_type.starts_with("ml.g")
        && torch_version::find(node, &request.python)
            .is_some_and(|version| version.release < (1, 12))
    {
        let reason = "g instances need it with a torch older than 1.12";
        env.push(EnvChange::default("NCCL_P2P_LEVEL", "PXB", reason));
    }
    env
}

fn meeting(request: &Request, job: &Job, distribution: &Distribution) -> [EnvChange; 3] {
    let address = request.option("master-addr").unwrap_or(distribution.master());
    let port = request.option("master-port").map_or(MASTER_PORT.to_string(), Into::into);
    [
        EnvChange::set("MASTER_ADDR", address, "the job's first host"),
        EnvChange::set("MASTER_PORT", port, "for scripts that form their own process group"),
        EnvChange::set("NCCL_SOCKET_IFNAME", &job.resources.interface, "the job's network"),
    ]
}

/// Gloo listens on loopback if the container's host name does not resolve, which SageMaker does not
/// promise. It fails on an interface that does not exist, so none is assumed.
fn gloo(job: &Job) -> Option<EnvChange> {
    let resources = &job.resources;
    let is_named = resources.file.content.get("network_interface_name").is_some();
    (is_named && resources.hosts.len() > 1).then(|| {
        EnvChange::default("GLOO_SOCKET_IFNAME", &resources.interface, "the job's network")
    })
}

fn fabric_of(instance_type: &str) -> Option<Fabric> {
    INSTANCE_TYPES.iter().find(|row| row.0 == instance_type).map(|row| row.1)
}

fn mpi_runner(job: &Job, distribution: &Distribution) -> Vec<EnvChange> {
    let instance_type = mpi::instance_type(job, distribution);
    let (fabric, reason) = (fabric_of(&instance_type), format!("{instance_type} has EFA"));
    let mut env = mpi::variables(job, distribution);
    if fabric.is_some() {
        env.push(EnvChange::set("FI_PROVIDER", "efa", &reason));
        env.push(EnvChange::set("NCCL_PROTO", "simple", &reason));
    }
    if fabric == Some(Fabric::EfaWithRdma) {
        env.push(EnvChange::set("FI_EFA_USE_DEVICE_RDMA", 1, format!("{instance_type} has RDMA")));
    }
    env
}

fn torch_runner(job: &Job) -> Vec<EnvChange> {
    let instance_type = &job.resources.instance_type;
    let fabric = fabric_of(instance_type);
    let mut env =
        vec![EnvChange::set("NCCL_PROTO", "simple", "the protocol that is safe over EFA")];
    if fabric.is_some() {
        env.push(EnvChange::set("FI_PROVIDER", "efa", format!("{instance_type} has EFA")));
    }
    if fabric == Some(Fabric::EfaWithRdma) {
        env.extend([
            EnvChange::set("FI_EFA_USE_DEVICE_RDMA", 1, format!("{instance_type} has RDMA")),
            EnvChange::set("RDMAV_FORK_SAFE", 1, "data loaders fork"),
        ]);
    }
    env
}

fn xla_runner(job: &Job) -> [EnvChange; 4] {
    let set =
        |name, value: &str| EnvChange::set(name, value, "as the toolkit's PT-XLA runner sets it");
    [
        set("NCCL_DEBUG", "info"),
        set("NCCL_PROTO", "simple"),
        set("FI_EFA_USE_DEVICE_RDMA", "1"),
        set("OFI_NCCL_NIC_DUP_CONNS", &job.gpus().to_string()),
    ]
}
