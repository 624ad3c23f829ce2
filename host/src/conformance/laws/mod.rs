//! What every plugin owes, whatever its cases say.

mod agreement;
mod faults;
mod placement;
mod robustness;
mod siblings;
mod workers;

use std::collections::BTreeMap;
use std::rc::Rc;

use serde_json::Value;

use super::inputs::Input;
use super::sample::Outcome;
use super::{Check, Sample, Suite, Verdict, made_up};
use crate::contract::{Answer, Detection};
use crate::planning::own_host;
use crate::plugin::{Kind, Misconduct};
use crate::refusal::Refusal;
use crate::sandbox::Trap;
use crate::surroundings::Recorder;
use crate::text::counted;

/// A case of a larger job is run as it is, but would make the hundreds of variations slow.
const LARGEST_JOB: u64 = 4_096;

/// What the plugin made of one sample.
struct Trial {
    sample: Sample,
    response: Response,
    misconduct: Option<Misconduct>,
    /// What it read of the node.
    inputs: Vec<Input>,
}

#[derive(PartialEq)]
enum Response {
    Platform(Result<Detection, Refusal>),
    Framework(Outcome),
}

impl Suite {
    fn try_out(&self, sample: Sample) -> Trial {
        self.subject.journal.take_misconduct();
        let node = Rc::new(Recorder::new(sample.node.clone()));
        let response = match self.kind() {
            Kind::Platform => Response::Platform(sample.detect_on(node.clone(), &self.subject)),
            Kind::Framework => Response::Framework(sample.plan_on(node.clone(), &self.catalog)),
        };
        let misconduct = self.subject.journal.take_misconduct();
        Trial { sample, response, misconduct, inputs: Input::all_of(&node.snapshot()) }
    }
}

impl Trial {
    fn answer(&self) -> Option<&Answer> {
        match &self.response {
            Response::Platform(Ok(Detection::Found(answer))) => Some(answer),
            _ => None,
        }
    }

    fn plan(&self) -> Option<&Value> {
        match &self.response {
            Response::Framework(Ok(plan)) => Some(plan),
            _ => None,
        }
    }

    fn is_own_host(&self, host: &str) -> bool {
        let node = &self.sample.node;
        own_host::is_own(host, &node.hostname, || &node.addresses)
    }

    /// The job's members or ranks, or 0 if there is no job.
    fn size(&self) -> u64 {
        match &self.response {
            Response::Framework(Ok(plan)) => plan["topology"]["world_size"].as_u64().unwrap_or(0),
            _ => self.answer().map_or(0, |answer| answer.topology.member_count.into()),
        }
    }

    /// Whether the call used up its budget. Further calls are then skipped, since each might do the
    /// same.
    fn has_overrun(&self) -> bool {
        matches!(self.misconduct, Some(Misconduct::Trapped(Trap::Overrun(_))))
    }

    fn refusal(&self) -> Option<&Refusal> {
        match &self.response {
            Response::Platform(result) => result.as_ref().err(),
            Response::Framework(result) => result.as_ref().err(),
        }
    }
}

