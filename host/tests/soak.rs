//! Hundreds of launches, each disturbed in a random way at a random moment:
//!
//!     cargo test --test soak
//!
//! `SOAK_SEED` picks another sequence.

#[allow(dead_code, reason = "the soak needs a part of it")]
#[path = "supervisor/rig.rs"]
mod rig;

use std::thread;
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};
use rustix::process::{Pid, Signal};

use rig::{Rig, StartMethod, send};

const LAUNCHES: u32 = 500;

const SCRIPT: &str = r#"
    [ $MUSTER_ATTEMPT = 1 ] && exit
    trap 'exit 0' TERM; trap 'exit 3' INT; trap : USR1
    setsid sleep 1000 &
    (trap '' INT; while :; do seq 200; sleep 0.01; done) &
    echo $$ > pid.$MUSTER_RANK; ready
    until [ -e done ]; do sleep 0.01; done
"#;

#[derive(Clone, Copy, Debug)]
enum Disturbance {
    /// These leave the job running, so it is then told to finish.
    Harmless(&'static [Signal]),
    Stop(Signal, i32),
    KillWorker {
        restarts: u32,
    },
    KillGuard,
    KillSupervisor,
    /// A signal during start-up, when what the workers would make of it is not yet settled.
    Early(Signal),
}

fn disturbance() -> impl Strategy<Value = Disturbance> {
    prop::sample::select(vec![
        Disturbance::Harmless(&[]),
        Disturbance::Harmless(&[Signal::USR1, Signal::USR1]),
        Disturbance::Harmless(&[Signal::TSTP, Signal::CONT]),
        Disturbance::Stop(Signal::TERM, 0),
        Disturbance::Stop(Signal::INT, 3),
        Disturbance::Stop(Signal::HUP, 129),
        Disturbance::KillWorker { restarts: 0 },
        Disturbance::KillWorker { restarts: 1 },
        Disturbance::KillGuard,
        Disturbance::KillSupervisor,
        Disturbance::Early(Signal::TERM),
        Disturbance::Early(Signal::KILL),
    ])
}

fn launch(rig: Rig, workers: u32, victim: u32, delay: Duration, disturbance: Disturbance) {
    let restarts =
        if let Disturbance::KillWorker { restarts } = disturbance { restarts } else { 0 };
    let flags = format!("-n {workers} --max-restarts {restarts} --shutdown-timeout 1 --report r");
    let job = rig.start(&flags, &format!("{SCRIPT} exit 0"));
    if !matches!(disturbance, Disturbance::Early(_)) {
        rig.wait_until_ready(workers);
    }
    thread::sleep(delay);
    let expected: &[i32] = match disturbance {
        Disturbance::Harmless(signals) => {
            for &signal in signals {
                job.signal(signal);
                if signal == Signal::TSTP {
                    let state = || rig::status_field(job.guard(), "State");
                    rig.wait_until("muster to stop", || state() == "T");
                }
            }
            rig.touch("done");
            &[0]
        }
        Disturbance::Stop(signal, status) => {
            job.signal(signal);
            &[status]
        }
        Disturbance::KillWorker { restarts } => {
            let pid = rig.read(&format!("pid.{}", victim % workers)).trim().parse().unwrap();
            send(Pid::from_raw(pid).unwrap(), Signal::KILL);
            if restarts == 0 { &[137] } else { &[0] }
        }
        Disturbance::KillGuard => {
            job.signal(Signal::KILL);
            &[-9]
        }
        Disturbance::KillSupervisor => {
            send(job.supervisor(), Signal::KILL);
            &[137]
        }
        Disturbance::Early(signal) => {
            job.signal(signal);
            if signal == Signal::KILL { &[-9] } else { &[0, 143, -15] }
        }
    };
    let status = job.finish();
    assert!(expected.contains(&status), "status {status}\n{}", rig.read("stderr"));
    if !matches!(disturbance, Disturbance::Early(_) | Disturbance::KillSupervisor) {
        assert_eq!(rig.json("r")["status"], if status < 0 { 128 - status } else { status });
    }
}

#[test]
fn spawned_workers() {
    soak(StartMethod::Spawn);
}

#[test]
fn forked_workers() {
    soak(StartMethod::Fork);
}

fn soak(method: StartMethod) {
    let seed = std::env::var("SOAK_SEED").map_or(1, |seed| seed.parse().unwrap());
    let mut runner = TestRunner::new(ProptestConfig {
        cases: LAUNCHES,
        rng_seed: RngSeed::Fixed(seed),
        max_shrink_iters: 0,
        failure_persistence: None,
        ..ProptestConfig::default()
    });
    let delay = (0..80_000u64).prop_map(Duration::from_micros);
    let result =
        runner.run(&(1..7u32, 0..6u32, delay, disturbance()), |(n, victim, delay, what)| {
            launch(Rig::new(method), n, victim, delay, what);
            Ok(())
        });
    result.unwrap();
}
