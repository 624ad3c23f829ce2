//! All that the hub decides, from the first hello to the last verdict. It is told what its
//! connections bring, and leaves a list of what to do with them.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::mem;
use std::net::IpAddr;
use std::ops::Range;
use std::time::Duration;

use super::message::{Hello, ToHub, ToMember};
use super::referee::Referee;
use super::roll::{Admission, Guest, OWN, Roll};
use super::{Blame, Cause, Line, Meeting, News, Order, Paragraph, Report, Verdict, seating};
use crate::policy::Policy;

/// How many different strangers are reported. A port scan must not fill the log.
const MOST_STRANGERS: usize = 20;

/// A member that has been silent for this long is probed before the job is given its ranks.
const STALE: Duration = Duration::from_secs(1);
/// How long a member has to answer a probe.
const PROBE_TIMEOUT: Duration = Duration::from_secs(3);

/// A newcomer whose place depends on whether some member is still alive.
struct Contender {
    source: IpAddr,
    hello: Vec<u8>,
    /// The member that has its rank, and what to say if that member answers.
    duplicate_of: Option<(Guest, String)>,
}

/// Something for the hub to do.
#[derive(Debug)]
pub(super) enum Deed {
    /// From now on this connection is a member's.
    Admit(Guest),
    /// Close it, after what has been sent.
    Dismiss(Guest),
    Send(Guest, ToMember),
    /// Send to every member, the hub's own included.
    Broadcast(ToMember),
    /// Stop listening, and dismiss all who have not been admitted.
    CloseDoor,
    /// For the hub's own member alone.
    Tell(News),
}

enum Stage {
    Calling,
    /// The roll call failed. Members that come late are told why.
    Refusing {
        reason: Paragraph,
        untold: usize,
    },
    Seated {
        referee: Box<Referee>,
        members: HashMap<Guest, (usize, Range<u32>)>,
    },
    /// The roll call was given up.
    Over,
}

pub(super) struct Chair {
    roll: Roll,
    stage: Stage,
    port: u16,
    patience: Duration,
    policy: Policy,
    /// Whether the members have yet to hear of an arrival or a departure.
    has_roll_changed: bool,
    /// Whether a member has come, which shows that the coordinator's address leads here.
    pub(super) is_confirmed: bool,
    strangers: HashSet<String>,
    /// When each member was last heard during the roll call.
    last_heard: BTreeMap<Guest, Duration>,
    /// The members that owe an answer to a probe, and by when.
    probes: BTreeMap<Guest, Duration>,
    /// Whether the silent members were probed since the roll last became full.
    has_probed_all: bool,
    contenders: BTreeMap<Guest, Contender>,
    deeds: Vec<Deed>,
}

impl Chair {
    pub(super) fn new(meeting: &Meeting, own: Hello) -> Self {
        let roll = Roll::new(own, meeting.names.clone());
        let stage = roll.own_excuse().map_or(Stage::Calling, |excuse| Stage::Refusing {
            reason: Paragraph::new(&excuse),
            untold: roll.vacancies(),
        });
        Self {
            roll,
            stage,
            port: meeting.port,
            patience: meeting.patience,
            policy: meeting.policy.clone(),
            has_roll_changed: true,
            is_confirmed: false,
            strangers: HashSet::new(),
            last_heard: BTreeMap::new(),
            probes: BTreeMap::new(),
            has_probed_all: false,
            contenders: BTreeMap::new(),
            deeds: Vec::new(),
        }
    }

    pub(super) fn take_deeds(&mut self) -> Vec<Deed> {
        mem::take(&mut self.deeds)
    }

    pub(super) fn vacancies(&self) -> usize {
        self.roll.vacancies()
    }

    /// Whether the roll call has failed, and members may yet come who have not heard why.
    pub(super) fn owes_a_refusal(&self) -> bool {
        matches!(self.stage, Stage::Refusing { untold: 1.., .. })
    }

    /// A newcomer has proved the token with this first message.
    pub(super) fn greet(&mut self, now: Duration, guest: Guest, source: IpAddr, hello: &[u8]) {
        self.consider(now, guest, source, hello);
        self.check_roll(now);
    }

