//! Asks the CUDA driver about the GPUs, in a child process.
//!
//! A driver can hang or crash its caller, and keeps memory for as long as the caller lives. So this
//! program runs itself again as a child, which makes every call and reports over a pipe.

mod api;
mod child;
mod context;
mod error;
mod exercise;
mod ffi;
mod library;
mod protocol;
mod session;

use std::env;

pub(super) use child::serve_if_driver_child;
pub use error::{DriverError, DriverFault};
pub(super) use library::is_installed;
use protocol::{Message, Selection, Task};
use session::Session;

use super::{Checkup, DeviceRoot, Devices, GpuFault, VisibleDevices};

/// The GPUs that this process can use.
pub(super) fn discover(root: &DeviceRoot) -> Result<Devices, DriverError> {
    Ok(start(root, Task::Describe)?.map(|(devices, _session)| devices).unwrap_or_default())
}

/// The GPUs that this process can use, with the result of the tests for those that `select` names.
pub(super) fn check(
    root: &DeviceRoot,
    select: impl FnOnce(&Devices) -> Vec<u32>,
) -> Result<Checkup, DriverError> {
    let Some((devices, mut session)) = start(root, Task::Check)? else {
        return Ok(Checkup::default());
    };
    let mut gpus = vec![Err(GpuFault::NotReached); devices.details.len()];
    let mut indices = select(&devices);
    indices.retain(|&index| index < devices.count);
    let Some(mut current) = indices.iter().min().map(|&index| index as usize) else {
        return Ok(Checkup { devices, gpus });
    };
    session.select(&Selection(indices));
    loop {
        match session.receive() {
            Ok(Message::Testing(index)) => current = index as usize,
            Ok(Message::Tested(result)) => gpus[current] = result,
            Ok(_) => break,
            Err(fault) => {
                gpus[current] = Err(fault.into());
                break;
            }
        }
    }
    Ok(Checkup { devices, gpus })
}

/// Starts the child and takes its description of the GPUs; `None` if there are no GPUs.
fn start(root: &DeviceRoot, task: Task) -> Result<Option<(Devices, Session)>, DriverError> {
    let visible = env::var(VisibleDevices::VARIABLE).ok();
    if VisibleDevices::new(visible.as_deref()).hides_all() || !is_installed() {
        return Ok(None);
    }
    let mut session = Session::start(task)?;
    match session.receive() {
        Ok(Message::Described(mut devices)) if devices.count > 0 => {
            devices.details.iter_mut().for_each(|gpu| root.locate(gpu));
            Ok(Some((devices, session)))
        }
        Ok(_) => Ok(None),
        Err(fault) if fault.means_no_driver_is_running() => {
            explain_absence(root, fault).map(|()| None)
        }
        Err(fault) => Err(fault.into()),
    }
}

/// Decides whether finding no GPU is an error. Images made for GPUs carry the driver's library onto
/// machines that have none, which is fine. It is an error on a machine that has GPUs which the
/// library cannot reach.
fn explain_absence(root: &DeviceRoot, fault: DriverFault) -> Result<(), DriverError> {
    let module_is_loaded = root.read("proc/driver/nvidia/version").is_some();
    match fault {
        // A container that was given no GPU sees its host's module, but not the device files.
        DriverFault::Call { code: error::STUB_LIBRARY, .. } if root.grants_nvidia_gpus() => {
            Err(fault.into())
        }
        // With the module loaded, the GPUs are withheld on purpose, as from a scheduler's CPU job.
        DriverFault::Call { code: error::NO_DEVICE, .. }
            if !module_is_loaded && root.has_nvidia_gpu() =>
        {
            Err(DriverFault::ModuleNotLoaded.into())
        }
        _ => Ok(()),
    }
}
