//! Sharing a slice's chips out among processes.

use muster_sdk::{
    Accelerator, Effects, Endpoint, EnvChange, Layout, Refusal, Request, Slot, Surroundings, lookup,
};
use tpu::{Bounds, Generation, VisibleChips};

use crate::store;

/// libtpu's processes listen on this port and those after it.
const FIRST_PORT: u16 = 8476;

enum Sharing {
    /// A process on each of these devices of every host, in a grid of these bounds.
    EachDevice { devices: Vec<u32>, bounds: String },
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
        let visible = VisibleChips::read(node)?;
        let usable = visible.as_ref().map_or(devices, VisibleChips::count);
        if let Some(visible) = &visible {
            visible.require_chip(chip)?;
            // An SPMD worker hands the list to libtpu as it is.
            if !spmd {
                torch_xla::require_within(layout, visible, usable)?;
            }
        }
        torch_xla::require_one_or_all(layout, usable, chip)?;
        torch_xla::require_alike_nodes(layout)?;
        let slice = slice(node, layout)?;
        if !spmd {
            torch_xla::require_whole_hosts(&slice)?;
        }
        let sharing = match chip {
            Some(chip) => Sharing::OneChip(chip),
            None if spmd => Sharing::WholeHost,
            None if layout.world_size == 1 || layout.local_world_size < usable => {
                Sharing::OneChip(visible.map_or(0, |visible| visible.ids()[0]))
            }
            None => {
                let bounds = process_bounds(node, &slice, visible.as_ref())?;
                let devices = visible.map_or_else(|| (0..devices).collect(), |it| it.ids().into());
                Sharing::EachDevice { devices, bounds }
            }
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
            Sharing::EachDevice { devices, bounds } => {
                effects.env.extend([
                    EnvChange::set("TPU_CHIPS_PER_PROCESS_BOUNDS", Bounds::ONE, "a chip a process"),
                    EnvChange::set("TPU_PROCESS_BOUNDS", bounds, "the slice's grid of processes"),
                    EnvChange::set(
                        "TPU_PROCESS_ADDRESSES",
                        self.addresses(devices),
                        "where they listen",
                    ),
                    EnvChange::unset("TPU_VISIBLE_DEVICES", "TPU_VISIBLE_CHIPS replaces it"),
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
        self.prepare_store(node, request, effects);
        effects.warnings.extend(self.overridden_choices(node));
    }

    /// One worker's chip and place. torch_xla would let inherited values win, so these are set.
    pub fn variables(&self, slot: &Slot) -> Vec<EnvChange> {
        let Sharing::EachDevice { devices, .. } = &self.sharing else { return Vec::new() };
        let task = self.slice.host_index * self.layout.local_world_size + slot.local_rank;
        let device = devices[slot.local_rank as usize];
        vec![
            EnvChange::set("CLOUD_TPU_TASK_ID", task, "this worker's place in its slice"),
            EnvChange::set("TPU_VISIBLE_CHIPS", device, "this worker's chip"),
            EnvChange::set("TPU_PROCESS_PORT", port(device), "where this worker's libtpu listens"),
        ]
    }

    fn cores_per_device(&self) -> u32 {
        let generation = Generation::new(&self.slice.generation);
        generation.cores_per_chip() / generation.devices_per_chip()
    }

    fn has(&self, flag: &str) -> bool {
        lookup(&self.slice.extra, flag).is_some()
    }

    fn addresses(&self, devices: &[u32]) -> String {
        let hosts = &self.slice.slice_hosts;
        let addresses = hosts.iter().flat_map(|host| {
            let host = if hosts.len() == 1 { "localhost" } else { host };
            devices.iter().map(move |&device| Endpoint::new(host, port(device)).to_string())
        });
        addresses.collect::<Vec<_>>().join(",")
    }

    fn prepare_store(&self, node: &dyn Surroundings, request: &Request, effects: &mut Effects) {
        if self.layout.node_count == 1 {
            return;
        }
        let hazard = format!(
            "the workers would look for it on {}, and the TPU runtime may have another host serve it",
            self.layout.coordinator_host
        );
        if self.finds_own_store(node) && request.option("master-addr").is_none() {
            store::search(effects);
        } else if let Sharing::WholeHost = self.sharing {
            // An SPMD script has only the gloo backend, which cannot do without a store.
            effects.warnings.push(format!(
                "xla:// may wait in vain for its store, since {hazard}. Call \
                 init_process_group(\"gloo\") without xla://."
            ));
        } else {
            store::omit(node, &hazard, effects);
        }
    }

    /// Whether torch_xla's search for process 0 can succeed. It starts from this host's entry in
    /// the list of hosts. With a slice described by variables, it takes any task id for the index
    /// of that entry. Only under SPMD does it reach beyond one slice.
    fn finds_own_store(&self, node: &dyn Surroundings) -> bool {
        let spmd = matches!(self.sharing, Sharing::WholeHost);
        let misleads = |task: String| task != self.slice.host_index.to_string();
        let task_misleads = !spmd || tpu::value(node, "CLOUD_TPU_TASK_ID").is_some_and(misleads);
        self.slice.slice_hosts.len() > 1
            && (spmd || self.slice.slice_count == 1)
            && !(self.has(tpu::FROM_VARIABLES) && task_misleads)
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
        let device = device.map(|device| {
            format!("PJRT_DEVICE={device} is replaced by TPU. Pass it with --env to keep it.")
        });
        let replaces_chips = !matches!(self.sharing, Sharing::WholeHost);
        let chips = VisibleChips::left_over(node).filter(|_| replaces_chips).map(|chip| {
            format!(
                "TPU_VISIBLE_CHIPS={chip} is replaced, since PJRT_LOCAL_PROCESS_RANK shows it to \
                 be left over from another job's worker. To keep to that chip, unset the rank."
            )
        });
        device.into_iter().chain(chips).collect()
    }
}

/// A port goes with a device and not with a rank, so jobs on different chips of a host never clash.
fn port(device: u32) -> u16 {
    FIRST_PORT.saturating_add(device.try_into().unwrap_or(u16::MAX))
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

fn process_bounds(
    node: &dyn Surroundings,
    slice: &Accelerator,
    visible: Option<&VisibleChips>,
) -> Result<String, Refusal> {
    let generation = Generation::new(&slice.generation);
    let grid = match visible {
        Some(visible) => visible.bounds(node, &generation).ok_or_else(|| {
            let remedy = "List 1, 2 or 4 whole chips, or start one worker with --nproc-per-node 1.";
            visible.refuse("leaves chips that form no grid", remedy)
        })?,
        None => grid_of_slice(slice)?,
    };
    Ok(match generation.devices_per_chip() {
        1 => grid.to_string(),
        devices => format!("{grid},{devices}"),
    })
}

fn grid_of_slice(slice: &Accelerator) -> Result<Bounds, Refusal> {
    let bounds = Bounds::new(&slice.host_bounds).zip(Bounds::new(&slice.chip_bounds));
    bounds.map(|(hosts, chips)| hosts.times(chips)).ok_or_else(|| {
        Refusal::new(
            "TPU_HOST_BOUNDS",
            format!("nothing says how the slice's {} hosts are laid out", slice.slice_hosts.len()),
            "Under TPU_SKIP_MDS_QUERY=1, set it or TPU_TOPOLOGY.",
        )
    })
}