    fn consider(&mut self, now: Duration, guest: Guest, source: IpAddr, hello: &[u8]) {
        let admission = match self.stage {
            Stage::Calling => self.roll.admit(guest, source, hello),
            _ => match self.roll.examine(source, hello) {
                Ok(_) => Admission::Conflict("the roll call is over".into()),
                Err(admission) => admission,
            },
        };
        self.is_confirmed |= !matches!(admission, Admission::Stranger(_));
        match admission {
            Admission::Admitted { replaces } => {
                replaces.into_iter().for_each(|earlier| self.dismiss(earlier));
                self.last_heard.insert(guest, now);
                self.has_roll_changed = true;
                return self.accept(guest);
            }
            Admission::Duplicate { holder, conflict } => {
                self.probe(now, holder);
                return self.hold(guest, source, hello, Some((holder, conflict)));
            }
            Admission::Surplus => return self.hold(guest, source, hello, None),
            Admission::Itself => {}
            Admission::Stranger(clause) => {
                self.note_stranger(source, &clause);
                self.deeds.push(Deed::Send(guest, ToMember::TurnedAway(clause)));
            }
            Admission::Conflict(reason) => {
                self.refuse(&reason);
                self.repeat_refusal(guest);
            }
        }
        self.deeds.push(Deed::Dismiss(guest));
    }

    fn repeat_refusal(&mut self, guest: Guest) {
        let Stage::Refusing { reason, untold } = &mut self.stage else { return };
        *untold = untold.saturating_sub(1);
        // A hub with an excuse stays until it has told everyone.
        let told = [guest].into_iter().chain((*untold == 0).then_some(OWN));
        self.deeds.extend(told.map(|guest| Deed::Send(guest, ToMember::Refused(reason.clone()))));
    }

    pub(super) fn note_stranger(&mut self, source: IpAddr, clause: &Line) {
        let warning = format!("ignoring a stranger at {source} on the roll call's port: {clause}");
        if self.strangers.len() < MOST_STRANGERS && self.strangers.insert(warning.clone()) {
            self.deeds.push(Deed::Tell(News::Warning(warning)));
        }
    }

    /// Tells the members who is missing, if that has changed.
    pub(super) fn tick(&mut self, now: Duration) {
        let overdue = self.probes.iter().filter(|&(_, &due)| now >= due);
        for guest in Vec::from_iter(overdue.map(|(&guest, _)| guest)) {
            if self.conflict_over(guest).is_some() {
                let reason = "this node did not answer in time, and another has taken its rank";
                self.deeds.push(Deed::Send(guest, ToMember::Refused(Paragraph::new(reason))));
            }
            self.lose(now, guest, "it does not answer".into(), PROBE_TIMEOUT);
        }
        if matches!(self.stage, Stage::Calling) && mem::take(&mut self.has_roll_changed) {
            self.deeds.push(Deed::Broadcast(ToMember::Missing(self.roll.missing())));
        }
    }

    pub(super) fn hear(&mut self, now: Duration, guest: Guest, message: ToHub) {
        match (&mut self.stage, message) {
            (
                Stage::Calling | Stage::Refusing { .. },
                ToHub::Report(Report::Trouble { cause, .. }),
            ) => {
                self.give_up(guest, cause);
            }
            (Stage::Calling, ToHub::Beat) => {
                self.last_heard.entry(guest).and_modify(|heard| *heard = now);
                if self.probes.remove(&guest).is_some() {
                    self.conflict_over(guest).inspect(|conflict| self.refuse(conflict));
                    self.check_roll(now);
                }
            }
            (Stage::Seated { referee, members }, ToHub::Report(report)) => {
                let orders =
                    members.get(&guest).map(|(index, _)| referee.hear(now, *index, report));
                self.order(orders.unwrap_or_default());
            }
            (Stage::Seated { members, .. }, ToHub::Parcel(bytes)) => {
                let from = members.get(&guest).map(|(_, ranks)| ranks.clone());
                self.deeds.extend(from.map(|from| Deed::Tell(News::Parcel { from, bytes })));
            }
            _ => {}
        }
    }

    /// A member's connection is no good any more. `how` is a clause about the member.
    pub(super) fn lose(&mut self, now: Duration, guest: Guest, how: Line, silence: Duration) {
        match &mut self.stage {
            Stage::Calling => {
                let warn = |name| News::Warning(format!("{name} has left the roll call: {how}"));
                self.deeds.extend(self.roll.remove(guest).map(warn).map(Deed::Tell));
                (self.has_roll_changed, self.has_probed_all) = (true, false);
                self.dismiss(guest);
                return self.check_roll(now);
            }
            Stage::Seated { referee, .. } if referee.is_over() => {}
            Stage::Seated { referee, members } => {
                let Some((index, _)) = members.remove(&guest) else { return };
                // If it was only frozen, it learns on waking what the others were told.
                let (member, cause) = (Some(referee.name_of(index)), Cause::Lost(how.clone()));
                let farewell = Order::Verdict(Verdict::outright(Blame { member, cause }));
                let orders = referee.lose(now, index, how, silence);
                self.deeds.push(Deed::Send(guest, ToMember::Order(farewell)));
                self.deeds.push(Deed::Dismiss(guest));
                return self.order(orders);
            }
            Stage::Refusing { .. } | Stage::Over => {}
        }
        self.deeds.push(Deed::Dismiss(guest));
    }

