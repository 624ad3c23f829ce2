//! Finding this user's jobs on this node, and asking them.

use std::io::{self, Write};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, process};

use rustix::process::{Pid, geteuid};

use super::{Question, SOCKET_NAME, Status};
use crate::control::socket::{framed, read_frame};
use crate::process::scratch;
use crate::process::stat::{Stat, parse_pid};

/// Longer than a supervisor waits for the coordinator.
const TIMEOUT: Duration = Duration::from_secs(5);

/// A supervisor on this node.
#[derive(Clone, Debug)]
pub struct RunningJob {
    /// The `muster run` that was invoked.
    pub pid: u32,
    supervisor: u32,
    socket: PathBuf,
}

impl RunningJob {
    /// This user's jobs, by their ids. With `pid`, only the job that has it for its invoked process
    /// or for its supervisor, or whose invoked process is a child of it.
    pub fn find(pid: Option<u32>) -> Vec<Self> {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        let own =
            entries.filter(|entry| entry.metadata().is_ok_and(|it| it.uid() == geteuid().as_raw()));
        let processes = own.filter_map(|entry| parse_pid(entry.file_name().to_str()?));
        let mut jobs = Vec::from_iter(
            processes.filter(|&it| may_be_muster(it)).filter_map(Self::of_supervisor),
        );
        // Until it executes its program, a new worker has its supervisor's name and descriptors.
        let supervisors = Vec::from_iter(jobs.iter().map(|job| job.supervisor));
        jobs.retain(|job| job.pid == job.supervisor || !supervisors.contains(&job.pid));
        jobs.retain(|job| {
            pid.is_none_or(|pid| {
                [Some(job.pid), Some(job.supervisor), parent_of(job.pid)].contains(&Some(pid))
            })
        });
        jobs.sort_by_key(|job| job.pid);
        jobs
    }

    pub(super) fn at(supervisor: u32, directory: &Path) -> Self {
        Self { pid: supervisor, supervisor, socket: directory.join(SOCKET_NAME) }
    }

    /// Waits for the answer, which takes 2 s at most unless muster is stopped.
    pub fn ask(&self, question: Question) -> io::Result<Status> {
        let mut stream = UnixStream::connect(&self.socket)?;
        stream.set_read_timeout(Some(TIMEOUT))?;
        stream.write_all(&framed(&serde_json::to_vec(&question)?))?;
        Ok(serde_json::from_slice(&read_frame(&stream, &mut Vec::new())?)?)
    }

    /// The words that it was invoked with.
    pub fn command_line(&self) -> Vec<String> {
        let words = fs::read(format!("/proc/{}/cmdline", self.supervisor)).unwrap_or_default();
        String::from_utf8_lossy(&words).split_terminator('\0').map(String::from).collect()
    }

    fn of_supervisor(process: Pid) -> Option<Self> {
        let is_scratch = |link: &PathBuf| {
            let name = fs::read_link(link).ok().and_then(|target| {
                Some(target.file_name()?.to_str()?.starts_with(scratch::PREFIX))
            });
            name == Some(true)
                && link.join(SOCKET_NAME).metadata().is_ok_and(|it| it.file_type().is_socket())
        };
        let mut links =
            fs::read_dir(format!("/proc/{process}/fd")).ok()?.flatten().map(|it| it.path());
        let job = Self::at(process.as_raw_pid().cast_unsigned(), &links.find(is_scratch)?);
        // Under `muster.spawn` there is no guard.
        let guard =
            parent_of(job.supervisor).filter(|&parent| name_of(parent) == name_of(job.supervisor));
        Some(Self { pid: guard.unwrap_or(job.supervisor), ..job })
    }
}

/// A quick test by name, because looking at every process's descriptors would take long on a node
/// full of data loaders.
fn may_be_muster(process: Pid) -> bool {
    name_of(process.as_raw_pid().cast_unsigned())
        .is_some_and(|name| name.starts_with(b"muster") || Some(name) == name_of(process::id()))
}

fn name_of(process: u32) -> Option<Vec<u8>> {
    fs::read(format!("/proc/{process}/comm")).ok()
}

fn parent_of(process: u32) -> Option<u32> {
    let stat = Stat::read(Pid::from_raw(process.try_into().ok()?)?)?;
    Some(stat.parent?.as_raw_pid().cast_unsigned())
}
