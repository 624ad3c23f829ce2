//! The driver child's `main`.

use std::{env, io, process};

use rustix::process::{Resource, Rlimit, Signal, set_parent_process_death_signal, setrlimit};

use super::DriverFault;
use super::api::{Driver, Gpu};
use super::exercise::exercise;
use super::protocol::{Message, Selection, Task};
use crate::devices::{Device, DeviceKind, Devices};

/// Returns at once, unless this process was started to call the CUDA driver for its parent.
pub(in crate::devices) fn serve_if_driver_child() {
    let Some(argument) = env::args_os().nth(1) else { return };
    let Some(task) = Task::ALL.into_iter().find(|task| argument == task.argument()) else { return };

    // Neither outlive the parent nor leave a core file. The work can go on if either is refused.
    let _ = set_parent_process_death_signal(Some(Signal::KILL));
    let _ = setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });

    if let Err(fault) = serve(task) {
        Message::Failed(fault).send();
    }
    process::exit(0);
}

fn serve(task: Task) -> Result<(), DriverFault> {
    let driver = Driver::load()?;
    let mut gpus = driver.gpus()?;
    let devices = Devices {
        kind: DeviceKind::Cuda,
        count: gpus.len() as u32,
        driver_version: Some(driver.version()),
        details: gpus.iter().map(|&gpu| describe(gpu, &gpus)).collect::<Result<_, _>>()?,
        uncounted: Vec::new(),
    };
    Message::Described(devices.clone()).send();
    if task == Task::Check {
        let Selection(indices) = serde_json::from_reader(io::stdin())
            .map_err(|error| DriverFault::Child { reason: error.to_string() })?;
        gpus.retain(|gpu| indices.contains(&gpu.index()));
        exercise(&gpus, &devices.details);
    }
    Ok(())
}

fn describe(gpu: Gpu, all: &[Gpu]) -> Result<Device, DriverFault> {
    let mut peers = Vec::new();
    for &other in all {
        if other != gpu && gpu.can_access(other)? {
            peers.push(other.index());
        }
    }
    Ok(Device {
        name: Some(gpu.name()?),
        memory_bytes: Some(gpu.memory_bytes()?),
        uuid: Some(gpu.uuid()?),
        pci_address: Some(gpu.pci_address()?),
        compute_capability: Some(gpu.compute_capability()?),
        peers,
        ..Device::default()
    })
}
