//! What `muster status` prints. It fits one screen however large the job is.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use muster_core::diagnosis::describe_call;
use muster_core::types::{GpuHealth, GpuStatus, JobPhase, NodeState, Overview, Ranks, TimeSpent};
use muster_engine::observe::{
    describe_diagnosis, describe_duration, describe_ranks, describe_straggler, describe_waits,
    list_hosts,
};
use muster_engine::status::Status;

use super::view::{self, Rank, RankState};
use crate::present::{Table, describe_gpu};

/// A job with more ranks has them counted by their state.
const MAX_LISTED_RANKS: usize = 16;
const MAX_LINES_OF_A_KIND: usize = 3;
const MAX_SILENT_HOSTS: usize = 24;
const BAR_WIDTH: usize = 40;
/// One for each of [`TimeSpent::phases`].
const SHADES: [char; 6] = ['·', '░', '█', '▓', '▒', '─'];

pub(super) fn render(status: &Status) -> String {
    let (overview, ranks) = (&status.overview, Rank::all(&status.overview));
    let table = if ranks.len() <= MAX_LISTED_RANKS {
        each_rank(&ranks, overview)
    } else {
        by_state(&ranks, overview)
    };
    let mut metrics = Table::default();
    for metric in view::metrics(overview) {
        metrics.row([metric.name.as_str(), metric.last.as_str(), metric.sparkline.as_str()]);
    }
    let lines = |lines: Vec<String>| String::from_iter(lines.into_iter().map(|line| line + "\n"));
    let sections = [
        lines([headline(status, ranks.len())].into_iter().chain(idle_nodes(overview)).collect()),
        lines(alerts(status)),
        if ranks.is_empty() { String::new() } else { table.to_string() },
        metrics.to_string(),
        lines(time_bar(&view::time_spent(status))),
    ];
    Vec::from_iter(sections.into_iter().filter(|section| !section.is_empty())).join("\n")
}

/// All that is wrong, or cannot be known.
pub(super) fn alerts(status: &Status) -> Vec<String> {
    let (overview, mut lines) = (&status.overview, Vec::new());
    lines.extend(status.local.absence.iter().map(|absence| format!("waiting: {absence}")));
    if !status.is_whole && overview.phase != JobPhase::WaitingForNodes {
        lines.push(format!(
            "the coordinator does not answer, so this is {} alone",
            status.local.host
        ));
    }
    let silent = Vec::from_iter(view::unanswered(status));
    if !silent.is_empty() {
        let (named, more) = silent.split_at(silent.len().min(MAX_SILENT_HOSTS));
        let more = if more.is_empty() {
            String::new()
        } else {
            format!(" and {} more, which --json names", more.len())
        };
        lines.push(format!("no answer from {}{more}", named.join(", ")));
    }
    let mut problems = Vec::from_iter(overview.nodes.iter().flat_map(|node| {
        view::gpus(node).iter().filter_map(move |gpu| Some((node, gpu, gpu.problem.as_ref()?)))
    }));
    problems.sort_by_key(|(_, gpu, _)| Reverse(gpu.health));
    let described = problems
        .iter()
        .map(|(node, gpu, problem)| format!("GPU {} on {} {problem}", gpu.index, node.host));
    lines.extend(described.take(MAX_LINES_OF_A_KIND));
    if let Some(diagnosis) = &overview.diagnosis {
        lines.push(describe_diagnosis(diagnosis));
        lines.extend(
            describe_waits(diagnosis).take(MAX_LINES_OF_A_KIND).map(|wait| format!("  {wait}")),
        );
    }
    let (named, more) =
        overview.stragglers.split_at(overview.stragglers.len().min(MAX_LINES_OF_A_KIND));
    lines.extend(named.iter().map(describe_straggler));
    if !more.is_empty() {
        lines.push(format!(
            "also slow: {}",
            describe_ranks(&more.iter().map(|it| it.rank).collect(), overview)
        ));
    }
    lines
}

fn headline(status: &Status, ranks: usize) -> String {
    let Overview { round, phase, nodes, .. } = &status.overview;
    let phase = match phase {
        JobPhase::WaitingForNodes => return "the job is waiting for nodes".into(),
        JobPhase::Preparing => "being prepared",
        JobPhase::Running => "running",
        JobPhase::Training => "training",
        JobPhase::Stopping => "stopping",
    };
    let counted =
        |count: usize, noun: &str| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
    let members = nodes.iter().filter(|node| node.index.is_some()).count();
    format!(
        "attempt {round} is {phase}: {} on {}",
        counted(ranks, "rank"),
        counted(members, "node")
    )
}

fn idle_nodes(overview: &Overview) -> impl Iterator<Item = String> {
    let kinds =
        [(NodeState::Spare, "spares"), (NodeState::LeftOut, "left out"), (NodeState::Lost, "lost")];
    kinds.into_iter().filter_map(|(state, label)| {
        let hosts = Vec::from_iter(
            overview.nodes.iter().filter(|it| it.state == state).map(|it| it.host.as_str()),
        );
        (!hosts.is_empty())
            .then(|| format!("{label} ({}): {}", hosts.len(), list_hosts(hosts.into_iter())))
    })
}

