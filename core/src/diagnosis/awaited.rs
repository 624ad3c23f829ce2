//! Finding the rank that everyone waits for.
//!
//! A rank in a collective waits for each member that has not entered it, and a rank in a send or a
//! receive waits for its partner. Those may wait in turn, in another group. To blame are the ranks
//! at the end of these chains: those that are awaited, and wait for nobody.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::types::{
    Activity, Call, CallState, Diagnosis, DiagnosisKind, Line, NodeView, Paragraph, Partners,
    Ranks, StackGroup, Suspect, Wait, WorkerState,
};

const MAX_SUSPECTS: usize = 4;
const MAX_WAITS: usize = 6;
const SUSPECT_FRAMES: usize = 12;

/// Finds who is awaited. `None` unless some rank has waited for at least `min_wait`.
pub(crate) fn diagnose(
    nodes: &[NodeView],
    stacks: &[StackGroup],
    min_wait: Duration,
) -> Option<Diagnosis> {
    let job = Job::new(nodes);
    let has_waited = |&rank: &u32| job.waits_of(rank).any(|call| call.waited >= min_wait);
    let long_waiting = Vec::from_iter(job.ranks.keys().copied().filter(has_waited));
    if long_waiting.is_empty() {
        return None;
    }
    let chains = job.follow_waits(long_waiting);
    let (kind, awaited) = job.blame(&chains);
    let suspects =
        awaited.iter().take(MAX_SUSPECTS).map(|rank| job.suspect(rank, stacks)).collect();
    Some(Diagnosis { kind, awaited, suspects, waits: job.group_waits(&chains.reached) })
}

/// Such as `all_reduce(4) number 12 of group 3`, or `recv from rank 2`.
pub fn describe_call(Call { group, operation, partners, .. }: &Call) -> String {
    let which = match partners {
        Partners::Members { number, .. } => format!(" number {number}"),
        Partners::Sender(rank) => format!(" from rank {rank}"),
        Partners::Receiver(rank) => format!(" to rank {rank}"),
        Partners::Unknown => String::new(),
    };
    let group =
        if group.as_str().is_empty() { String::new() } else { format!(" of group {group}") };
    format!("{operation}{which}{group}")
}

/// Every rank, with its node and, if that has answered, its state.
struct Job<'a> {
    ranks: BTreeMap<u32, (&'a NodeView, Option<&'a WorkerState>)>,
}

/// Where the long waits lead.
#[derive(Default)]
struct Chains<'a> {
    /// The ranks that have waited long, and all that they wait for.
    reached: BTreeSet<u32>,
    awaited: BTreeSet<u32>,
    /// The collectives on the way, by group and number.
    collectives: BTreeMap<(&'a Line, u64), &'a Ranks>,
    has_unknown_partners: bool,
}

impl<'a> Job<'a> {
    fn new(nodes: &'a [NodeView]) -> Self {
        let mut ranks = BTreeMap::new();
        for node in nodes {
            ranks.extend(node.ranks.clone().map(|rank| (rank, (node, None))));
            ranks.extend(node.workers().iter().map(|worker| (worker.rank, (node, Some(worker)))));
        }
        Self { ranks }
    }

