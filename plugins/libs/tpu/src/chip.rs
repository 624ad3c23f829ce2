//! Running on one chip.

use muster_sdk::{EnvChange, Refusal, Request, excerpt};

use crate::Bounds;

/// The chip that `--set tpu.chip` picks among the `chips` of this host.
pub fn chosen_chip(request: &Request, chips: u32) -> Result<Option<u32>, Refusal> {
    let Some(text) = request.setting("tpu.chip") else { return Ok(None) };
    if let Some(chip) = text.trim().parse().ok().filter(|chip| *chip < chips) {
        return Ok(Some(chip));
    }
    let remedy = match chips {
        0 => "This host has no TPU, so drop the setting.".into(),
        1 => "Choose 0, this host's only chip.".into(),
        _ => format!("Choose from 0 to {}: this host has {chips} chips.", chips - 1),
    };
    Err(Refusal::new("--set tpu.chip", format!("there is no chip {}", excerpt(text)), remedy))
}

/// Makes libtpu treat one chip as the whole slice.
pub fn one_chip_variables(chip: u32) -> Vec<EnvChange> {
    let reason = "a process on one chip has no peers";
    vec![
        EnvChange::set("TPU_VISIBLE_CHIPS", chip, "the one chip to use"),
        EnvChange::unset("TPU_VISIBLE_DEVICES", "TPU_VISIBLE_CHIPS replaces it"),
        EnvChange::set("TPU_CHIPS_PER_PROCESS_BOUNDS", Bounds::ONE, reason),
        EnvChange::set("TPU_PROCESS_BOUNDS", Bounds::ONE, reason),
        EnvChange::unset("TPU_PROCESS_ADDRESSES", reason),
        EnvChange::unset("TPU_PROCESS_PORT", reason),
        EnvChange::unset("CLOUD_TPU_TASK_ID", reason),
    ]
}