fn each_rank(ranks: &[Rank], overview: &Overview) -> Table {
    let mut table = Table::default();
    let has_gpus = overview.nodes.iter().any(|node| !view::gpus(node).is_empty());
    table
        .row(["RANK", "HOST", "PID"].into_iter().chain(has_gpus.then_some("GPU")).chain(["STATE"]));
    for rank in ranks {
        let mut state = match (rank.state(), rank.calls().max_by_key(|call| call.waited)) {
            (RankState::Waiting, Some(call)) => {
                format!("waiting {} in {}", describe_duration(call.waited), describe_call(call))
            }
            (state, _) => name_of(state).into(),
        };
        if overview.diagnosis.as_ref().is_some_and(|it| it.awaited.contains(rank.number)) {
            state += ", AWAITED";
        }
        if overview.stragglers.iter().any(|straggler| straggler.rank == rank.number) {
            state += ", SLOW";
        }
        let device = rank.worker.and_then(|it| it.device.as_ref()).map(|it| format!(" ({it})"));
        let host = format!("{}{}", rank.node.host, device.unwrap_or_default());
        let pid =
            rank.worker.and_then(|worker| worker.pid).map_or("-".into(), |pid| pid.to_string());
        let is_own =
            |gpu: &&GpuStatus| rank.worker.is_some_and(|worker| worker.gpus.contains(&gpu.index));
        let worst = view::gpus(rank.node).iter().filter(is_own).max_by_key(|gpu| gpu.health);
        let (number, gpu) = (rank.number.to_string(), worst.map_or("-".into(), describe_gpu));
        table.row(
            [number.as_str(), &host, &pid]
                .into_iter()
                .chain(has_gpus.then_some(gpu.as_str()))
                .chain([state.as_str()]),
        );
    }
    table
}

fn by_state(ranks: &[Rank], overview: &Overview) -> Table {
    let mut groups: BTreeMap<RankState, Vec<u32>> = BTreeMap::new();
    ranks.iter().for_each(|rank| groups.entry(rank.state()).or_default().push(rank.number));
    let mut table = Table::default();
    for (state, numbers) in groups {
        let count = numbers.len().to_string();
        table.row([name_of(state), &count, &describe_ranks(&Ranks::from_iter(numbers), overview)]);
    }
    let gpus = Vec::from_iter(overview.nodes.iter().flat_map(view::gpus));
    if let Some(hottest) = gpus.iter().filter_map(|gpu| gpu.temperature).max() {
        let count = |holds: fn(&&&GpuStatus) -> bool| gpus.iter().filter(holds).count();
        let busy = gpus.iter().filter_map(|gpu| gpu.utilization).map(u64::from).sum::<u64>()
            / count(|it| it.utilization.is_some()).max(1) as u64;
        let fullest = gpus.iter().filter_map(|gpu| gpu.used_bytes).max().unwrap_or(0) >> 30;
        let (bad, throttled) =
            (count(|it| it.health == GpuHealth::Bad), count(|it| it.throttled_by.is_some()));
        let summary = format!(
            "{bad} bad, {throttled} throttled, {busy}% busy, up to {fullest} GiB in use and {hottest} °C"
        );
        table.row(["GPUs", &gpus.len().to_string(), &summary]);
    }
    table
}

fn name_of(state: RankState) -> &'static str {
    match state {
        RankState::Unknown => "unknown",
        RankState::Unresponsive => "unresponsive",
        RankState::Stopped => "stopped",
        RankState::Debugged => "in a debugger",
        RankState::Exited => "exited",
        RankState::Idle => "not running",
        RankState::Waiting => "waiting",
        RankState::Running => "running",
    }
}

fn time_bar(spent: &TimeSpent) -> Vec<String> {
    let total = spent.total().as_secs_f64().max(f64::MIN_POSITIVE);
    let (mut bar, mut legend, mut so_far) = (Vec::new(), Vec::new(), 0.0);
    for ((name, time), shade) in
        spent.phases().into_iter().zip(SHADES).filter(|((_, time), _)| time.as_millis() > 0)
    {
        so_far += time.as_secs_f64();
        bar.resize((so_far / total * BAR_WIDTH as f64).round() as usize, shade);
        legend.push(format!("{shade} {} {}", name.replace('_', " "), describe_duration(time)));
    }
    let (bar, total) = (String::from_iter(bar), describe_duration(spent.total()));
    let summary = format!("{bar}  goodput {:.1}% of {total}", spent.goodput() * 100.0);
    [summary].into_iter().chain(legend.chunks(3).map(|row| row.join("   "))).collect()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use muster_core::diagnosis::{self, AWAITED_AFTER};
    use muster_core::types::{
        Activity, Call, CallState, NodeView, Observation, Partners, Round, WorkerState,
    };

    use super::*;

    #[test]
    fn a_job_of_4096_nodes_fits_one_screen_and_names_the_odd_ones() {
        let call = Call {
            group: "".into(),
            operation: "barrier".into(),
            partners: Partners::Members { number: 9, ranks: (0..32_768).collect() },
            waited: Duration::from_secs(60),
            state: CallState::Pending,
        };
        let worker = |rank| WorkerState {
            rank,
            activity: Activity::Observed,
            calls: Vec::from_iter((rank != 20_001).then(|| call.clone())),
            ..WorkerState::default()
        };
        let node = |index: u32| {
            let ranks = index * 8..index * 8 + 8;
            let observation = Observation {
                workers: ranks.clone().map(worker).collect(),
                ..Observation::default()
            };
            let observation = (index % 1000 != 7).then_some(observation);
            NodeView {
                host: format!("n{index}").into(),
                index: Some(index),
                state: NodeState::Active,
                ranks,
                observation,
            }
        };
        let overview = diagnosis::overview(
            Round(3),
            JobPhase::Training,
            (0..4096).map(node).collect(),
            AWAITED_AFTER,
        );
        let screen = render(&Status { overview, is_whole: true, ..Status::default() });
        assert!(screen.lines().count() <= 24, "{screen}");
        assert!(screen.contains("attempt 3 is training: 32768 ranks on 4096 nodes"), "{screen}");
        assert!(screen.contains("no answer from n7, n1007, n2007, n3007, n4007\n"), "{screen}");
        assert!(screen.contains("the others wait for rank 20001 on n2500, which"), "{screen}");
    }
}
