//! Who is awaited or slow, and where the ranks are, in words.

use std::collections::BTreeSet;

use muster_core::types::{
    Activity, Diagnosis, DiagnosisKind, Hang, HangKind, Overview, Ranks, StackGroup, Straggler,
    Suspect,
};

use super::describe_duration;

const SHOWN_HOSTS: usize = 3;

/// A clause that says which limit ran out.
pub(super) fn describe_hang(Hang { kind, limit }: Hang) -> String {
    let limit = describe_duration(limit);
    match kind {
        HangKind::Silent => format!("no output for {limit}"),
        HangKind::NoProgress => format!("no line has matched --progress for {limit}"),
        HangKind::NoStart => format!("the job has not got going within --start-timeout of {limit}"),
        HangKind::Stalled => format!("a rank has waited {limit} in one collective"),
    }
}

/// One sentence that says who is to blame for a wait, if anyone is.
pub fn describe_diagnosis(diagnosis: &Diagnosis) -> String {
    let (awaited, suspects) = (&diagnosis.awaited, &diagnosis.suspects);
    let hosts = list_hosts(suspects.iter().map(|suspect| suspect.host.as_str()));
    let elsewhere = if awaited.len() > suspects.len() { ", among others," } else { "" };
    let (who, has) = (
        format!("{awaited} on {hosts}{elsewhere}"),
        if awaited.len() == 1 { "has" } else { "have" },
    );
    match (diagnosis.kind, suspects.as_slice()) {
        (DiagnosisKind::Missing, [only]) => format!("the others wait for {who}, which {}", describe_absence(only)),
        (DiagnosisKind::Missing, _) => format!("the others wait for {who}, which {has} not made the call"),
        (DiagnosisKind::Mismatch, []) => "the ranks are in different collectives, and none is the odd one".into(),
        (DiagnosisKind::Mismatch, _) => format!("{who} {has} called a different collective from the others"),
        (DiagnosisKind::Deadlock, _) => format!("{who} wait for each other, in different calls"),
        (DiagnosisKind::AllEntered, _) => "every rank has entered the call and none finishes, so no rank is to blame: suspect the network or a device".into(),
        (DiagnosisKind::Unknown, _) => "ranks wait in a call, and the framework does not say for whom".into(),
    }
}

/// A line for each call that ranks wait in.
pub fn describe_waits(diagnosis: &Diagnosis) -> impl Iterator<Item = String> {
    diagnosis.waits.iter().map(|wait| {
        format!("{} waited {} in {}", wait.ranks, describe_duration(wait.waited), wait.call)
    })
}

/// Such as `rank 3 on birch is 12% slower than most`.
pub fn describe_straggler(
    Straggler { rank, host, percent_slower, throttled_by }: &Straggler,
) -> String {
    let throttled =
        throttled_by.as_ref().map(|reason| format!(" (its GPU is throttled by {reason})"));
    format!(
        "rank {rank} on {host} is {percent_slower}% slower than most{}",
        throttled.unwrap_or_default()
    )
}

/// Such as `ranks 0-1, 3 on alder, birch`.
pub fn describe_ranks(ranks: &Ranks, overview: &Overview) -> String {
    let nodes =
        overview.nodes.iter().filter(|node| node.ranks.clone().any(|rank| ranks.contains(rank)));
    format!("{ranks} on {}", list_hosts(nodes.map(|node| node.host.as_str())))
}

/// A heading, and then a line for each frame.
pub fn describe_stack(group: &StackGroup, overview: &Overview) -> Vec<String> {
    let heading = format!("{}, innermost call first:", describe_ranks(&group.ranks, overview));
    [heading]
        .into_iter()
        .chain(group.frames.iter().map(|frame| describe_frame(frame.as_str())))
        .collect()
}

/// One frame, without the path to the Python environment. That path would make every line wrap, and
/// hide the script's own frames.
fn describe_frame(frame: &str) -> String {
    match frame
        .split_once("-packages/")
        .filter(|(before, _)| before.ends_with("/site") || before.ends_with("/dist"))
    {
        Some((_, in_package)) if frame.starts_with("File \"") => format!("| File \"…/{in_package}"),
        _ => format!("| {frame}"),
    }
}

/// The first few of these hosts, each once, and how many more there are.
pub fn list_hosts<'a>(hosts: impl Iterator<Item = &'a str>) -> String {
    let mut seen = BTreeSet::new();
    let hosts = Vec::from_iter(hosts.filter(|&host| seen.insert(host)));
    match hosts.split_at_checked(SHOWN_HOSTS).filter(|(_, more)| !more.is_empty()) {
        Some((shown, more)) => format!("{} and {} more", shown.join(", "), more.len()),
        None => hosts.join(", "),
    }
}

fn describe_absence(suspect: &Suspect) -> &'static str {
    match suspect.activity {
        None => "is on a node that does not answer",
        Some(Activity::Observed) => "has not made the call",
        Some(Activity::Unobserved) => "has not been seen in any call",
        Some(Activity::Unresponsive) => "does not answer, as when compiled code holds the GIL",
        Some(Activity::Stopped) => "is stopped by a signal",
        Some(Activity::Debugged) => "is in a debugger",
        Some(Activity::Exited) => "has exited",
    }
}

#[cfg(test)]
mod tests {
    use super::describe_frame;

    #[test]
    fn only_the_path_to_an_installed_package_is_shortened() {
        let installed = r#"File "/venv/lib/python3.11/site-packages/torch/nn.py", line 7 in f"#;
        assert_eq!(describe_frame(installed), r#"| File "…/torch/nn.py", line 7 in f"#);
        let own = r#"File "/home/my-packages/train.py", line 7 in f"#;
        assert_eq!(describe_frame(own), format!("| {own}"));
    }
}
