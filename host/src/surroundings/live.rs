//! The machine that muster is running on.

use std::cell::OnceCell;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::net::IpAddr;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::{env, thread};

use muster_engine::devices::{self, CpuTopology, DeviceKind, DeviceRoot, Devices};
use rustix::fs::OFlags;

use super::{
    Installation, Lookup, MOST_LINKS, Surroundings, Variables, matching, metadata, normalise,
};
use crate::contract::Pairs;
use crate::secrets::Secrets;
use crate::{limits, text};

pub struct Live {
    variables: Variables,
    devices: OnceCell<Result<Devices, String>>,
}

impl Live {
    /// Devices are discovered on first use, unless they are given here.
    pub fn new(devices: Option<Devices>) -> Self {
        let variables =
            env::vars_os().map(|(name, value)| (text::from_os(name), text::from_os(value)));
        Self {
            variables: variables.collect(),
            devices: devices.map(Ok).map(OnceCell::from).unwrap_or_default(),
        }
    }

    /// A node whose devices will be refused to whoever asks, for this reason.
    pub fn with_unfit_devices(reason: String) -> Self {
        Self { devices: Err(reason).into(), ..Self::new(None) }
    }

    /// This node as it would be if the variable had another value.
    pub fn with_variable(mut self, name: &str, value: String) -> Self {
        self.variables.insert(name.into(), value);
        self
    }
}

impl Surroundings for Live {
    fn variable(&self, name: &str) -> Option<String> {
        self.variables.get(name).cloned()
    }

    fn variables(&self, pattern: &str) -> Pairs {
        matching(&self.variables, pattern)
    }

    fn secrets(&self) -> Secrets {
        Secrets::inherited()
    }

    fn resolve(&self, path: &str) -> String {
        normalise(&text::from_os(follow_links(&text::to_path(path), MOST_LINKS)))
    }

    fn exists(&self, path: &str) -> bool {
        text::to_path(path).exists()
    }

    fn read_file(&self, path: &str) -> Lookup<String> {
        // Without NONBLOCK, opening a FIFO would wait for a writer.
        let flags = (OFlags::NONBLOCK | OFlags::NOCTTY).bits().cast_signed();
        let opened = File::options().read(true).custom_flags(flags).open(text::to_path(path));
        let Some(file) = if_present(opened)? else { return Ok(None) };
        if !file.metadata().is_ok_and(|metadata| metadata.is_file()) {
            return Err("it is not a regular file".into());
        }
        read_text(file).map(Some)
    }

    fn list_directory(&self, path: &str) -> Lookup<Vec<String>> {
        let Some(entries) = if_present(fs::read_dir(text::to_path(path)))? else { return Ok(None) };
        let (mut names, mut size) = (Vec::new(), 0);
        for entry in entries {
            let entry = entry.map_err(|error| error.to_string())?;
            let slash = if entry.path().is_dir() { "/" } else { "" };
            let name = text::from_os(entry.file_name()) + slash;
            size += name.len();
            if size > limits::INPUT_BYTES {
                return Err(format!(
                    "its names take over {}",
                    limits::describe(limits::INPUT_BYTES)
                ));
            }
            names.push(name);
        }
        names.sort_unstable();
        Ok(Some(names))
    }

    fn metadata(&self, key: &str) -> Lookup<String> {
        // Off Google Cloud the default address belongs to nobody, or to someone else.
        if self.devices()?.kind != DeviceKind::Tpu {
            return Err("muster asks the metadata service only on a machine with TPU chips".into());
        }
        let made_up = DeviceRoot::from_env().is_substituted();
        metadata::Client::locate(|name| self.variable(name), made_up)?.get(key)
    }

    fn hostname(&self) -> String {
        rustix::system::uname().nodename().to_string_lossy().into_owned()
    }

    fn addresses(&self) -> Vec<IpAddr> {
        let interfaces = if_addrs::get_if_addrs().unwrap_or_default();
        let reachable = interfaces.iter().filter(|it| !it.is_loopback() && !it.is_link_local());
        let mut addresses: Vec<_> = reachable.map(if_addrs::Interface::ip).collect();
        addresses.sort_by_key(IpAddr::is_ipv6);
        addresses
    }

    fn cpu_count(&self) -> u32 {
        // This is the lesser of the affinity mask and the quota of each cgroup above, rounded down.
        thread::available_parallelism().map_or(1, |count| count.get() as u32)
    }

    fn is_bound_to_one_core(&self) -> bool {
        DeviceRoot::from_env().is_bound_to_one_core()
    }

    fn installation(&self) -> Option<Installation> {
        Installation::find()
    }

    fn devices(&self) -> Result<Devices, String> {
        let discover = || {
            devices::discover().map_err(|error| {
                format!(
                    "{error}\nTo mend it, {}.\nTo run without GPUs, pass --devices none.",
                    error.fault.remedy()
                )
            })
        };
        self.devices.get_or_init(discover).clone()
    }

    fn cpu_topology(&self) -> Option<CpuTopology> {
        Some(CpuTopology::inherited(&DeviceRoot::from_env()))
    }
}

/// Also follows a link to something missing, as writing to it would.
fn follow_links(path: &Path, links_left: u32) -> PathBuf {
    let resolved = path.ancestors().find_map(|start| {
        let rest = path.strip_prefix(start).ok()?;
        start.canonicalize().ok().map(|real| real.join(rest)).or_else(|| {
            let target = start.parent()?.join(start.read_link().ok()?);
            Some(follow_links(&target.join(rest), links_left.checked_sub(1)?))
        })
    });
    resolved.unwrap_or_else(|| path.into())
}

fn if_present<T>(result: io::Result<T>) -> Lookup<T> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(None)
        }
        Err(error) => Err(error.to_string()),
    }
}

/// Reads an input to its end, within the size limit.
pub fn read_text(input: impl Read) -> Result<String, String> {
    let mut bytes = Vec::new();
    let mut bounded = input.take(limits::INPUT_BYTES as u64 + 1);
    bounded.read_to_end(&mut bytes).map_err(|error| error.to_string())?;
    if bytes.len() > limits::INPUT_BYTES {
        return Err(format!(
            "it is larger than the limit of {}",
            limits::describe(limits::INPUT_BYTES)
        ));
    }
    text::decode(&bytes)
}

#[cfg(test)]
mod tests {
    use rustix::fs::{CWD, Mode, mkfifoat};

    use super::*;

    #[test]
    fn only_regular_files_within_the_limit_are_read() {
        let directory = tempfile::tempdir().unwrap();
        let path = |name| text::from_os(directory.path().join(name));
        mkfifoat(CWD, path("fifo"), Mode::RWXU).unwrap();
        File::create(path("huge")).unwrap().set_len(limits::INPUT_BYTES as u64 + 1).unwrap();

        let live = Live::new(None);
        assert_eq!(live.read_file(&path("missing")), Ok(None));
        assert!(live.read_file(&path("fifo")).unwrap_err().contains("regular"));
        assert!(live.read_file(&path("huge")).unwrap_err().contains("16 MiB"));
    }
}