pub fn check(suite: &Suite, cases: Vec<Sample>) -> Result<Vec<Check>, Refusal> {
    let manifest = &suite.subject.manifest;
    let likely = match suite.kind() {
        Kind::Platform => made_up::likely_nodes(manifest)?,
        Kind::Framework => made_up::jobs(&suite.subject, &suite.catalog)?,
    };
    let mut search = robustness::Search::new(suite);
    let (mut cases, likely) = (search.try_all(cases), search.try_all(likely));
    cases.retain(|trial| trial.size() <= LARGEST_JOB);
    let sound: Vec<_> = cases.iter().chain(&likely).collect();
    let empty = search.try_all(vec![made_up::empty_node()?]);
    search.try_all(search.for_subject(made_up::scrambled_nodes(manifest)?));
    search.damage(&sound);
    let [within_manifest, no_traps] = search.verdicts();

    let mut laws = vec![
        ("same-answer", "the same input gives the same answer", same_answer(suite, &sound)),
        ("manifest", "it stays within its manifest", within_manifest),
        ("no-traps", "damaged input gives a refusal, not a trap", no_traps),
    ];
    // Made-up nodes are weaker evidence than cases, so they count only if no case has a group.
    let has_group = cases.iter().any(|trial| trial.size() > 1);
    let real = Vec::from_iter(if has_group { &cases } else { &likely });
    laws.extend(match suite.kind() {
        Kind::Platform => vec![
            (
                "absent",
                "empty surroundings give \"not here\"",
                absent_when_empty(suite, empty.first()),
            ),
            (
                "agreement",
                "all nodes agree, and their ranks are 0 to N-1",
                agreement::of_members(suite, &cases, &likely),
            ),
            ("own-host", "a node's listed host is its own", placement::hosts_are_own(suite, &real)),
            (
                "keeps-place",
                "damaged input never moves a node in silence",
                placement::survive_damage(suite, &real),
            ),
            (
                "plannable",
                "each framework accepts it, or gives a reason",
                frameworks_accept(suite, &sound),
            ),
        ],
        Kind::Framework => vec![
            (
                "agreement",
                "all nodes agree, and no two workers are alike",
                workers::agree(suite, &sound),
            ),
            (
                "ranks",
                "each worker is told its own rank and the job's size",
                workers::know_their_ranks(suite, &sound),
            ),
            (
                "addresses",
                "all workers are told the same, true addresses",
                workers::find_each_other(&sound),
            ),
            (
                "command",
                "the command's arguments reach the workers whole",
                workers::get_the_command(&sound),
            ),
            (
                "rounds",
                "a later round changes no rank and no service",
                workers::keep_through_rounds(suite, &sound),
            ),
            (
                "plannable",
                "it accepts each topology, or gives a reason",
                accepts_topologies(&sound),
            ),
        ],
    });
    waive(suite, laws)
}

/// Takes each law's key, name and verdict.
fn waive(suite: &Suite, laws: Vec<(&str, &str, Verdict)>) -> Result<Vec<Check>, Refusal> {
    let (waivers, keys) = (&suite.subject.manifest.conformance.waive, laws.iter().map(|law| law.0));
    if let Some(unknown) = waivers.keys().find(|waived| !keys.clone().any(|key| key == *waived)) {
        return Err(Refusal::unknown("conformance.waive", "law", unknown, keys));
    }
    let check = |(key, name, verdict): (&str, &str, _)| Check {
        name: name.into(),
        verdict: match (verdict, waivers.get(key)) {
            (Verdict::Failed(_), Some(reason)) => Verdict::Skipped(format!("waived: {reason}")),
            (Verdict::Failed(mut lines), None) => {
                lines.push(format!("(the law `{key}`)"));
                Verdict::Failed(lines)
            }
            (verdict, _) => verdict,
        },
    };
    Ok(laws.into_iter().map(check).collect())
}

/// The trials that name a job, by that name, if they are several.
fn jobs<'a>(trials: impl IntoIterator<Item = &'a Trial>) -> BTreeMap<&'a str, Vec<&'a Trial>> {
    let mut jobs = BTreeMap::<_, Vec<_>>::new();
    for trial in trials {
        if let Some(job) = &trial.sample.job {
            jobs.entry(job.as_str()).or_default().push(trial);
        }
    }
    jobs.retain(|_, members| members.len() > 1);
    jobs
}

fn broken(sample: &Sample, fault: impl ToString) -> Verdict {
    Verdict::Failed(vec![format!("given {}", sample.label), fault.to_string()])
}

