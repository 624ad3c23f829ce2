//! Making a process yield to the workers, for CPU time and for memory, and undoing that.

use std::sync::LazyLock;
use std::{fs, thread};

use rustix::process::{Pid, getpriority_process, setpriority_process};

use super::stat::parse_pid;

const LOWEST_NICENESS: i32 = 19;
/// With this `oom_score_adj`, the out-of-memory killer takes a process before any other.
const FIRST_VICTIM: &str = "1000";

/// Whether this user may raise a priority again. Niceness belongs to a thread, so a short-lived
/// thread tries it.
static CAN_RESTORE_NICENESS: LazyLock<bool> = LazyLock::new(|| {
    let attempt = || {
        let own = getpriority_process(None)?;
        setpriority_process(None, LOWEST_NICENESS).and_then(|()| setpriority_process(None, own))
    };
    thread::Builder::new().spawn(attempt).is_ok_and(|thread| matches!(thread.join(), Ok(Ok(()))))
});

/// Lowers a child's priority as far as it can be restored. A failure only leaves it as it was.
pub(crate) fn lower(child: Pid) {
    let _ = fs::write(format!("/proc/{child}/oom_score_adj"), FIRST_VICTIM);
    if *CAN_RESTORE_NICENESS {
        let _ = setpriority_process(Some(child), LOWEST_NICENESS);
    } else {
        change_policy(child, libc::SCHED_OTHER, libc::SCHED_BATCH);
    }
}

/// Gives each of the child's threads this process's own priority.
pub(crate) fn restore(child: Pid) {
    let _ = fs::read("/proc/self/oom_score_adj")
        .and_then(|own| fs::write(format!("/proc/{child}/oom_score_adj"), own));
    let threads = fs::read_dir(format!("/proc/{child}/task")).into_iter().flatten().flatten();
    for thread in threads.filter_map(|entry| parse_pid(entry.file_name().to_str()?)) {
        if *CAN_RESTORE_NICENESS {
            let _ =
                getpriority_process(None).and_then(|own| setpriority_process(Some(thread), own));
        } else if policy_of(0) == libc::SCHED_OTHER {
            change_policy(thread, libc::SCHED_BATCH, libc::SCHED_OTHER);
        }
    }
}

fn policy_of(thread: libc::pid_t) -> i32 {
    // SAFETY: the call takes an integer and changes nothing.
    unsafe { libc::sched_getscheduler(thread) }
}

fn change_policy(thread: Pid, from: i32, to: i32) {
    if policy_of(thread.as_raw_pid()) == from {
        // SAFETY: the parameter is plain integers, for which zero is valid, and it outlives the call.
        unsafe { libc::sched_setscheduler(thread.as_raw_pid(), to, &std::mem::zeroed()) };
    }
}
