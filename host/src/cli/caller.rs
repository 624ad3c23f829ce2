//! The flags by which `muster.spawn` hands its sockets to `muster run`. They are not for users.

use std::io;
use std::os::fd::{FromRawFd, OwnedFd, RawFd};

use muster_engine::supervisor::{Caller, Supervisor};
use rustix::io::{FdFlags, fcntl_setfd};

#[derive(Default, clap::Args)]
pub struct CallerArgs {
    #[arg(long, hide = true, value_parser = clap::value_parser!(RawFd).range(3..))]
    caller: Option<RawFd>,
    #[arg(long, hide = true, requires = "caller", value_parser = clap::value_parser!(RawFd).range(3..))]
    caller_server: Option<RawFd>,
}

impl CallerArgs {
    /// Call this before anything opens a file or starts a thread.
    pub fn supervisor(&self) -> io::Result<Supervisor> {
        let Some(lifeline) = self.caller else { return Supervisor::split() };
        let fork_server = self.caller_server.filter(|&server| server != lifeline);
        let fork_server = fork_server.map(adopt).transpose()?.map(Into::into);
        Supervisor::under(Caller { lifeline: adopt(lifeline)?.into(), fork_server })
    }
}

fn adopt(number: RawFd) -> io::Result<OwnedFd> {
    std::fs::symlink_metadata(format!("/proc/self/fd/{number}"))?;
    // SAFETY: it is open, and was inherited, since muster has opened nothing yet. It is no
    // standard stream, and no number is adopted twice, so nothing else owns it.
    let descriptor = unsafe { OwnedFd::from_raw_fd(number) };
    fcntl_setfd(&descriptor, FdFlags::CLOEXEC)?;
    Ok(descriptor)
}
