//! From the configuration's keys to variables, as in accelerate 1.16's `utils/launch.py`.

use Case::{Kept, Lower, Upper};
use muster_sdk::{EnvChange, Refusal};

use crate::configuration::Configuration;

#[derive(Clone, Copy)]
enum Case {
    Kept,
    Lower,
    Upper,
}

/// A key, its variable, the launcher's default if it has one, and the letter case of the value.
type Row = (&'static str, &'static str, Option<&'static str>, Case);

const TOP: &[Row] = &[("mixed_precision", "ACCELERATE_MIXED_PRECISION", Some("no"), Lower)];

const DYNAMO: &[Row] = &[
    ("dynamo_backend", "ACCELERATE_DYNAMO_BACKEND", Some("no"), Upper),
    ("dynamo_mode", "ACCELERATE_DYNAMO_MODE", Some("default"), Kept),
    ("dynamo_use_fullgraph", "ACCELERATE_DYNAMO_USE_FULLGRAPH", Some("False"), Kept),
    ("dynamo_use_dynamic", "ACCELERATE_DYNAMO_USE_DYNAMIC", None, Kept),
    (
        "dynamo_use_regional_compilation",
        "ACCELERATE_DYNAMO_USE_REGIONAL_COMPILATION",
        Some("False"),
        Kept,
    ),
];

const FSDP: &[Row] = &[
    ("fsdp_version", "FSDP_VERSION", Some("1"), Kept),
    ("fsdp_sharding_strategy", "FSDP_SHARDING_STRATEGY", Some("FULL_SHARD"), Kept),
    ("fsdp_reshard_after_forward", "FSDP_RESHARD_AFTER_FORWARD", Some("true"), Lower),
    ("fsdp_offload_params", "FSDP_OFFLOAD_PARAMS", Some("false"), Lower),
    ("fsdp_min_num_params", "FSDP_MIN_NUM_PARAMS", Some("100000000"), Kept),
    ("fsdp_auto_wrap_policy", "FSDP_AUTO_WRAP_POLICY", None, Kept),
    ("fsdp_transformer_layer_cls_to_wrap", "FSDP_TRANSFORMER_CLS_TO_WRAP", None, Kept),
    ("fsdp_backward_prefetch", "FSDP_BACKWARD_PREFETCH", None, Kept),
    ("fsdp_state_dict_type", "FSDP_STATE_DICT_TYPE", None, Kept),
    ("fsdp_forward_prefetch", "FSDP_FORWARD_PREFETCH", Some("false"), Lower),
    ("fsdp_use_orig_params", "FSDP_USE_ORIG_PARAMS", Some("true"), Lower),
    ("fsdp_cpu_ram_efficient_loading", "FSDP_CPU_RAM_EFFICIENT_LOADING", Some("true"), Lower),
    ("fsdp_sync_module_states", "FSDP_SYNC_MODULE_STATES", Some("true"), Lower),
    ("fsdp_activation_checkpointing", "FSDP_ACTIVATION_CHECKPOINTING", Some("false"), Lower),
    (
        "fsdp_activation_checkpointing_offload",
        "FSDP_ACTIVATION_CHECKPOINTING_OFFLOAD",
        Some("false"),
        Lower,
    ),
    ("fsdp_ignored_modules", "FSDP_IGNORED_MODULES", None, Kept),
];

const DEEPSPEED: &[Row] = &[
    ("zero_stage", "ACCELERATE_DEEPSPEED_ZERO_STAGE", None, Kept),
    ("gradient_accumulation_steps", "ACCELERATE_GRADIENT_ACCUMULATION_STEPS", None, Kept),
    ("gradient_clipping", "ACCELERATE_GRADIENT_CLIPPING", None, Lower),
    ("offload_optimizer_device", "ACCELERATE_DEEPSPEED_OFFLOAD_OPTIMIZER_DEVICE", None, Lower),
    ("offload_param_device", "ACCELERATE_DEEPSPEED_OFFLOAD_PARAM_DEVICE", None, Lower),
    ("zero3_init_flag", "ACCELERATE_DEEPSPEED_ZERO3_INIT", None, Lower),
    ("zero3_save_16bit_model", "ACCELERATE_DEEPSPEED_ZERO3_SAVE_16BIT_MODEL", None, Lower),
    ("deepspeed_config_file", "ACCELERATE_DEEPSPEED_CONFIG_FILE", None, Kept),
    ("deepspeed_moe_layer_cls_names", "ACCELERATE_DEEPSPEED_MOE_LAYER_CLS_NAMES", None, Kept),
];

/// Keys below `parallelism_config`, whose variables are their names in capitals, with their defaults.
const PARALLELISM: [(&str, &str); 7] = [
    ("dp_replicate_size", "1"),
    ("dp_shard_size", "1"),
    ("tp_size", "1"),
    ("cp_size", "1"),
    ("cp_backend", "torch"),
    ("sp_size", "1"),
    ("sp_backend", "deepspeed"),
];

pub fn from(file: &Configuration) -> Result<Vec<EnvChange>, Refusal> {
    check_supported(file)?;
    let mut pairs = rows(file, "", TOP);
    let switches = [
        ("debug", "true", "ACCELERATE_DEBUG_MODE", "true"),
        ("enable_cpu_affinity", "true", "ACCELERATE_CPU_AFFINITY", "1"),
        ("distributed_type", "FSDP", "ACCELERATE_USE_FSDP", "true"),
        ("distributed_type", "DEEPSPEED", "ACCELERATE_USE_DEEPSPEED", "true"),
    ];
    let on = switches.into_iter().filter(|(key, value, ..)| file.is(key, value));
    pairs.extend(on.map(|(.., name, value)| (name.into(), value.into())));
    if file.is("distributed_type", "FSDP") {
        pairs.extend(rows(file, "fsdp_config", FSDP));
    }
    if file.is("distributed_type", "DEEPSPEED") {
        pairs.extend(rows(file, "deepspeed_config", DEEPSPEED));
        let keys = file.section("deepspeed_config").map(|(key, _)| key);
        let keys =
            Vec::from_iter(keys.chain(file.get("", "mixed_precision").map(|_| "mixed_precision")));
        pairs.push(("ACCELERATE_CONFIG_DS_FIELDS".into(), keys.join(",").to_lowercase()));
    } else {
        pairs.extend(rows(file, "dynamo_config", DYNAMO));
    }
    if file.section("parallelism_config").next().is_some() {
        pairs.push(("ACCELERATE_USE_PARALLELISM_CONFIG".into(), "true".into()));
        // The file's values come after the defaults, and so win.
        for (key, value) in PARALLELISM.into_iter().chain(file.section("parallelism_config")) {
            let key = key.trim_start_matches("parallelism_config_").to_uppercase();
            let name = format!("PARALLELISM_CONFIG_{}", key.replace(['=', '\0'], "_"));
            pairs.retain(|(earlier, _)| *earlier != name);
            pairs.push((name, value.into()));
        }
    }
    let reason = "accelerate's configuration file says so";
    Ok(pairs.into_iter().map(|(name, value)| EnvChange::set(name, value, reason)).collect())
}

fn rows(file: &Configuration, section: &str, rows: &[Row]) -> Vec<(String, String)> {
    let pair = |&(key, name, default, case): &Row| {
        let value = file.get(section, key).or(default)?;
        let value = match case {
            Kept => value.into(),
            Lower => value.to_lowercase(),
            Upper => value.to_uppercase(),
        };
        Some((name.into(), value))
    };
    rows.iter().filter_map(pair).collect()
}

/// A setting that was left out in silence would train something else than the file asks for.
fn check_supported(file: &Configuration) -> Result<(), Refusal> {
    let unsupported = [
        ("distributed_type", "MEGATRON_LM"),
        ("distributed_type", "XLA"),
        ("distributed_type", "TPU"),
        ("compute_environment", "AMAZON_SAGEMAKER"),
        ("mixed_precision", "fp8"),
    ];
    if let Some((key, value)) = unsupported.into_iter().find(|(key, value)| file.is(key, value)) {
        let remedy =
            "Set that up in the script and leave it out of the file, or use `accelerate launch`.";
        return Err(
            file.refuse(format!("`{key}` is {value}, which muster does not pass on"), remedy)
        );
    }
    let is_known = |kind: &&str| {
        let kind = kind.to_uppercase();
        let devices = ["CPU", "GPU", "NPU", "MLU", "SDAA", "MUSA", "XPU", "HPU", "NEURON"];
        ["NO", "FALSE", "DEEPSPEED", "FSDP"].contains(&kind.as_str())
            || kind.strip_prefix("MULTI_").is_some_and(|device| devices.contains(&device))
    };
    if let Some(kind) = file.get("", "distributed_type").filter(|kind| !is_known(kind)) {
        return Err(file.refuse(
            format!("`distributed_type` is `{kind:.60}`, which accelerate does not know"),
            "Write NO, MULTI_GPU, MULTI_CPU, FSDP or DEEPSPEED.",
        ));
    }
    match file.get("", "gpu_ids").filter(|ids| *ids != "all") {
        Some(ids) => Err(file.refuse(
            format!("`gpu_ids` is {ids:.60}, but muster shares out all the GPUs that it sees"),
            "Make it `all`, and choose the GPUs with CUDA_VISIBLE_DEVICES.",
        )),
        None => Ok(()),
    }
}
