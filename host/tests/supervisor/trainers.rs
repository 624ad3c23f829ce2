//! A signal reaches each trainer once, wherever it is among a worker's processes, and the trainer
//! has its helpers and its time.

use std::fs;

use rustix::process::{Pid, Signal, kill_process_group};

use super::new_rig;
use crate::rig::{Job, Rig, send};

/// Notes each signal in the file `heard`. After the first it waits for the file `go`, and saves if
/// its helper, which has a handler as a data loader does, is still alive.
const TRAINER: &str = r#"
import os, pathlib, signal, time
helper = os.fork()
if not helper:
    signal.signal(signal.SIGTERM, lambda *_: os._exit(1))
    time.sleep(1000)
def note(number, _):
    with open("heard", "a") as heard:
        print(signal.Signals(number).name, file=heard)
for name in "SIGTERM", "SIGINT", "SIGUSR1":
    signal.signal(signal.Signals[name], note)
pathlib.Path("trainer").write_text(str(os.getpid()))
pathlib.Path("ready.0").touch()
while not os.path.exists("go"):
    time.sleep(0.01)
print("saving", flush=True)
pathlib.Path("saved" if os.waitpid(helper, os.WNOHANG)[0] == 0 else "saved alone").touch()
if os.path.exists("saved"):
    os.kill(helper, signal.SIGKILL)
"#;

const WRAPPERS: [&str; 8] = [
    "exec python3 t.py",
    "python3 t.py; : > next",
    "python3 t.py | cat; : > next",
    "exec bash -c 'trap : EXIT; python3 t.py; : > next'",
    "trap 'kill -TERM $!' TERM; trap 'kill -USR1 $!' USR1; python3 t.py & while kill -0 $!; do wait; done",
    "timeout 1000 python3 t.py; : > next",
    "setsid --wait python3 t.py; : > next",
    "exec python3 -c 'import subprocess; subprocess.run([\"python3\", \"t.py\"], capture_output=True)'",
];

fn start<'a>(rig: &'a Rig, flags: &str, wrapper: &str) -> Job<'a> {
    fs::write(rig.path("t.py"), TRAINER).unwrap();
    let job = rig.start(&format!("-n 1 --report r {flags}"), wrapper);
    rig.wait_until_ready(1);
    job
}

/// Lets the trainer save once muster has waited for it, by when any repeat would have come.
fn save_slowly(rig: &Rig, job: Job) -> i32 {
    rig.wait_for_text("stderr", "waiting up to");
    rig.touch("go");
    job.finish()
}

fn trainer(rig: &Rig) -> Pid {
    Pid::from_raw(rig.read("trainer").parse().unwrap()).unwrap()
}

/// Runs `check` for every wrapper, side by side.
fn under_each_wrapper(check: impl Fn(&Rig, &str) + Sync) {
    std::thread::scope(|scope| {
        for wrapper in WRAPPERS {
            scope.spawn(|| check(&new_rig(), wrapper));
        }
    });
}

#[test]
fn a_stop_reaches_the_trainer_once_and_spares_its_helpers() {
    under_each_wrapper(|rig, wrapper| {
        let job = start(rig, "", wrapper);
        job.signal(Signal::TERM);
        save_slowly(rig, job);
        assert_eq!(rig.read("heard"), "SIGTERM\n", "{wrapper}");
        assert!(rig.has("saved") && !rig.has("next"), "{wrapper}");
    });
}

#[test]
fn a_user_signal_reaches_the_trainer_once_and_harms_no_wrapper() {
    under_each_wrapper(|rig, wrapper| {
        let job = start(rig, "", wrapper);
        job.signal(Signal::USR1);
        rig.wait_for_text("heard", "SIGUSR1");
        rig.touch("go");
        assert_eq!(job.finish(), 0, "{wrapper}");
        assert_eq!(rig.read("heard"), "SIGUSR1\n", "{wrapper}");
        assert!(rig.has("saved"), "{wrapper}");
    });
}

#[test]
fn a_wrappers_trap_runs_after_the_trainer_has_saved() {
    let rig = new_rig();
    let job = start(&rig, "", "trap 'cp saved copy; exit 9' TERM; python3 t.py & wait");
    job.signal(Signal::TERM);
    assert_eq!(save_slowly(&rig, job), 9);
    assert!(rig.has("copy"));
}

#[test]
fn a_signal_to_every_process_is_not_repeated_whoever_gets_it_first() {
    for (signal, name) in [(Signal::INT, "SIGINT\n"), (Signal::TERM, "SIGTERM\n")] {
        for is_trainer_first in [true, false] {
            let rig = new_rig();
            let job = start(&rig, "", "exec python3 t.py");
            let others = rig.processes().into_iter().filter(|&pid| pid != trainer(&rig));
            let others: Vec<_> = others.collect();
            if is_trainer_first {
                send(trainer(&rig), signal);
                rig.wait_for_text("heard", name);
            }
            others.into_iter().rev().for_each(|pid| send(pid, signal));
            if !is_trainer_first {
                send(trainer(&rig), signal);
            }
            assert_eq!(save_slowly(&rig, job), 0);
            assert_eq!(rig.read("heard"), name);
        }
    }
}

#[test]
fn a_trainer_whose_wrapper_died_first_has_the_whole_grace_period() {
    let rig = new_rig();
    let job = start(&rig, "", "echo $$ > wrapper; python3 t.py; : > next");
    let wrapper = Pid::from_raw(rig.read("wrapper").trim().parse().unwrap()).unwrap();
    send(wrapper, Signal::TERM);
    rig.wait_until("the wrapper to die", || !rig.processes().contains(&wrapper));
    rig.processes().into_iter().rev().for_each(|pid| send(pid, Signal::TERM));
    assert_eq!(save_slowly(&rig, job), 143);
    assert!(rig.has("saved alone"));
    assert_eq!(rig.read("heard"), "SIGTERM\n");
    assert_eq!(rig.json("r")["ending"], "stopped");
}

#[test]
fn an_interrupt_to_muster_and_then_to_its_group_is_one_request() {
    let rig = new_rig();
    let job = start(&rig, "", "exec python3 t.py");
    job.signal(Signal::INT);
    rig.wait_for_text("stderr", "received SIGINT");
    // From another process, as from a wrapper that relays Ctrl-C.
    let relay = format!("kill -INT {}", job.guard());
    assert!(std::process::Command::new("sh").args(["-c", &relay]).status().unwrap().success());
    assert_eq!(save_slowly(&rig, job), 0);

    let rig = new_rig();
    let job = start(&rig, "", "exec python3 t.py");
    job.signal(Signal::INT);
    kill_process_group(job.guard(), Signal::INT).unwrap();
    assert_eq!(save_slowly(&rig, job), 0);
}
