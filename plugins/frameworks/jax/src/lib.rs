//! JAX: variables, and a start-up hook that makes `jax.distributed.initialize()` read them.

use std::net::IpAddr;

use muster_sdk::{
    Command, CommandKind, DeviceKind, Effects, EnvChange, File, Framework, Launch, Layout, Moment,
    Preferences, Refusal, Request, Slot, Surroundings, Topology, Worker,
};

struct Jax;

muster_sdk::framework!(Jax);

const HOOK: &str = include_str!("sitecustomize.py");

impl Framework for Jax {
    fn prefer(
        node: &dyn Surroundings,
        _: &Request,
        topology: &Topology,
    ) -> Result<Preferences, Refusal> {
        topology.require_rank("jax")?;
        let is_on_tpu = node.devices()?.kind == DeviceKind::Tpu;
        let reason = is_on_tpu.then_some("JAX on TPUs needs every host of the slice");
        Ok(Preferences::worker_per_node().with_fixed_size(reason))
    }

    fn plan(
        node: &dyn Surroundings,
        request: &Request,
        layout: &Layout,
    ) -> Result<Launch, Refusal> {
        let kind = node.devices()?.kind;
        if kind == DeviceKind::Tpu && layout.local_world_size > 1 {
            return Err(Refusal::new(
                "--nproc-per-node",
                format!(
                    "{} JAX processes cannot share this host's TPU chips",
                    layout.local_world_size
                ),
                "Start 1, which drives them all.",
            ));
        }
        let hook_directory = format!("{}/jax", layout.scratch_directory);
        let mut env = vec![
            EnvChange::set(
                "JAX_COORDINATOR_ADDRESS",
                layout.coordinator(),
                "where process 0 listens",
            ),
            EnvChange::set("JAX_NUM_PROCESSES", layout.world_size, "the workers of the whole job"),
            EnvChange::prepend(
                "PYTHONPATH",
                &hook_directory,
                ':',
                "a hook that passes the count and id to JAX",
            ),
        ];
        if layout.coordinator_host.parse().is_ok_and(|address: IpAddr| address.is_loopback()) {
            let reason = "a job on loopback need not listen on every interface";
            env.push(EnvChange::default(
                "JAX_COORDINATOR_BIND_ADDRESS",
                layout.coordinator(),
                reason,
            ));
        }
        env.extend(bypass_proxy(node, &layout.coordinator_host));
        let effects = Effects {
            env,
            files: vec![File::new(
                Moment::Start,
                format!("{hook_directory}/sitecustomize.py"),
                HOOK,
            )],
            warnings: request.command.iter().filter_map(skipped_hook_warning).collect(),
            ..Effects::default()
        };
        Ok(Launch::new(layout, effects, |slot| worker(slot, kind)))
    }
}

fn worker(slot: &Slot, kind: DeviceKind) -> Worker {
    let mut worker = Worker::new([EnvChange::set(
        "JAX_PROCESS_ID",
        slot.rank,
        "this worker's place in the job",
    )]);
    if kind == DeviceKind::Cuda && !slot.devices.is_empty() {
        let ids: Vec<_> = slot.devices.iter().map(u32::to_string).collect();
        worker.env.push(EnvChange::set(
            "JAX_LOCAL_DEVICE_IDS",
            ids.join(","),
            "this worker's GPUs",
        ));
    }
    worker
}

/// gRPC would dial the coordinator through a proxy, and hang if that cannot reach it.
fn bypass_proxy(node: &dyn Surroundings, host: &str) -> Vec<EnvChange> {
    let value = |name| node.variable(name).filter(|value| !value.is_empty());
    if ["grpc_proxy", "https_proxy", "http_proxy"].into_iter().all(|name| value(name).is_none()) {
        return Vec::new();
    }
    let list = if value("no_grpc_proxy").is_some() { "no_grpc_proxy" } else { "no_proxy" };
    let mut changes =
        vec![EnvChange::prepend(list, host, ',', "the coordinator is not behind the proxy")];
    if let Some(upper) = value("NO_PROXY").filter(|_| list == "no_proxy") {
        changes.push(EnvChange::default(list, upper, "most clients let no_proxy hide NO_PROXY"));
    }
    changes
}

/// Python's `-I`, `-E` and `-S` each keep the hook from loading.
fn skipped_hook_warning(command: &Command) -> Option<String> {
    let program = command.target.rsplit('/').next()?;
    if command.kind != CommandKind::Program || !program.starts_with("python") {
        return None;
    }
    let mut flags = command.arguments.iter().take_while(|word| word.starts_with('-'));
    let flag = flags.find(|flag| {
        let mut switches = flag[1..].chars().take_while(|letter| !"-cmWX".contains(*letter));
        switches.any(|letter| "IES".contains(letter))
    })?;
    Some(format!(
        "`{program} {flag}` skips the hook that tells JAX its rank. Drop the flag, or pass \
         JAX_NUM_PROCESSES and JAX_PROCESS_ID to jax.distributed.initialize() yourself."
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn warns(words: &[&str]) -> bool {
        let arguments = words[1..].iter().map(|word| word.to_string()).collect();
        skipped_hook_warning(&Command::new(CommandKind::Program, words[0], arguments)).is_some()
    }

    #[test]
    fn only_the_interpreters_own_flags_skip_the_hook() {
        assert!(warns(&["/usr/bin/python3", "-uI", "train.py"]));
        assert!(warns(&["python", "-u", "-S", "train.py"]));
        assert!(!warns(&["python", "train.py", "-I"]));
        assert!(!warns(&["python", "-Werror::ImportWarning", "train.py"]));
        assert!(!warns(&["./train.sh", "-E"]));
    }
}
