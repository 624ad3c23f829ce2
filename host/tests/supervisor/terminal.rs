//! muster as a job of a shell with job control, on a real pseudo-terminal.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{FromRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::{ptr, thread};

use rustix::io::{FdFlags, fcntl_setfd};

use super::new_rig;
use crate::rig::{Job, MUSTER, Rig, status_field};

const CTRL_C: &str = "\x03";
const CTRL_Z: &str = "\x1a";

/// Runs muster, waits for a line if it was suspended, and resumes it.
const WITH_FG: &str = r#""$@"; echo "status $?"; read line; fg > /dev/null; echo "then $?""#;

struct Session<'a> {
    rig: &'a Rig,
    shell: Job<'a>,
    keyboard: File,
}

impl<'a> Session<'a> {
    /// Starts `sh -m -c COMMANDS` with muster's command line as its arguments. What the terminal
    /// shows goes to the file `screen`.
    fn start(rig: &'a Rig, commands: &str, flags: &str, script: &str) -> Self {
        let (controller, terminal) = open_terminal();
        let mut shell = rig.program("sh");
        shell.args(["-m", "-c", commands, "sh", MUSTER]).args(rig.arguments(flags, script));
        let copy = || terminal.try_clone().unwrap();
        shell.stdin(copy()).stdout(copy()).stderr(copy());
        let adopt = || {
            rustix::process::setsid()?;
            Ok(rustix::process::ioctl_tiocsctty(rustix::stdio::stdin())?)
        };
        // SAFETY: `adopt` only makes system calls.
        unsafe { shell.pre_exec(adopt) };
        let keyboard = File::from(controller);
        let mut display = keyboard.try_clone().unwrap();
        let mut screen = File::create(rig.path("screen")).unwrap();
        thread::spawn(move || io::copy(&mut display, &mut screen));
        Self { rig, shell: rig.spawn(&mut shell), keyboard }
    }

    #[track_caller]
    fn expect(&mut self, text: &str) -> &mut Self {
        self.rig.wait_for_text("screen", text);
        self
    }

    fn press(&mut self, keys: &str) -> &mut Self {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
        self
    }
}

fn open_terminal() -> (OwnedFd, OwnedFd) {
    let (mut controller, mut terminal) = (-1, -1);
    // SAFETY: the two descriptors are written before they are used, and nothing else owns them.
    let ends = unsafe {
        let (name, settings, size) = (ptr::null_mut(), ptr::null(), ptr::null());
        assert_eq!(libc::openpty(&mut controller, &mut terminal, name, settings, size), 0);
        [controller, terminal].map(|fd| OwnedFd::from_raw_fd(fd))
    };
    ends.iter().for_each(|end| fcntl_setfd(end, FdFlags::CLOEXEC).unwrap());
    ends.into()
}

#[test]
fn a_lone_worker_has_the_terminal_and_gives_it_back() {
    let rig = new_rig();
    let script = "[ -t 0 ] && [ -t 1 ] && [ -t 2 ] || exit 1
        trap 'echo break' INT; printf '(Pdb) '; until read line < /dev/tty; do :; done; echo got $line";
    // Without job control, nobody but muster would take the terminal back.
    let commands = r#"set +m; "$@"; echo "status $?"; read line; echo "shell got $line""#;
    let mut session = Session::start(&rig, commands, "-n 1", script);
    session.expect("\n(Pdb) ").press(CTRL_C).expect("break").press("next\n").expect("got next");
    session.expect("status 0").press("more\n").expect("shell got more");
    assert_eq!(session.shell.finish(), 0);
}

#[test]
fn ctrl_c_ends_the_job_without_a_restart() {
    for workers in [1, 2] {
        let rig = new_rig();
        let flags = format!("-n {workers} --max-restarts 5");
        let mut session =
            Session::start(&rig, r#""$@"; echo "status $?""#, &flags, "ready; exec sleep 1000");
        rig.wait_until_ready(workers);
        session.press(CTRL_C).expect("stopped by SIGINT").expect("status 130");
        assert_eq!(session.shell.finish(), 0);
    }
}

#[test]
fn ctrl_z_stops_everything_and_fg_resumes_it() {
    for workers in [1, 2] {
        let rig = new_rig();
        let script = "ready; [ $MUSTER_RANK = 1 ] && read go < gate && exit
            read line; echo got $line; [ $WORLD_SIZE = 1 ] || echo > gate";
        assert!(rig.program("mkfifo").arg("gate").status().unwrap().success());
        let mut session = Session::start(&rig, WITH_FG, &format!("-n {workers}"), script);
        rig.wait_until_ready(workers);
        session.press(CTRL_Z).expect("status 148");
        rig.wait_until("the workers to stop", || {
            rig.worker_processes().into_iter().all(|pid| status_field(pid, "State") == "T")
        });
        session.press("fg\n").press("hello\n").expect("got hello").expect("then 0");
        assert_eq!(session.shell.finish(), 0);
    }
}

#[test]
fn in_the_background_muster_leaves_the_terminal_to_the_shell() {
    let rig = new_rig();
    let commands = r#""$@" & read line; echo "shell got $line"; : > done; wait $!"#;
    let mut session = Session::start(&rig, commands, "-n 1", "echo up; await done");
    session.expect("up\r\n").press("mine\n").expect("shell got mine");
    assert_eq!(session.shell.finish(), 0);
}
