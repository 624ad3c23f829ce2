//! PyTorch: the variables that torchrun gives its workers.

mod command;
mod defaults;

use muster_sdk::{
    Effects, EnvChange, Framework, Launch, Layout, Preferences, Refusal, Request, Slot,
    Surroundings, Topology, Worker,
};

struct Torch;

muster_sdk::framework!(Torch);

impl Framework for Torch {
    fn prefer(
        node: &dyn Surroundings,
        request: &Request,
        topology: &Topology,
    ) -> Result<Preferences, Refusal> {
        topology.require_rank("torch")?;
        let options = defaults::from_variables(node, request)?;
        Ok(Preferences { options, ..Preferences::worker_per_device(node.devices()?.count) })
    }

    fn plan(
        node: &dyn Surroundings,
        request: &Request,
        layout: &Layout,
    ) -> Result<Launch, Refusal> {
        let mut effects = Effects { env: shared_variables(request, layout), ..Effects::default() };
        if layout.local_world_size > 1 {
            let reason = "workers that each start a thread a core would overload the node";
            effects.env.push(EnvChange::default("OMP_NUM_THREADS", 1, reason));
        }
        let template = command::Template::new(node, request)?;
        Ok(Launch::new(layout, effects, |slot| Worker {
            argv: template.as_ref().map(|template| template.argv(slot.local_rank)),
            ..worker(layout, slot)
        }))
    }
}

fn shared_variables(request: &Request, layout: &Layout) -> Vec<EnvChange> {
    let option = |name, default| request.option(name).unwrap_or(default);
    let signals = option("signals-to-handle", "SIGTERM,SIGINT,SIGHUP,SIGQUIT");
    let name = request.option("rdzv-id").filter(|_| request.option("standalone").is_none());
    let run_id = name.filter(|name| !name.is_empty()).unwrap_or(&layout.run_id);
    vec![
        EnvChange::set("MASTER_ADDR", &layout.coordinator_host, "the host of rank 0"),
        EnvChange::set("MASTER_PORT", layout.coordinator_port, "where rank 0 serves the store"),
        EnvChange::set("WORLD_SIZE", layout.world_size, "the workers of the whole job"),
        EnvChange::set("LOCAL_WORLD_SIZE", layout.local_world_size, "the workers of this node"),
        EnvChange::set("GROUP_RANK", layout.node_rank, "this node's rank"),
        EnvChange::set("GROUP_WORLD_SIZE", layout.node_count, "the number of nodes"),
        EnvChange::set("ROLE_NAME", option("role", "default"), "the workers' role"),
        EnvChange::set("ROLE_WORLD_SIZE", layout.world_size, "all workers have one role"),
        EnvChange::set(
            "TORCHELASTIC_RUN_ID",
            run_id,
            "tells libraries that a launcher gave out the ranks",
        ),
        EnvChange::set("TORCHELASTIC_RESTART_COUNT", layout.attempt, "the restarts so far"),
        EnvChange::set(
            "TORCHELASTIC_MAX_RESTARTS",
            option("max-restarts", "0"),
            "the restarts allowed",
        ),
        EnvChange::set("TORCHELASTIC_SIGNALS_TO_HANDLE", signals, "the signals that end the job"),
        EnvChange::set(
            "TORCHELASTIC_USE_AGENT_STORE",
            "False",
            "rank 0 serves the store, so each attempt begins clean",
        ),
        EnvChange::default(
            "TORCH_NCCL_ASYNC_ERROR_HANDLING",
            1,
            "a failed collective ends the worker instead of hanging it",
        ),
    ]
}

fn worker(layout: &Layout, slot: &Slot) -> Worker {
    let reason = match slot.isolated {
        true => "this worker sees only some devices, and cuda:LOCAL_RANK must be its own",
        false => "this worker's place on its node",
    };
    let Layout { scratch_directory, attempt, .. } = layout;
    let error_file = format!("{scratch_directory}/error-{attempt}-{}.json", slot.local_rank);
    let worker = Worker::new([
        EnvChange::set("RANK", slot.rank, "this worker's place in the job"),
        EnvChange::set("LOCAL_RANK", slot.visible_local_rank(), reason),
        EnvChange::set("ROLE_RANK", slot.rank, "all workers have one role"),
        EnvChange::set("TORCHELASTIC_ERROR_FILE", &error_file, "where @record writes a traceback"),
    ]);
    Worker { error_file: Some(error_file), ..worker }
}

#[cfg(test)]
mod tests {
    use muster_sdk::testing::{self, Snapshot, value_of};

    use super::*;

    #[test]
    fn a_restart_gets_its_own_count_and_error_file() {
        let layout = Layout { attempt: 2, ..testing::layout(Topology::alone("test", "n"), 2) };
        let launch = Torch::plan(&Snapshot::new("n"), &Request::default(), &layout).unwrap();
        assert_eq!(value_of(&launch.effects.env, "TORCHELASTIC_RESTART_COUNT"), Some("2"));
        assert_eq!(launch.workers[1].error_file.as_deref(), Some("/scratch/error-2-1.json"));
    }

    #[test]
    fn a_worker_that_sees_only_its_own_device_has_local_rank_0() {
        let mut layout = testing::layout(Topology::alone("test", "n"), 2);
        layout.slots[1].isolated = true;
        let launch = Torch::plan(&Snapshot::new("n"), &Request::default(), &layout).unwrap();
        assert_eq!(value_of(&launch.workers[1].env, "LOCAL_RANK"), Some("0"));
        assert_eq!(value_of(&launch.workers[1].env, "RANK"), Some("1"));
    }
}