    fn state_of(&self, rank: u32) -> Option<&'a WorkerState> {
        self.ranks.get(&rank)?.1
    }

    /// The calls that a rank has entered. A stopped or unresponsive rank counts as in none.
    fn calls_of(&self, rank: u32) -> &'a [Call] {
        let can_run =
            |it: &&WorkerState| !matches!(it.activity, Activity::Stopped | Activity::Unresponsive);
        self.state_of(rank).filter(can_run).map_or(&[], |worker| &worker.calls)
    }

    fn waits_of(&self, rank: u32) -> impl Iterator<Item = &'a Call> + use<'a> {
        self.calls_of(rank).iter().filter(|call| call.state != CallState::Left)
    }

    fn members(&self, ranks: &'a Ranks) -> impl Iterator<Item = u32> + '_ {
        ranks.runs().flat_map(|run| self.ranks.range(run).map(|(&rank, _)| rank))
    }

    fn follow_waits(&self, mut pending: Vec<u32>) -> Chains<'a> {
        let mut chains = Chains { reached: pending.iter().copied().collect(), ..Chains::default() };
        while let Some(rank) = pending.pop() {
            for call in self.waits_of(rank) {
                for missing in self.missing_from(rank, call, &mut chains) {
                    chains.awaited.insert(missing);
                    pending.extend(chains.reached.insert(missing).then_some(missing));
                }
            }
        }
        chains
    }

    /// The ranks that `call` waits for. Each collective is looked at once.
    fn missing_from(&self, caller: u32, call: &'a Call, chains: &mut Chains<'a>) -> Vec<u32> {
        let has_made = |rank: u32, matches: &dyn Fn(&Partners) -> bool| {
            self.calls_of(rank).iter().any(|it| it.group == call.group && matches(&it.partners))
        };
        let unless_answered = |partner: u32, answer: Partners| {
            let is_missing =
                self.ranks.contains_key(&partner) && !has_made(partner, &|it| *it == answer);
            Vec::from_iter(is_missing.then_some(partner))
        };
        match &call.partners {
            &Partners::Sender(sender) => unless_answered(sender, Partners::Receiver(caller)),
            &Partners::Receiver(receiver) => unless_answered(receiver, Partners::Sender(caller)),
            Partners::Unknown => {
                chains.has_unknown_partners = true;
                Vec::new()
            }
            Partners::Members { number, ranks } => {
                if chains.collectives.insert((&call.group, *number), ranks).is_some() {
                    return Vec::new();
                }
                let is_as_far = |it: &Partners| matches!(it, Partners::Members { number: own, .. } if own >= number);
                let missing = self.members(ranks).filter(|&rank| !has_made(rank, &is_as_far));
                // A rank that nothing is known of may well be in the call.
                let (known, unknown): (Vec<_>, _) = missing.partition(|&rank| {
                    self.state_of(rank).is_some_and(|it| it.activity != Activity::Unobserved)
                });
                if known.is_empty() { unknown } else { known }
            }
        }
    }

    fn blame(&self, chains: &Chains<'a>) -> (DiagnosisKind, Ranks) {
        let awaited = || chains.awaited.iter().copied();
        let idle: Ranks = awaited().filter(|&rank| self.waits_of(rank).next().is_none()).collect();
        if !idle.is_empty() {
            return (DiagnosisKind::Missing, idle);
        }
        let mut collectives = chains.collectives.iter();
        if let Some(minority) =
            collectives.find_map(|(&key, members)| self.minority_in(key, members))
        {
            return (DiagnosisKind::Mismatch, minority);
        }
        match self.in_cycles(chains) {
            cycle if !cycle.is_empty() => (DiagnosisKind::Deadlock, cycle),
            none if chains.has_unknown_partners => (DiagnosisKind::Unknown, none),
            none => (DiagnosisKind::AllEntered, none),
        }
    }

    /// `None` if all members have made the same call. With no majority, nobody is in the minority.
    fn minority_in(&self, (group, number): (&Line, u64), members: &'a Ranks) -> Option<Ranks> {
        let mut by_operation: BTreeMap<&Line, Vec<u32>> = BTreeMap::new();
        for rank in self.members(members) {
            let is_this = |call: &&Call| {
                call.group == *group
                    && matches!(call.partners, Partners::Members { number: own, .. } if own == number)
            };
            for call in self.calls_of(rank).iter().filter(is_this) {
                by_operation.entry(&call.operation).or_default().push(rank);
            }
        }
        let mut camps = Vec::from_iter(by_operation.into_values());
        camps.sort_by_key(|camp| Reverse(camp.len()));
        let has_majority = camps.first()?.len() > camps.get(1)?.len();
        Some(camps.into_iter().skip(1).flatten().filter(|_| has_majority).collect())
    }

    /// The awaited ranks, if each of them in turn waits for some other rank, which is a deadlock.
    /// Otherwise no ranks.
    fn in_cycles(&self, chains: &Chains<'a>) -> Ranks {
        let mut again = Chains::default();
        let mut is_short: BTreeMap<String, bool> = BTreeMap::new();
        let mut waits_for_someone = |rank: u32| {
            self.waits_of(rank).any(|call| {
                let mut look = || !self.missing_from(rank, call, &mut again).is_empty();
                match call.partners {
                    Partners::Members { .. } => {
                        *is_short.entry(describe_call(call)).or_insert_with(look)
                    }
                    _ => look(),
                }
            })
        };
        let is_closed = chains.awaited.iter().all(|&rank| waits_for_someone(rank));
        chains.awaited.iter().copied().filter(|_| is_closed).collect()
    }

    fn suspect(&self, rank: u32, stacks: &[StackGroup]) -> Suspect {
        let group = stacks.iter().find(|group| group.ranks.contains(rank));
        let frames = group.iter().flat_map(|group| group.frames.iter().take(SUSPECT_FRAMES));
        Suspect {
            rank,
            host: self.ranks.get(&rank).map(|(node, _)| node.host.clone()).unwrap_or_default(),
            activity: self.state_of(rank).map(|worker| worker.activity),
            stack: Paragraph::from(Vec::from_iter(frames.map(Line::to_string))),
        }
    }

    fn group_waits(&self, reached: &BTreeSet<u32>) -> Vec<Wait> {
        let mut by_call: BTreeMap<String, (Vec<u32>, Duration)> = BTreeMap::new();
        for &rank in self.ranks.keys() {
            for call in self.waits_of(rank) {
                let (ranks, longest) = by_call.entry(describe_call(call)).or_default();
                ranks.push(rank);
                *longest = call.waited.max(*longest);
            }
        }
        by_call.retain(|_, (ranks, _)| ranks.iter().any(|rank| reached.contains(rank)));
        let wait = |(call, (ranks, waited)): (String, (Vec<u32>, _))| Wait {
            ranks: ranks.into_iter().collect(),
            call: call.into(),
            waited,
        };
        let mut waits = Vec::from_iter(by_call.into_iter().map(wait));
        waits.sort_by_key(|wait| (Reverse(wait.ranks.len()), wait.ranks.iter().next()));
        waits.truncate(MAX_WAITS);
        waits
    }
}