    pub(super) fn refuse(&mut self, reason: &str) {
        if matches!(self.stage, Stage::Calling) {
            let reason = Paragraph::new(reason);
            self.deeds.push(Deed::Broadcast(ToMember::Refused(reason.clone())));
            self.stage = Stage::Refusing { reason, untold: self.roll.vacancies() };
            self.is_confirmed = true;
            self.probes.clear();
        }
    }

    fn accept(&mut self, guest: Guest) {
        self.deeds.push(Deed::Admit(guest));
        self.deeds.push(Deed::Send(guest, ToMember::Admitted { patience: self.patience }));
    }

    fn hold(
        &mut self,
        guest: Guest,
        source: IpAddr,
        hello: &[u8],
        duplicate_of: Option<(Guest, String)>,
    ) {
        self.accept(guest);
        self.contenders.insert(guest, Contender { source, hello: hello.into(), duplicate_of });
    }

    fn dismiss(&mut self, guest: Guest) {
        self.last_heard.remove(&guest);
        self.probes.remove(&guest);
        self.contenders.remove(&guest);
        self.deeds.push(Deed::Dismiss(guest));
    }

    fn probe(&mut self, now: Duration, guest: Guest) {
        self.probes.entry(guest).or_insert(now + PROBE_TIMEOUT);
        self.deeds.push(Deed::Send(guest, ToMember::Probe));
    }

    /// The conflict that there is, if this member is alive.
    fn conflict_over(&self, member: Guest) -> Option<String> {
        let mut duplicates = self.contenders.values().filter_map(|it| it.duplicate_of.as_ref());
        duplicates.find(|(holder, _)| *holder == member).map(|(_, conflict)| conflict.clone())
    }

    /// Seats the members, once all are there and none may have died without a word.
    fn check_roll(&mut self, now: Duration) {
        if !matches!(self.stage, Stage::Calling) || !self.probes.is_empty() {
            return;
        }
        for (guest, Contender { source, hello, .. }) in mem::take(&mut self.contenders) {
            self.consider(now, guest, source, &hello);
        }
        if self.roll.vacancies() > 0 {
            return;
        }
        if !mem::replace(&mut self.has_probed_all, true) {
            let stale = self.last_heard.iter().filter(|&(_, &heard)| now - heard > STALE);
            Vec::from_iter(stale.map(|(&guest, _)| guest))
                .into_iter()
                .for_each(|it| self.probe(now, it));
        }
        if self.probes.is_empty() && matches!(self.stage, Stage::Calling) {
            for guest in mem::take(&mut self.contenders).into_keys() {
                let reason = Paragraph::new("the job has all its nodes already\nCheck --nnodes.");
                self.deeds
                    .extend([Deed::Send(guest, ToMember::Refused(reason)), Deed::Dismiss(guest)]);
            }
            self.seat();
        }
    }

    fn seat(&mut self) {
        let (arrivals, names) = (self.roll.line_up(), &self.roll.names);
        let (places, table) = match seating::seat(&arrivals, names, self.port) {
            Ok(seating) => seating,
            Err(reason) => return self.refuse(&reason),
        };
        // First, so that the port is free for the framework before anyone is told to go on.
        self.deeds.push(Deed::CloseDoor);
        let (mut members, mut titles) = (HashMap::new(), Vec::new());
        for (arrival, place) in arrivals.into_iter().zip(places) {
            members.insert(arrival.guest, (titles.len(), place.ranks.clone()));
            titles.push(names.of(Some(place.index), Some(&arrival.card.hostname)).into());
            self.deeds.push(Deed::Send(arrival.guest, ToMember::Place(place)));
        }
        self.deeds.push(Deed::Broadcast(ToMember::Table(table)));
        let referee = Box::new(Referee::new(self.policy.clone(), titles));
        self.stage = Stage::Seated { referee, members };
    }

    /// One member stops waiting, and so all do. Those that have had a refusal keep that.
    fn give_up(&mut self, guest: Guest, cause: Cause) {
        let blame = match cause {
            Cause::Absent(_) => Blame { member: None, cause: Cause::Absent(self.roll.missing()) },
            cause => Blame { member: self.roll.name_of(guest).map(Line::from), cause },
        };
        self.stage = Stage::Over;
        self.deeds.push(Deed::CloseDoor);
        self.order(vec![Order::Verdict(Verdict::outright(blame))]);
    }

    fn order(&mut self, orders: Vec<Order>) {
        self.deeds.extend(orders.into_iter().map(ToMember::Order).map(Deed::Broadcast));
    }
}
