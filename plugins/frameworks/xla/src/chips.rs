//! Sharing a slice's chips out among processes.

use muster_sdk::{
    Accelerator, Effects, Endpoint, EnvChange, Layout, Refusal, Request, Slot, Surroundings, lookup,
};
use tpu::{Bounds, Generation};

/// libtpu's processes listen on this port and those after it.
const FIRST_PORT: u16 = 8476;

enum Sharing {
    /// A process for each device of the slice, in a grid of these bounds.
    EachDevice(String),
    /// One process on this chip, which knows of no other.
    OneChip(u32),
    /// One process a host, which libtpu places by itself.
    WholeHost,
}

/// This host's part of a slice, and how its workers use it.
pub struct Chips<'a> {
    layout: &'a Layout,
    slice: Accelerator,
    sharing: Sharing,
}

impl<'a> Chips<'a> {
    /// None on a host without TPU chips.
    pub fn find(
        node: &dyn Surroundings,
        request: &Request,
        layout: &'a Layout,
        spmd: bool,
    ) -> Result<Option<Self>, Refusal> {
        let devices = tpu::local_devices(node)?;
        if devices == 0 {
            return Ok(None);
        }
        let chip = tpu::chosen_chip(request, devices)?;
        if spmd && layout.local_world_size > 1 {
            let cause = format!("SPMD takes one process a host, not {}", layout.local_world_size);
            return Err(Refusal::new(
                "--nproc-per-node",
                cause,
                "Start 1, which drives every chip.",
            ));
        }
        torch_xla::require_one_or_all(layout, devices, chip)?;
        torch_xla::require_alike_nodes(layout)?;
        let slice = slice(node, layout)?;
        let sharing = match chip {
            Some(chip) => Sharing::OneChip(chip),
            None if spmd => Sharing::WholeHost,
            None if layout.world_size == 1 || layout.local_world_size < devices => {
                Sharing::OneChip(0)
            }
            None => Sharing::EachDevice(process_bounds(&slice)?),
        };
        Ok(Some(Self { layout, slice, sharing }))
    }

    /// Adds what all the workers share, and what the user should know.
    pub fn prepare(&self, node: &dyn Surroundings, request: &Request, effects: &mut Effects) {
        let cores = match self.sharing {
            Sharing::WholeHost => self.slice.cores,
            _ => self.cores_per_device(),
        };
        effects.notes.extend(torch_xla::roster(self.layout, "TPU", cores));
        match &self.sharing {
            Sharing::EachDevice(bounds) => {
                effects.env.extend([
                    EnvChange::set("TPU_CHIPS_PER_PROCESS_BOUNDS", Bounds::ONE, "a chip a process"),
                    EnvChange::set("TPU_PROCESS_BOUNDS", bounds, "the slice's grid of processes"),
                    EnvChange::set("TPU_PROCESS_ADDRESSES", self.addresses(), "where they listen"),
                ]);
                let note = "The TPU runtime may give out the global ordinals in another order.";
                effects.notes.push(note.into());
                effects.warnings.extend(self.replication_warnings());
            }
            Sharing::OneChip(chip) => {
                effects.env.extend(tpu::one_chip_variables(*chip));
                effects.warnings.extend(self.isolation_warning());
            }
            Sharing::WholeHost => {}
        }
        if self.finds_own_store() && request.option("master-addr").is_none() {
            let reason = "the runtime's process 0 may be on any host, and torch_xla finds it";
            effects.env.push(EnvChange::unset("MASTER_ADDR", reason));
        }
        effects.warnings.extend(self.overridden_choices(node));
    }

    /// One worker's chip and place. torch_xla would let inherited values win, so these are set.
    pub fn variables(&self, slot: &Slot) -> Vec<EnvChange> {
        let Sharing::EachDevice(_) = self.sharing else { return Vec::new() };
        let task = self.slice.host_index * self.layout.local_world_size + slot.local_rank;
        let port = u32::from(FIRST_PORT) + slot.local_rank;
        vec![
            EnvChange::set("CLOUD_TPU_TASK_ID", task, "this worker's place in its slice"),
            EnvChange::set("TPU_VISIBLE_CHIPS", slot.local_rank, "this worker's chip"),
            EnvChange::set("TPU_PROCESS_PORT", port, "where this worker's libtpu listens"),
        ]
    }

    fn cores_per_device(&self) -> u32 {
        let generation = Generation::new(&self.slice.generation);
        generation.cores_per_chip() / generation.devices_per_chip()
    }

    fn has(&self, flag: &str) -> bool {
        lookup(&self.slice.extra, flag).is_some()
    }

