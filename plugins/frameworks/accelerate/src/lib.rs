//! accelerate: torchrun's variables, and those into which `accelerate launch` turns its file.

mod configuration;
mod variables;

use configuration::Configuration;
use muster_sdk::{
    Effects, EnvChange, Framework, Launch, Layout, Preferences, Refusal, Request, Surroundings,
    Topology, Worker,
};

struct Accelerate;

muster_sdk::framework!(Accelerate);

impl Framework for Accelerate {
    fn prefer(
        node: &dyn Surroundings,
        request: &Request,
        topology: &Topology,
    ) -> Result<Preferences, Refusal> {
        let Some(file) = Configuration::find(node, request)? else {
            return Ok(Preferences::inherited());
        };
        let machines = file.count("num_machines")?.unwrap_or(1);
        let is_chosen = ["nnodes", "standalone"].iter().any(|flag| request.option(flag).is_some());
        if machines > 1 && topology.member_count == 1 && !is_chosen {
            return Err(file.refuse(
                format!("`num_machines` is {machines}, but muster finds no other node"),
                "Pass --nnodes, --node-rank and --master-addr, or --nnodes 1 to train on this node alone.",
            ));
        }
        let workers = match file.count("num_processes")? {
            Some(total) if total % machines != 0 => {
                let cause = format!("{total} processes cannot be shared among {machines} machines");
                return Err(
                    file.refuse(cause, "Make `num_processes` a multiple of `num_machines`.")
                );
            }
            total => total.map_or(0, |total| total / machines),
        };
        Ok(Preferences { workers, devices_per_worker: Some(1), ..Preferences::inherited() })
    }

    fn plan(
        node: &dyn Surroundings,
        request: &Request,
        layout: &Layout,
    ) -> Result<Launch, Refusal> {
        let (file, mut effects) = (Configuration::find(node, request)?, Effects::default());
        if let Some(file) = &file {
            effects.notes.push(format!("accelerate is set up from {}.", file.path));
            effects.env = variables::from(file)?;
        }
        let is = |key, value| file.as_ref().is_some_and(|file| file.is(key, value));
        // DeepSpeed finds the CPUs by itself, and this variable would turn it off.
        if is("use_cpu", "true")
            || node.devices()?.count == 0 && !is("distributed_type", "DEEPSPEED")
        {
            let reason = "without it, each worker on CPUs would train a model of its own";
            effects.env.push(EnvChange::set("ACCELERATE_USE_CPU", "True", reason));
        }
        Ok(Launch::new(layout, effects, |_| Worker::new([])))
    }
}