/// The sandbox has no clock or randomness. What can differ between two nodes that are given the
/// same is the order of the options, which depends on where each came from.
fn same_answer(suite: &Suite, trials: &[&Trial]) -> Verdict {
    let neutral = [("devices", "auto"), ("shutdown-timeout", "30s")];
    let orders = [neutral, [neutral[1], neutral[0]]];
    let sound: Vec<_> = trials.iter().filter(|trial| trial.misconduct.is_none()).collect();
    for Trial { sample, .. } in &sound {
        let [first, second] = orders.map(|order| {
            let defaults = order.map(|(name, value)| (name.into(), value.into())).into();
            let choices = sample.choices.with_defaults("the test", &defaults).ok()?;
            Some(suite.try_out(Sample { choices, ..sample.clone() }).response)
        });
        if first != second {
            return broken(sample, "it answers differently when the options come in another order");
        }
    }
    Verdict::after(sound.len(), "input", "it answered no input")
}

fn absent_when_empty(suite: &Suite, trial: Option<&Trial>) -> Verdict {
    let last = suite.catalog.of_kind(Kind::Platform).last();
    if last.is_some_and(|last| last.digest == suite.subject.digest && last.priority() == 0) {
        return Verdict::Skipped("it is the last resort, which must answer everywhere".into());
    }
    match trial.map(|trial| (trial, &trial.response)) {
        None => Verdict::Skipped("it broke its budget before this".into()),
        Some((_, Response::Platform(Ok(Detection::Absent(_))))) => Verdict::Passed(String::new()),
        Some((trial, _)) => match trial.refusal() {
            Some(refusal) => broken(&trial.sample, refusal),
            None => broken(&trial.sample, "it claims the node, and so would claim anyone's"),
        },
    }
}

fn frameworks_accept(suite: &Suite, trials: &[&Trial]) -> Verdict {
    /// The most topologies that are tried. Each plan takes time, and those of one platform are much
    /// alike.
    const MOST: usize = 12;
    let found: Vec<_> = trials.iter().filter_map(|trial| Some((trial, trial.answer()?))).collect();
    let (mut accepted, mut refused) = (0_u32, Vec::new());
    for (trial, answer) in found.iter().step_by(found.len().div_ceil(MOST).max(1)) {
        for framework in suite.catalog.of_kind(Kind::Framework) {
            let mut sample = trial.sample.variant(&format!("under {framework}"));
            sample.choices = sample.choices.with_framework(framework.name());
            sample.answer = Some((suite.subject.clone(), Answer::clone(answer)));
            framework.journal.take_misconduct();
            match (sample.plan(&suite.catalog), framework.journal.take_misconduct()) {
                (Ok(_), _) => accepted += 1,
                (Err(refusal), None) if has_reason(&refusal) => refused.push((sample, refusal)),
                (Err(refusal), _) => return broken(&sample, refusal),
            }
        }
    }
    tally(accepted, refused.iter().map(|(sample, refusal)| (sample, refusal)).collect())
}

fn accepts_topologies(trials: &[&Trial]) -> Verdict {
    let refused: Vec<_> =
        trials.iter().filter_map(|trial| Some((*trial, trial.refusal()?))).collect();
    match refused.iter().find(|(trial, refusal)| trial.misconduct.is_some() || !has_reason(refusal))
    {
        Some((trial, refusal)) => {
            broken(&trial.sample, format!("it gives no plan and no reason: {refusal}"))
        }
        None => tally(
            (trials.len() - refused.len()) as u32,
            refused.iter().map(|(trial, refusal)| (&trial.sample, *refusal)).collect(),
        ),
    }
}

fn tally(accepted: u32, refused: Vec<(&Sample, &Refusal)>) -> Verdict {
    match (accepted, refused.last()) {
        (0, None) => Verdict::Skipped("no input gave a topology; add a case that does".into()),
        (0, Some((sample, refusal))) => {
            broken(sample, format!("no job can start at all: {refusal}"))
        }
        _ => Verdict::Passed(format!(
            "{}, {}",
            counted(accepted, "plan"),
            counted(refused.len() as u64, "refusal")
        )),
    }
}

fn has_reason(refusal: &Refusal) -> bool {
    !refusal.location.trim().is_empty() && !refusal.cause.trim().is_empty()
}