    fn addresses(&self) -> String {
        let hosts = &self.slice.slice_hosts;
        let addresses = hosts.iter().flat_map(|host| {
            let host = if hosts.len() == 1 { "localhost" } else { host };
            let ports = (FIRST_PORT..).take(self.layout.local_world_size as usize);
            ports.map(move |port| Endpoint::new(host, port).to_string())
        });
        addresses.collect::<Vec<_>>().join(",")
    }

    /// torch_xla's search for process 0 covers one slice. With a slice described by variables it
    /// also mistakes a task id for a host's index, so there the first host is the better guess.
    fn finds_own_store(&self) -> bool {
        self.slice.slice_hosts.len() > 1
            && self.slice.slice_count == 1
            && !self.has(tpu::FROM_VARIABLES)
            && !self.has(tpu::BARE_ENDPOINTS)
    }

    fn replication_warnings(&self) -> Vec<String> {
        let warnings = [
            (
                true,
                "Collectives silently do nothing until the script calls \
                 init_process_group(\"xla\", init_method=\"xla://\"). It must not call xmp.spawn, \
                 which would spawn again in every worker.",
            ),
            (
                self.cores_per_device() > 1,
                "On TPU v2 and v3 each worker owns two cores, but a script runs on only one, so \
                 collectives will probably hang. Use --set xla.spmd=true with an SPMD script, or \
                 --framework xrt with torch_xla 2.0 or older.",
            ),
            (
                self.slice.generation == "7x" && self.has(tpu::FROM_VARIABLES),
                "Under TPU_SKIP_MDS_QUERY, torch_xla 2.9 fails in xla:// on the four-number \
                 TPU_PROCESS_BOUNDS that TPU 7x needs.",
            ),
            (
                self.has(tpu::BARE_ENDPOINTS),
                "worker-network-endpoints holds bare host names, on which torch_xla 2.9 raises \
                 IndexError in xla://. Describe the slice in variables, with TPU_SKIP_MDS_QUERY=1.",
            ),
        ];
        warnings.iter().filter(|(applies, _)| *applies).map(|(_, text)| text.to_string()).collect()
    }

    fn isolation_warning(&self) -> Option<String> {
        (self.layout.world_size > 1).then(|| {
            "One worker a host means single-chip mode: each host trains alone, and XLA's \
             collectives silently do nothing. Drop --nproc-per-node to use every chip, or use \
             --set xla.spmd=true for one process that drives them all."
                .into()
        })
    }

    /// Inherited values that look like the user's own choice, and how to make it stick.
    fn overridden_choices(&self, node: &dyn Surroundings) -> Vec<String> {
        let device = tpu::value(node, "PJRT_DEVICE").filter(|device| !device.starts_with("TPU"));
        let chips = tpu::value(node, "TPU_VISIBLE_CHIPS").filter(|chips| match self.sharing {
            Sharing::EachDevice(_) => true,
            Sharing::OneChip(chip) => *chips != chip.to_string(),
            Sharing::WholeHost => false,
        });
        let device = device.map(|device| {
            format!("PJRT_DEVICE={device} is replaced by TPU. Pass it with --env to keep it.")
        });
        let chips = chips.map(|chips| {
            format!("TPU_VISIBLE_CHIPS={chips} is replaced. Choose a chip with --set tpu.chip=N.")
        });
        device.into_iter().chain(chips).collect()
    }
}

/// Only a TPU platform knows the slice. Under another, one host can still be a slice of its own.
fn slice(node: &dyn Surroundings, layout: &Layout) -> Result<Accelerator, Refusal> {
    match &layout.topology.accelerator {
        Some(slice) if tpu::host_count(slice) == layout.node_count => Ok(slice.clone()),
        _ if layout.node_count == 1 => tpu::host_alone(node),
        _ => Err(Refusal::new(
            &layout.topology.source,
            format!("it gives {} nodes, but not how their TPUs are joined", layout.node_count),
            "Start one muster on each host, with --platform tpu-vm.",
        )),
    }
}

fn process_bounds(slice: &Accelerator) -> Result<String, Refusal> {
    let bounds = Bounds::new(&slice.host_bounds).zip(Bounds::new(&slice.chip_bounds));
    let Some((hosts, chips)) = bounds else {
        return Err(Refusal::new(
            "TPU_HOST_BOUNDS",
            format!("nothing says how the slice's {} hosts are laid out", slice.slice_hosts.len()),
            "Under TPU_SKIP_MDS_QUERY=1, set it or TPU_TOPOLOGY.",
        ));
    };
    Ok(match Generation::new(&slice.generation).devices_per_chip() {
        1 => hosts.times(chips).to_string(),
        devices => format!("{},{devices}", hosts.times(chips)),
    })
}
