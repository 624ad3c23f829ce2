//! The split into two subreapers, and the life of the first.
//!
//! The *guard* is the process that was invoked. It relays signals to its child, the *supervisor*,
//! which does all the work in a process group of its own. Whichever outlives the other kills
//! every descendant, so SIGKILL to either one, or to the invoked group, leaves nothing behind.
//!
//! A socket joins them. The guard writes each signal and its sender, which keeps their order, and
//! its end of file says that the guard is dead. The supervisor writes one byte, once, to say that
//! it has begun to listen.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};
use std::{fs, process, thread};

use rustix::process::{
    Pid, WaitOptions, getpid, getppid, set_child_subreaper, set_parent_process_death_signal,
    setpgid, wait,
};

use super::scratch::Scratch;
use super::signal::{Sender, SignalSet};
use super::{Exit, Signal, SignalExt, exit_of, tree};

/// Signals that the supervisor ignores, and its children must not. It uses the terminal from the
/// background, and a log that reaches the file size limit must not end the job.
pub(super) const IGNORED_BY_SUPERVISOR: [Signal; 2] = [Signal::TTOU, Signal::XFSZ];

/// How long the guard keeps killing what a dead supervisor left.
const SWEEP_LIMIT: Duration = Duration::from_secs(5);

/// The signals to relay. `nohup` works because an ignored SIGHUP is not among them.
pub(super) fn relayed_signals() -> impl Iterator<Item = Signal> {
    let is_waived =
        |signal: Signal| matches!(signal, Signal::HUP | Signal::TSTP) && signal.is_ignored();
    Signal::PASSED_ON.into_iter().chain([Signal::TSTP]).filter(move |&signal| !is_waived(signal))
}

/// Forks, and returns only in the supervisor, with its end of the socket to the guard. `prepare`
/// runs there before any signal can arrive.
pub(super) fn split<T>(
    scratch: &Scratch,
    prepare: impl FnOnce(UnixStream) -> io::Result<T>,
) -> io::Result<T> {
    // Without /proc the count is unknown, and the caller's word has to do.
    if fs::read_dir("/proc/self/task").is_ok_and(|threads| threads.count() > 1) {
        return Err(io::Error::other("the process has several threads, so it cannot fork safely"));
    }
    let (guard_end, supervisor_end) = UnixStream::pair()?;
    guard_end.set_nonblocking(true)?;
    supervisor_end.set_nonblocking(true)?;
    // Were SIGCHLD inherited as ignored, the kernel would discard every exit status.
    Signal::CHLD.reset();
    let awaited = SignalSet::of(relayed_signals().chain([Signal::CHLD]));
    awaited.block_only();
    // `muster run ... > >(tee log)` starts life with a child that is no part of the job.
    let inherited = tree::descendants(&[]);
    let guard = getpid();
    set_child_subreaper(Some(guard))?;

    // SAFETY: with a single thread, the child may carry on as the parent would have.
    let forked = unsafe { libc::fork() };
    if forked < 0 {
        return Err(io::Error::last_os_error());
    }
    if let Some(supervisor) = Pid::from_raw(forked) {
        drop(supervisor_end);
        Guard { supervisor, socket: guard_end, is_supervisor_listening: false, awaited, inherited }
            .run(scratch);
    }
    drop(guard_end);
    become_supervisor(guard)?;
    let prepared = prepare(supervisor_end)?;
    SignalSet::of([]).block_only();
    Ok(prepared)
}

/// Makes this process the supervisor, with its parent for a guard that only holds the socket.
pub(super) fn adopt<T>(
    guard: UnixStream,
    prepare: impl FnOnce(UnixStream) -> io::Result<T>,
) -> io::Result<T> {
    guard.set_nonblocking(true)?;
    Signal::CHLD.reset();
    become_supervisor(getppid().ok_or(io::ErrorKind::NotFound)?)?;
    let prepared = prepare(guard)?;
    SignalSet::of([]).block_only();
    Ok(prepared)
}

fn become_supervisor(guard: Pid) -> io::Result<()> {
    // Until it listens, the supervisor has started nothing, and can simply die with the guard.
    set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?;
    if getppid() != Some(guard) {
        process::exit(Signal::KILL.status().into());
    }
    setpgid(None, None)?;
    set_child_subreaper(Some(getpid()))?;
    IGNORED_BY_SUPERVISOR.into_iter().for_each(Signal::ignore);
    Ok(())
}

struct Guard {
    supervisor: Pid,
    socket: UnixStream,
    is_supervisor_listening: bool,
    awaited: SignalSet,
    inherited: Vec<Pid>,
}

impl Guard {
    fn run(mut self, scratch: &Scratch) -> ! {
        let exit = loop {
            match self.awaited.wait() {
                Some((Signal::CHLD, _)) => {
                    if let Some(exit) = self.reap() {
                        break exit;
                    }
                }
                Some((Signal::TSTP, sender)) => self.suspend(sender),
                Some((signal, sender)) => self.relay(signal, sender),
                None => {}
            }
        };
        self.sweep();
        scratch.remove();
        if matches!(exit, Exit::Signal(signal) if !Signal::PASSED_ON.contains(&signal)) {
            tracing::error!("the supervisor {exit}, and the job with it");
        }
        process::exit(exit.status().into())
    }

    /// Reaps every dead child, as PID 1 must. Returns the supervisor's exit if it was among them.
    fn reap(&mut self) -> Option<Exit> {
        let mut exit = None;
        while let Ok(Some((child, status))) = wait(WaitOptions::NOHANG) {
            self.inherited.retain(|&other| other != child);
            if child == self.supervisor {
                exit = exit_of(status);
            }
        }
        exit
    }

    fn relay(&mut self, signal: Signal, sender: Sender) {
        self.is_supervisor_listening =
            self.is_supervisor_listening || self.socket.read(&mut [0]).is_ok();
        // Until the supervisor listens it is signalled directly too, so that the signal ends it.
        self.tell(signal, sender);
        if !self.is_supervisor_listening {
            signal.send(self.supervisor);
        }
    }

    fn tell(&mut self, signal: Signal, sender: Sender) {
        // This fails only if the supervisor is dead, and then SIGCHLD follows.
        let _ = self.socket.write([signal.number(), sender.0].map(i32::to_ne_bytes).as_flattened());
    }

    /// Stops as the shell expects. The supervisor stays awake, to notice if the guard is killed.
    fn suspend(&mut self, sender: Sender) {
        self.tell(Signal::TSTP, sender);
        Signal::TSTP.send(getpid());
        // Unblocking SIGTSTP delivers it, so this call returns after `fg` or `bg`.
        let others = relayed_signals().filter(|&signal| signal != Signal::TSTP);
        SignalSet::of(others.chain([Signal::CHLD])).block_only();
        self.awaited.block_only();
        self.tell(Signal::CONT, sender);
    }

    /// Kills whatever the supervisor left, which is nothing unless it was killed itself.
    fn sweep(&mut self) {
        let began = Instant::now();
        loop {
            let left = tree::descendants(&self.inherited);
            if left.is_empty() || began.elapsed() > SWEEP_LIMIT {
                return;
            }
            left.into_iter().for_each(|process| Signal::KILL.send(process));
            thread::sleep(Duration::from_millis(2));
            self.reap();
        }
    }
}
