//! One node's metrics, in Prometheus's text format.

use muster_core::types::{GpuHealth, GpuStatus, JobPhase};
use muster_engine::status::LocalStatus;

/// The most awaited ranks that get a series each.
const MAX_RANK_SERIES: usize = 64;

/// A name, its help, and its value for a GPU whose driver gives one.
type GpuMetric = (&'static str, &'static str, fn(&GpuStatus) -> Option<f64>);

const GPU_METRICS: [GpuMetric; 6] = [
    ("gpu_healthy", "0 if no attempt should start on the GPU.", |it| {
        (it.health != GpuHealth::Unknown).then(|| (it.health != GpuHealth::Bad).into())
    }),
    ("gpu_utilization_ratio", "How busy the GPU is.", |it| {
        Some(f64::from(it.utilization?) / 100.0)
    }),
    ("gpu_memory_used_bytes", "The GPU's memory that is in use.", |it| Some(it.used_bytes? as f64)),
    ("gpu_memory_bytes", "All the GPU's memory.", |it| Some(it.total_bytes? as f64)),
    ("gpu_temperature_celsius", "The GPU's temperature.", |it| it.temperature.map(f64::from)),
    ("gpu_throttled", "1 if the GPU's clock has lately been held down.", |it| {
        (it.health != GpuHealth::Unknown).then(|| it.throttled_by.is_some().into())
    }),
];

#[derive(Default)]
struct Exposition(String);

impl Exposition {
    fn single(&mut self, name: &str, help: &str, value: impl Into<f64>) {
        self.heading(name, help);
        self.0 += &format!("muster_{name} {}\n", value.into());
    }

    fn labelled(
        &mut self,
        name: &str,
        help: &str,
        label: &str,
        series: impl IntoIterator<Item = (impl ToString, f64)>,
    ) {
        self.heading(name, help);
        for (key, value) in series {
            let key = key.to_string().replace('\\', "\\\\").replace('"', "\\\"");
            self.0 += &format!("muster_{name}{{{label}=\"{key}\"}} {value}\n");
        }
    }

    fn heading(&mut self, name: &str, help: &str) {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        self.0 += &format!("# HELP muster_{name} {help}\n# TYPE muster_{name} {kind}\n");
    }
}

pub(super) fn render(status: &LocalStatus) -> String {
    let LocalStatus { findings, time_spent, .. } = status;
    let mut out = Exposition::default();
    out.single("attempt", "The number of the latest attempt, from 0.", status.round.0);
    out.single("nodes", "How many nodes have workers.", status.nodes);
    out.single("world_size", "How many ranks the job has.", status.world_size);
    out.single("spare", "Whether this node waits to be needed.", status.is_spare);
    out.single(
        "training",
        "Whether this node's workers train.",
        status.phase == JobPhase::Training,
    );
    out.single(
        "goodput_ratio",
        "The share of this node's time that went into training.",
        time_spent.goodput(),
    );
    // A gauge, since time that turns out to have been a stall is taken back from training.
    let phases = time_spent.phases().map(|(phase, time)| (phase, time.as_secs_f64()));
    out.labelled("phase_seconds", "This node's time so far, by phase.", "phase", phases);
    let restarts = status.restarts.iter().map(|(cause, &count)| (cause.name(), count.into()));
    out.labelled(
        "restarts_total",
        "How often this node's workers were started again.",
        "cause",
        restarts,
    );
    out.single(
        "awaited_ranks",
        "How many ranks the others have waited 5 s for.",
        findings.awaited.len() as f64,
    );
    let awaited = findings.awaited.iter().take(MAX_RANK_SERIES).map(|rank| (rank, 1.0));
    out.labelled(
        "rank_awaited",
        "1 for each of the first ranks that are awaited.",
        "rank",
        awaited,
    );
    out.single(
        "slow_ranks",
        "How many ranks are steadily slower than most.",
        findings.stragglers.len() as f64,
    );
    let slow = findings.stragglers.iter().map(|it| (it.rank, f64::from(it.percent_slower) / 100.0));
    out.labelled(
        "rank_slowdown_ratio",
        "How much slower than most each slow rank is.",
        "rank",
        slow,
    );
    let values = status
        .metrics
        .iter()
        .filter_map(|it| Some((&it.name, it.last.as_str().parse::<f64>().ok()?)));
    // Two definitions may share a name, and a scrape with a series twice is refused whole.
    let values = std::collections::BTreeMap::from_iter(values);
    out.labelled(
        "metric",
        "The last value of each --metric that this node's workers have printed.",
        "name",
        values,
    );
    for (name, help, value) in GPU_METRICS.iter().filter(|_| !status.gpus.is_empty()) {
        out.labelled(
            name,
            help,
            "gpu",
            status.gpus.iter().filter_map(|gpu| Some((gpu.index, value(gpu)?))),
        );
    }
    out.0
}
