//! No process outlives the job.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;

use rustix::process::{Signal, geteuid, kill_process_group};

use super::new_rig;
use crate::rig::{FAMILY, MUSTER, send, status_field};

#[test]
fn daemons_go_when_the_job_succeeds_fails_or_is_stopped() {
    for (ending, status) in [("exit 0", 0), ("exit $MUSTER_RANK", 1), ("kill $PPID; idle", 143)] {
        let script = format!("{FAMILY} await ready.0 ready.1; {ending}");
        assert_eq!(new_rig().run("-n 2", &script), status, "{ending}");
    }
}

#[test]
fn sigkill_to_muster_or_to_its_group_takes_everything_along() {
    for is_to_group in [false, true] {
        let rig = new_rig();
        let job = rig.start("-n 4", &format!("{FAMILY} trap '' TERM; idle"));
        rig.wait_until_ready(4);
        assert!(rig.worker_processes().len() >= 12);
        match is_to_group {
            true => kill_process_group(job.guard(), Signal::KILL).unwrap(),
            false => job.signal(Signal::KILL),
        }
        assert_eq!(job.finish(), -9);
    }
}

#[test]
fn sigkill_to_the_supervisor_takes_everything_along() {
    let rig = new_rig();
    let job = rig.start("-n 4", &format!("{FAMILY} idle"));
    rig.wait_until_ready(4);
    send(job.supervisor(), Signal::KILL);
    assert_eq!(job.finish(), 137);
    rig.assert_said("the supervisor was killed by SIGKILL");
}

#[test]
fn sigkill_to_both_still_takes_the_workers_along() {
    let rig = new_rig();
    let mut job = rig.start("-n 2", "ready; exec sleep 1000");
    rig.wait_until_ready(2);
    let both = [job.supervisor(), job.guard()];
    for signal in [Signal::STOP, Signal::KILL] {
        both.into_iter().for_each(|pid| send(pid, signal));
    }
    rig.wait_until("all to go", || !job.is_running() && rig.processes().is_empty());
}

#[test]
fn a_worker_that_keeps_forking_does_not_escape() {
    let rig = new_rig();
    let spawner = "trap '' TERM; ready; while :; do setsid sleep 1000 & sleep 0.01; done";
    let job = rig.start("-n 2 --shutdown-timeout 0.2", spawner);
    rig.wait_until_ready(2);
    job.signal(Signal::TERM);
    assert_eq!(job.finish(), 137);
}

#[test]
fn a_child_that_muster_inherited_is_no_part_of_the_job() {
    let rig = new_rig();
    let mut shell = rig.program("sh");
    shell.args(["-c", r#"sleep 1000 & exec "$@""#, "sh", MUSTER]).args(rig.arguments("-n 2", ":"));
    assert!(shell.status().unwrap().success());
    rig.wait_until("the one bystander", || rig.processes().len() == 1);
}

#[test]
fn orphans_are_reaped_while_the_job_runs() {
    let rig = new_rig();
    let job = rig.start("-n 1", "sh -c 'sleep 0.1 & echo $! > orphan'; ready; await done");
    rig.wait_until_ready(1);
    let orphan = format!("/proc/{}", rig.read("orphan").trim());
    rig.wait_until("the zombie to go", || !fs::exists(&orphan).unwrap());
    rig.touch("done");
    assert_eq!(job.finish(), 0);
}

#[test]
fn muster_sleeps_while_the_workers_are_quiet() {
    let rig = new_rig();
    let job = rig.start("-n 2 --hang-timeout 1h --timeout 2h", "printf prompt; ready; idle");
    rig.wait_until_ready(2);
    let both = [job.guard(), job.supervisor()];
    let wakings = || {
        let counters = ["voluntary_ctxt_switches", "nonvoluntary_ctxt_switches"];
        both.map(|pid| counters.map(|counter| status_field(pid, counter)))
    };
    rig.wait_until("a second without waking", || {
        let before = wakings();
        std::thread::sleep(std::time::Duration::from_secs(1));
        before == wakings()
    });
    job.signal(Signal::TERM);
    assert_eq!(job.finish(), 143);
}

#[test]
fn neither_root_nor_pidfd_is_needed() {
    const NOBODY: u32 = 65534;
    let rig = new_rig();
    // By descriptor, since another user may not be able to enter the build directory.
    let binary = File::open(MUSTER).unwrap();
    let mut command = rig.program(&format!("/proc/self/fd/{}", binary.as_raw_fd()));
    command.args(rig.arguments("-n 2", &format!("{FAMILY} idle"))).env("PATH", "/usr/bin:/bin");
    if geteuid().is_root() {
        for directory in [".", "tmp"] {
            fs::set_permissions(rig.path(directory), Permissions::from_mode(0o777)).unwrap();
        }
        command.uid(NOBODY).gid(NOBODY);
    }
    // SAFETY: `forbid_pidfd` only makes system calls.
    unsafe { command.pre_exec(forbid_pidfd) };
    let job = rig.spawn(&mut command);
    rig.wait_until_ready(2);
    job.signal(Signal::KILL);
    assert_eq!(job.finish(), -9);
}

/// Fails the pidfd system calls, as the seccomp profile of an old container runtime does.
fn forbid_pidfd() -> io::Result<()> {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET};
    let step = |code: u32, jt, k| libc::sock_filter { code: code as u16, jt, jf: 0, k };
    let mut filter = [
        step(BPF_LD | BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JEQ, 2, libc::SYS_pidfd_open as u32),
        step(BPF_JMP | BPF_JEQ, 1, libc::SYS_pidfd_send_signal as u32),
        step(BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
        step(BPF_RET, 0, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32),
    ];
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    rustix::thread::set_no_new_privs(true)?;
    // SAFETY: `program` and the filter that it points to outlive the call.
    match unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
