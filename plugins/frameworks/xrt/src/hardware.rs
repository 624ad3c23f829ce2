//! Which devices XRT will drive, and how many a host has.

use muster_sdk::{
    Accelerator, DeviceKind, Layout, Refusal, Request, Surroundings, Topology, excerpt,
};
use tpu::VisibleChips;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Tpu,
    Gpu,
    Cpu,
}

impl Kind {
    /// As XRT spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Tpu => "TPU",
            Self::Gpu => "GPU",
            Self::Cpu => "CPU",
        }
    }
}

pub struct Hardware {
    pub kind: Kind,
    /// The TPU cores or GPUs of one host.
    pub devices: u32,
    pub cores_per_chip: u32,
    /// The choice of `--set tpu.chip`.
    pub chip: Option<u32>,
    /// XRT runs on one core or on all, so where some chips are hidden it runs on one core.
    pub visible: Option<VisibleChips>,
    /// None for a TPU that only `XRT_TPU_CONFIG` tells of.
    pub slice: Option<Accelerator>,
}

/// What XRT assumes of a TPU: four chips of two cores.
pub const USUAL_CORES: u32 = 8;
const USUAL_CHIPS: u32 = 4;
const MOST_CPU_DEVICES: u32 = 1024;

impl Hardware {
    pub fn find(
        node: &dyn Surroundings,
        request: &Request,
        topology: &Topology,
    ) -> Result<Self, Refusal> {
        let local = node.devices()?;
        let slice = match &topology.accelerator {
            None if local.kind == DeviceKind::Tpu => Some(tpu::host_alone(node)?),
            described => described.clone(),
        };
        if slice.is_some() || tpu::value(node, "XRT_TPU_CONFIG").is_some() {
            return Self::of_tpu(node, request, slice);
        }
        tpu::chosen_chip(request, 0)?;
        let (kind, devices) = match local.count_of(DeviceKind::Cuda) {
            0 => (Kind::Cpu, limit(node, "CPU_NUM_DEVICES", MOST_CPU_DEVICES)?.unwrap_or(1)),
            gpus => (Kind::Gpu, limit(node, "GPU_NUM_DEVICES", gpus)?.unwrap_or(gpus)),
        };
        Ok(Self { kind, devices, cores_per_chip: 1, chip: None, visible: None, slice: None })
    }

    fn of_tpu(
        node: &dyn Surroundings,
        request: &Request,
        slice: Option<Accelerator>,
    ) -> Result<Self, Refusal> {
        slice.as_ref().map_or(Ok(()), require_support)?;
        let (chips, cores) =
            slice.as_ref().map_or((USUAL_CHIPS, USUAL_CORES), |slice| (slice.chips, slice.cores));
        let devices = limit(node, "TPU_NUM_DEVICES", cores)?.unwrap_or(cores);
        if slice.is_some() && devices != 1 && devices != cores {
            let cause = format!("XRT runs on one core or on all, not on {devices}");
            return Err(Refusal::new("TPU_NUM_DEVICES", cause, format!("Set it to 1 or {cores}.")));
        }
        let chip = tpu::chosen_chip(request, chips)?;
        let visible = VisibleChips::read(node)?;
        if let (Some(visible), Some(_)) = (&visible, chip) {
            let fault = "hides chips, but under XRT --set tpu.chip picks among all of them";
            return Err(visible.refuse(fault, "Use only one of the two."));
        }
        let cores_per_chip = cores / chips.max(1);
        Ok(Self { kind: Kind::Tpu, devices, cores_per_chip, chip, visible, slice })
    }

    /// The devices of the whole node, of which a member that shares it may see only its own.
    pub fn devices_of_node(&self, layout: &Layout) -> u32 {
        let shared = layout.topology.position().is_some_and(|member| member.local_count > 1);
        if shared && self.kind == Kind::Gpu { layout.local_world_size } else { self.devices }
    }
}

fn require_support(slice: &Accelerator) -> Result<(), Refusal> {
    let cause = match slice.generation.as_str() {
        _ if slice.slice_count > 1 => format!("XRT cannot join {} slices", slice.slice_count),
        "" | "v2" | "v3" | "v4" => return Ok(()),
        newer => format!("XRT drives TPU v2, v3 and v4, but this is a {newer}"),
    };
    Err(Refusal::new("--framework xrt", cause, "Use --framework xla."))
}

/// An inherited count of devices, which may not exceed those that there are.
fn limit(node: &dyn Surroundings, name: &str, most: u32) -> Result<Option<u32>, Refusal> {
    let Some(text) = tpu::value(node, name) else { return Ok(None) };
    match text.parse() {
        Ok(count) if (1..=most).contains(&count) => Ok(Some(count)),
        _ => Err(Refusal::new(
            name,
            format!("this host cannot have {} devices", excerpt(&text)),
            format!("Unset it, or give at least 1 and at most {most}."),
        )),
    }
}
