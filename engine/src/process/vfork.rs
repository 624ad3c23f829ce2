//! Executing a program in a new process, without copying this one's memory first.
//!
//! `posix_spawn` works like this, but cannot set the parent-death signal. std's `pre_exec` can, but
//! then std forks, which doubles the cost of starting a worker.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::mem::MaybeUninit;
use std::{io, ptr};

use rustix::process::{Pid, WaitOptions, waitpid};

use super::Signal;
use super::guard::relayed_signals;
use super::signal::SignalSet;

/// The child's stack, in units that have a stack's alignment.
const STACK: usize = 64 * 1024 / size_of::<u128>();

/// Runs `prepare` in a new child, and then executes `program` there.
///
/// # Safety
///
/// `prepare` shares this process's memory while this thread is suspended and others run. It may
/// only make system calls: it must not allocate, take a lock or panic.
pub(super) unsafe fn execute(
    program: &CStr,
    argv: &[CString],
    environment: &[CString],
    prepare: impl Fn() -> io::Result<()>,
) -> io::Result<Pid> {
    let (argv, environment) = (pointers(argv), pointers(environment));
    let handled: Vec<_> = relayed_signals().chain([Signal::CHLD, Signal::CONT]).collect();
    let mut failure = None;
    let mut child: &mut dyn FnMut() = &mut || {
        // A handler that ran here would tell the supervisor of a signal that was not for it.
        handled.iter().copied().for_each(Signal::reset);
        let prepared = prepare();
        SignalSet::of([]).block_only();
        failure = prepared.err().or_else(|| {
            // SAFETY: each list ends in a null pointer, and its strings outlive the call.
            unsafe { libc::execve(program.as_ptr(), argv.as_ptr(), environment.as_ptr()) };
            Some(io::Error::last_os_error())
        });
    };

    let mut stack = [MaybeUninit::<u128>::uninit(); STACK];
    let (top, flags) = (stack.as_mut_ptr_range().end, libc::CLONE_VM | libc::CLONE_VFORK);
    SignalSet::of(handled.iter().copied()).block_only();
    // SAFETY: the call returns only once the child has executed or exited, so the stack and the
    // closure outlive its use of them. The closure keeps to the rule that binds `prepare`.
    let pid =
        unsafe { libc::clone(enter, top.cast(), flags | libc::SIGCHLD, (&raw mut child).cast()) };
    let started = Pid::from_raw(pid.max(0)).ok_or_else(io::Error::last_os_error);
    SignalSet::of([]).block_only();

    let pid = started?;
    failure.map_or(Ok(pid), |error| {
        // Nobody else knows of this child, so nobody else would account for it.
        let _ = rustix::io::retry_on_intr(|| waitpid(Some(pid), WaitOptions::empty()));
        Err(error)
    })
}

extern "C" fn enter(child: *mut c_void) -> c_int {
    // SAFETY: `execute` passes a pointer to this type, and is suspended meanwhile.
    unsafe { (*child.cast::<&mut dyn FnMut()>())() };
    libc::EXIT_FAILURE
}

fn pointers(strings: &[CString]) -> Vec<*const c_char> {
    strings.iter().map(|string| string.as_ptr()).chain([ptr::null()]).collect()
}
