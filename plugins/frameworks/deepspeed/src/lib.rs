//! DeepSpeed: what `deepspeed/launcher/launch.py` gives its workers beyond what torchrun does.

use muster_sdk::{
    Command, CommandKind, Effects, EnvChange, Framework, Launch, Layout, Preferences, Refusal,
    Request, Slot, Surroundings, Topology, Worker,
};

struct DeepSpeed;

muster_sdk::framework!(DeepSpeed);

const NO_LOCAL_RANK: &str = "deepspeed.no-local-rank";

impl Framework for DeepSpeed {
    fn prefer(
        _: &dyn Surroundings,
        request: &Request,
        _: &Topology,
    ) -> Result<Preferences, Refusal> {
        request.switch(NO_LOCAL_RANK).map(|_| Preferences::inherited())
    }

    fn plan(_: &dyn Surroundings, request: &Request, layout: &Layout) -> Result<Launch, Refusal> {
        let env = vec![
            EnvChange::set("LOCAL_SIZE", layout.local_world_size, "the workers of this node"),
            EnvChange::set("CROSS_RANK", layout.node_rank, "this node's rank"),
            EnvChange::set("CROSS_SIZE", layout.node_count, "the number of nodes"),
        ];
        let is_wanted =
            !request.switch(NO_LOCAL_RANK)? && request.option("no-python") != Some("true");
        // A program's first argument may be a subcommand, or an interpreter's script.
        let command =
            request.command.as_ref().filter(|it| is_wanted && it.kind != CommandKind::Program);
        Ok(Launch::new(layout, Effects { env, ..Effects::default() }, |slot| Worker {
            argv: command.map(|command| with_local_rank(command, slot).argv(&request.python)),
            ..Worker::new([])
        }))
    }
}

/// DeepSpeed refuses an argument that differs from `LOCAL_RANK`, which numbers the visible GPUs.
fn with_local_rank(command: &Command, slot: &Slot) -> Command {
    let local_rank = slot.visible_local_rank();
    let mut command = command.clone();
    command.arguments.insert(0, format!("--local_rank={local_rank}"));
    command
}
