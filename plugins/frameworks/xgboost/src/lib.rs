//! XGBoost: its tracker as a service, and a hook that makes `collective.init()` call that tracker.

use import_hook::Hook;
use muster_sdk::{
    Effects, EnvChange, File, Framework, Launch, Layout, Moment, Preferences, Refusal, Request,
    Surroundings, Topology, Worker,
};

struct XgBoost;

muster_sdk::framework!(XgBoost);

/// The tracker cannot listen on a port whose last connections linger, so the rounds take turns.
const PORTS: u32 = 16;
const TRACKER: &str = include_str!("tracker.py");
const HOOK: Hook = Hook {
    module: "xgboost.collective",
    adapter: include_str!("adapter.py"),
    variable: "DMLC_TRACKER_URI",
    alternative: "pass the DMLC_* variables to xgboost.collective.init() yourself",
};

impl Framework for XgBoost {
    fn prefer(
        node: &dyn Surroundings,
        _: &Request,
        topology: &Topology,
    ) -> Result<Preferences, Refusal> {
        topology.require_rank("xgboost")?;
        // `device="cuda"` is then each worker's own GPU.
        Ok(Preferences {
            isolate_devices: true,
            spare_ports: PORTS,
            ..Preferences::worker_per_device(node.devices()?.count)
        })
    }

    fn plan(_: &dyn Surroundings, request: &Request, layout: &Layout) -> Result<Launch, Refusal> {
        let port = layout.spare_ports.get((layout.round() % PORTS) as usize);
        let port = port.copied().unwrap_or(layout.coordinator_port);
        let env = vec![
            EnvChange::set("DMLC_TRACKER_URI", &layout.coordinator_host, "the tracker's host"),
            EnvChange::set("DMLC_TRACKER_PORT", port, "where the tracker listens"),
            EnvChange::set("DMLC_NUM_WORKER", layout.world_size, "the workers of the whole job"),
        ];
        let mut effects = Effects { env, ..Effects::default() };
        HOOK.install(request, layout, &mut effects);
        if layout.node_rank == 0 {
            let script = format!("{}/tracker/main.py", layout.scratch_directory);
            effects.add_service("tracker", [&request.python, "-u", &script], &[]);
            effects.files.push(File::new(Moment::Start, script, TRACKER));
        }
        let width = (layout.world_size - 1).to_string().len();
        Ok(Launch::new(layout, effects, |slot| {
            let reason = "this worker's rank, padded because the tracker sorts the ids as text";
            Worker::new([EnvChange::set("DMLC_TASK_ID", format!("{:0width$}", slot.rank), reason)])
        }))
    }
}
