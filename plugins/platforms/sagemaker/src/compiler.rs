//! Training Compiler's two switches, which AWS's build of PyTorch/XLA would otherwise act on.
//!
//! Checks of job logs search for the opening words of the notes, so those must not change.

use muster_sdk::{Effects, EnvChange, File};

use crate::job::Job;

const ENABLED: &str = "sagemaker_training_compiler_enabled";
const DEBUG: &str = "sagemaker_training_compiler_debug_mode";

const DEBUG_SWITCHES: [&str; 5] =
    ["PT_XLA_DEBUG", "XLA_IR_DEBUG", "XLA_HLO_DEBUG", "XLA_DUMP_FATAL_STACK", "XLA_DUMP_HLO_GRAPH"];

/// Each file is named after its variable.
const DEBUG_FILES: [(&str, &str); 3] =
    [("XLA_METRICS_FILE", "txt"), ("XLA_SAVE_TENSORS_FILE", "hlo"), ("XLA_SAVE_HLO_FILE", "hlo")];

pub fn configure(job: &Job, effects: &mut Effects) {
    let hyperparameters = &job.hyperparameters;
    if [ENABLED, DEBUG].iter().all(|key| hyperparameters.get(key).is_none()) {
        return;
    }
    let is_enabled = hyperparameters.is_on(ENABLED);
    let state = if is_enabled { "enabled" } else { "disabled" };
    effects.notes.push(format!("Found configuration for Training Compiler: it is {state}."));
    if is_enabled {
        enable(job, effects);
        if hyperparameters.is_on(DEBUG) {
            debug(job, effects);
        }
    }
}

fn enable(job: &Job, effects: &mut Effects) {
    effects.notes.push("Configuring SM Training Compiler.".into());
    let mut turn_on = |name, reason| effects.env.push(EnvChange::default(name, 1, reason));
    turn_on("SM_TRAINING_COMPILER_CONFIGURED", "Training Compiler is enabled");
    if job.gpus() > 0 {
        turn_on("GPU_NUM_DEVICES", "a process that nothing fans out compiles for one GPU");
    }
    let has_t4 = job.resources.instance_type.starts_with("ml.g4dn.")
        || job.devices.names.iter().any(|name| name.starts_with("Tesla T4"));
    if has_t4 {
        turn_on("XLA_FIX_DIV_FP64", "works around slow 64-bit division on the T4");
    }
}

fn debug(job: &Job, effects: &mut Effects) {
    const REASON: &str = "Training Compiler is in debug mode";
    let directory = job.base.join("output/data/compiler");
    effects.notes.push(format!(
        "Training Compiler set to debug mode, which slows training. Its files go to {directory}."
    ));
    effects.files.push(File::directory(&directory));
    effects.env.extend(DEBUG_SWITCHES.map(|name| EnvChange::default(name, 1, REASON)));
    effects.env.push(EnvChange::default("XLA_SAVE_TENSORS_FMT", "hlo", REASON));
    effects.env.extend(DEBUG_FILES.map(|(name, extension)| {
        EnvChange::default(name, format!("{directory}/{name}.{extension}"), REASON)
    }));
}
