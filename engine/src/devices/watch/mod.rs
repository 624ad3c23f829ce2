//! The child that reads the GPUs' health for as long as its parent listens.
//!
//! Calls to a sick GPU's driver can hang or crash, and so can reading its files. The parent writes
//! one line with the [`Target`]s, and any further line asks for a [`Report`] at once.

mod amd;
mod nvml;

use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::os::fd::{AsFd, FromRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};
use std::{env, fs, io, process};

use rustix::process::{Resource, Rlimit, setrlimit};
use serde::{Deserialize, Serialize};

use super::{Device, DeviceKind, DeviceRoot};

/// The child's first argument. Its second is the descriptor of its channel.
pub(crate) const ARGUMENT: &str = "--watch-gpus-for-parent";
/// How often events are collected, and how often a report goes out without any.
const EVENT_INTERVAL: Duration = Duration::from_millis(250);
const REPORT_INTERVAL: Duration = Duration::from_secs(2);

/// A GPU to watch.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Target {
    /// Its number as muster sees it.
    pub index: u32,
    /// Its make.
    pub kind: DeviceKind,
    /// What discovery has found of it.
    pub device: Device,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Report {
    /// How many requests the child had read before it looked.
    pub(crate) requests: u32,
    /// One for each target. `None` if its driver does not know it.
    pub(crate) readings: Vec<Option<Reading>>,
    /// Each new Xid, after the number of its target.
    pub(crate) xids: Vec<(usize, u64)>,
    pub(crate) driver_version: Option<String>,
}

/// What a driver says of one GPU. What it cannot say has the default.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Reading {
    pub(crate) utilization: Option<u32>,
    pub(crate) used_bytes: Option<u64>,
    pub(crate) total_bytes: Option<u64>,
    pub(crate) temperature: Option<u32>,
    pub(crate) throttled_by: Option<String>,
    /// Uncorrected memory errors since the driver was loaded.
    pub(crate) uncorrected_errors: Option<u64>,
    pub(crate) is_lost: bool,
    pub(crate) is_remap_pending: bool,
    pub(crate) has_remap_failed: bool,
    /// What the driver says must be done to mend it, in NVML's numbers. 0 is nothing.
    pub(crate) recovery_action: u64,
}

pub(super) fn serve_if_watching_child() {
    let mut arguments = env::args_os().skip(1);
    if arguments.next().is_none_or(|first| first != ARGUMENT) {
        return;
    }
    if let Some(descriptor) = arguments.next().and_then(|it| it.to_str()?.parse::<RawFd>().ok()) {
        // SAFETY: the parent has passed this descriptor for this use alone.
        let channel = unsafe { UnixStream::from_raw_fd(descriptor) };
        // However serving ends, the parent notices when the channel closes.
        let _ = serve(&channel);
    }
    process::exit(0);
}

fn serve(mut channel: &UnixStream) -> io::Result<()> {
    let _ = setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
    // A scheduler may send these to every process of the job.
    for signal in [libc::SIGUSR1, libc::SIGUSR2] {
        signal_hook::flag::register(signal, Arc::new(AtomicBool::new(false)))?;
    }
    // Nobody reads what a driver prints.
    let nowhere = fs::File::options().write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdout(nowhere.as_fd())
        .and_then(|()| rustix::stdio::dup2_stderr(nowhere.as_fd()))?;
    let mut lines = BufReader::new(channel).lines();
    let targets: Vec<Target> =
        serde_json::from_str(&lines.next().ok_or(ErrorKind::UnexpectedEof)??)?;
    let library =
        targets.iter().any(|it| it.kind == DeviceKind::Cuda).then(nvml::load).transpose()?;
    let nvidia = library.as_ref().map(|library| nvml::Gpus::open(library, &targets));
    let root = DeviceRoot::from_env();
    channel.set_read_timeout(Some(EVENT_INTERVAL))?;
    let (mut requests, mut due) = (0, Instant::now());
    loop {
        let xids = nvidia.as_ref().map(nvml::Gpus::take_xids).unwrap_or_default();
        if !xids.is_empty() || Instant::now() >= due {
            let (readings, driver_version) = match &nvidia {
                Some(gpus) => (gpus.read(), gpus.driver_version.clone()),
                None => (
                    targets.iter().map(|it| amd::read(&root, &it.device)).collect(),
                    amd::driver_version(&root),
                ),
            };
            channel.write_all(
                (serde_json::to_string(&Report { requests, readings, xids, driver_version })?
                    + "\n")
                    .as_bytes(),
            )?;
            due = Instant::now() + REPORT_INTERVAL;
        }
        match lines.next().ok_or(ErrorKind::UnexpectedEof)? {
            Ok(_) => (requests, due) = (requests + 1, Instant::now()),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(error) => return Err(error),
        }
    }
}
