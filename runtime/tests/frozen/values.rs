//! The values of constants, and the JSON of the types that can be stored.

use std::fmt::Debug;
use std::time::Duration;

use muster_runtime::devices::{Device, DeviceKind, Devices, DriverFault, GpuFault};
use muster_runtime::link::{Blame, Cause, Order, PARCEL_BYTES, Paragraph, Report, Verdict};
use muster_runtime::policy::{Ending, Policy};
use muster_runtime::process::Signal;
use muster_runtime::{NEWS, exchange, fork};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::link::{culprit, meeting, seat};

pub const TESTS: crate::Tests = &[
    ("constants_keep_their_values", constants_keep_their_values),
    ("causes_keep_their_statuses", causes_keep_their_statuses),
    ("messages_keep_their_json", messages_keep_their_json),
    ("records_keep_their_json", records_keep_their_json),
];

#[track_caller]
fn assert_json<T: Serialize + DeserializeOwned + PartialEq + Debug>(value: T, json: Value) {
    assert_eq!(serde_json::to_value(&value).unwrap(), json);
    assert_eq!(serde_json::from_value::<T>(json).unwrap(), value);
}

fn constants_keep_their_values() {
    let names = [NEWS, exchange::SOCKET_VARIABLE, fork::SEED_VARIABLE];
    assert_eq!(names, ["news", "MUSTER_SOCKET", "MUSTER_SEED"]);
    assert_eq!([exchange::MOST_BYTES, PARCEL_BYTES], [16_777_216, 16_842_752]);
    assert_eq!(Signal::PASSED_ON.map(Signal::status), [143, 130, 129, 131, 138, 140]);
    let policy = Policy {
        max_restarts: 0,
        no_restart_on: Vec::new(),
        grace: Duration::from_secs(30),
        timeout: None,
        hang_timeout: None,
        stop_signals: vec![Signal::TERM, Signal::INT, Signal::HUP, Signal::QUIT],
    };
    assert_eq!(Policy::default(), policy);
}

fn causes_keep_their_statuses() {
    for (cause, ending, status) in [
        (Cause::Failed(culprit().into()), Ending::Failed, 3),
        (Cause::Stopped(Signal::INT), Ending::Stopped(Signal::INT), 130),
        (Cause::TimedOut, Ending::TimedOut, 124),
        (Cause::Hung, Ending::Hung, 124),
        (Cause::Lost("gone".into()), Ending::Aborted, 125),
        (Cause::Absent("late".into()), Ending::Aborted, 125),
        (Cause::Aborted(Paragraph::new("no")), Ending::Aborted, 125),
    ] {
        assert_eq!((cause.ending(), cause.status()), (ending, status));
    }
}

fn messages_keep_their_json() {
    assert_json(
        [Report::Ready, Report::Quiet(true), Report::Failing, Report::Done { status: 3 }],
        json!(["ready", {"quiet": true}, "failing", {"done": {"status": 3}}]),
    );
    assert_json(
        Report::Trouble { cause: Cause::Stopped(Signal::TERM), age: Duration::from_secs(2) },
        json!({"trouble": {"cause": {"stopped": 15}, "age": {"secs": 2, "nanos": 0}}}),
    );
    assert_json(
        [Cause::TimedOut, Cause::Absent("late".into()), Cause::Aborted(Paragraph::new("a\nb"))],
        json!(["timed-out", {"absent": "late"}, {"aborted": ["a", "b"]}]),
    );
    let verdict = Verdict {
        blame: Some(Blame { member: None, cause: Cause::Hung }),
        status: 124,
        restarts: false,
        obstacle: Some(Blame { member: Some("node 1".into()), cause: Cause::Lost("gone".into()) }),
    };
    assert_json(
        [Order::Go, Order::Halt(None), Order::Verdict(verdict)],
        json!(["go", {"halt": null}, {"verdict": {
            "blame": {"member": null, "cause": "hung"}, "status": 124, "restarts": false,
            "obstacle": {"member": "node 1", "cause": {"lost": "gone"}},
        }}]),
    );
}

fn records_keep_their_json() {
    assert_json(
        Cause::Failed(culprit().into()),
        json!({"failed": {
            "host": "host-1", "rank": 1, "local_rank": 0, "device": "GPU 0", "exit": {"code": 3},
            "has_started": true, "is_out_of_memory": false, "message": "KeyError", "lines": ["a", "b"],
        }}),
    );
    assert_json(
        meeting(1, 0).card,
        json!({
            "index": 1, "node_rank": 1, "local_index": 0, "local_count": 1, "hostname": "host-1",
            "address": null, "coordinator": "127.0.0.1", "workers": 1, "devices": 0, "ports": [],
            "spare_ports": [],
        }),
    );
    assert_json(
        seat(1).place,
        json!({"index": 1, "node_rank": 1, "ranks": {"start": 1, "end": 2}}),
    );
    assert_json(
        seat(1).table,
        json!({
            "node_count": 2, "world_size": 2, "workers_of_hub": 1, "peers": [], "spare_ports": [],
            "imbalance": null,
        }),
    );
    let device = Device { near_cpus: [0, 1, 4].into_iter().collect(), ..Device::default() };
    assert_json(
        Devices { kind: DeviceKind::Cuda, count: 1, driver_version: None, details: vec![device] },
        json!({"kind": "cuda", "count": 1, "details": [{"near_cpus": "0-1,4"}]}),
    );
    assert_json(GpuFault::from(DriverFault::ModuleNotLoaded), json!({"Driver": "ModuleNotLoaded"}));
}
