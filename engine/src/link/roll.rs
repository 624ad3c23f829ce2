//! Who has arrived, and whether a newcomer belongs.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Display;
use std::net::IpAddr;

use super::message::{Hello, Introduction, Message, PROTOCOL};
use super::wire::Nonce;
use super::{Card, Line, Names};

/// The most members that a message names.
const MOST_NAMED: usize = 20;

/// The hub's number for a connection. None is used twice, and later ones are higher.
pub(super) type Guest = u64;

/// The hub's own member, which needs no connection.
pub(super) const OWN: Guest = 0;

pub(super) struct Arrival {
    pub(super) guest: Guest,
    pub(super) card: Card,
    /// Where its connection came from; `None` for the hub's own.
    pub(super) source: Option<IpAddr>,
    instance: Nonce,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Admission {
    Admitted {
        /// The same member's earlier connection, which it has given up.
        replaces: Option<Guest>,
    },
    /// The hub's own member has dialled the coordinator's address, and it leads here.
    Itself,
    /// It is not of this job. The clause about it holds at both ends.
    Stranger(Line),
    /// It is of this job, which therefore cannot run.
    Conflict(String),
    /// Its rank is taken. That is a conflict, unless the holder has died without a word.
    Duplicate { holder: Guest, conflict: String },
    /// Every place is taken.
    Surplus,
}

pub(super) struct Roll {
    own: Hello,
    pub(super) names: Names,
    arrivals: BTreeMap<Guest, Arrival>,
    by_index: HashMap<u32, Guest>,
    by_instance: HashMap<Nonce, Guest>,
}

impl Roll {
    /// The roll of the member that says `own`, which is member 0 whether it knew that or not.
    pub(super) fn new(own: Hello, names: Names) -> Self {
        let card = Card { index: Some(0), ..own.card.clone() };
        let first = Arrival { guest: OWN, card, source: None, instance: own.instance };
        let (by_index, by_instance) = Default::default();
        let mut roll = Self { own, names, arrivals: BTreeMap::new(), by_index, by_instance };
        roll.insert(first);
        roll
    }

    /// Why there will be no job, if the hub's own member cannot take part.
    pub(super) fn own_excuse(&self) -> Option<String> {
        Some(format!("{} cannot take part: {}", self.name_of(OWN)?, self.own.excuse.as_ref()?))
    }

    pub(super) fn admit(&mut self, guest: Guest, source: IpAddr, hello: &[u8]) -> Admission {
        let Hello { instance, card, .. } = match self.examine(source, hello) {
            Ok(hello) => hello,
            Err(admission) => return admission,
        };
        let replaces = self.by_instance.get(&instance).copied();
        replaces.and_then(|earlier| self.remove(earlier));
        let arrival = Arrival { guest, card, source: Some(source), instance };
        if let Some(index) = arrival.card.index
            && let Some(holder) = self.by_index.get(&index)
        {
            let (noun, holder) = (self.names.noun, &self.arrivals[holder]);
            let conflict = format!(
                "duplicate rank: {} and {} both say that they are {noun} {index}\n\
                 Give each {noun} a rank of its own, and look for one left from an earlier run.",
                whereabouts(&holder.card.hostname, holder.source),
                whereabouts(&arrival.card.hostname, arrival.source),
            );
            return match holder.guest {
                OWN => Admission::Conflict(conflict),
                holder => Admission::Duplicate { holder, conflict },
            };
        }
        if self.vacancies() == 0 {
            return Admission::Surplus;
        }
        self.insert(arrival);
        Admission::Admitted { replaces }
    }

    /// Whether the newcomer is another member of this job, and sees it as the hub does.
    pub(super) fn examine(&self, source: IpAddr, bytes: &[u8]) -> Result<Hello, Admission> {
        let Introduction { protocol, job, hostname } =
            Introduction::decode(bytes).map_err(Admission::Stranger)?;
        if job != self.own.introduction.job {
            let [listening, dialling] = [&self.own.introduction.job, &job].map(|job| {
                job.as_ref().map_or("a job with no id".into(), |id| format!("job {id}"))
            });
            let clause = format!("it is of another job: {dialling} called on {listening}");
            return Err(Admission::Stranger(clause.into()));
        }
        let newcomer = whereabouts(&hostname, Some(source));
        self.agree("the version of muster's protocol", &PROTOCOL, &protocol, &newcomer)?;

        let hello = Hello::decode(bytes).map_err(Admission::Stranger)?;
        if hello.instance == self.own.instance {
            return Err(Admission::Itself);
        }
        let newcomer = self.names.of(hello.card.index, Some(&hostname));
        if let Some(excuse) = &hello.excuse {
            return Err(Admission::Conflict(format!("{newcomer} cannot take part: {excuse}")));
        }
        let size = format!("the number of {}s", self.names.noun);
        self.agree(&size, &self.own.members, &hello.members, &newcomer)?;
        let unset = Line::from("none");
        for term in self.own.terms.keys().chain(hello.terms.keys()) {
            let [ours, theirs] = [&self.own, &hello].map(|h| h.terms.get(term).unwrap_or(&unset));
            self.agree(&term.to_string(), ours, theirs, &newcomer)?;
        }
        if !hello.card.is_possible(hello.members) {
            return Err(Admission::Stranger("it describes a member that cannot exist".into()));
        }
        Ok(hello)
    }

    fn agree<T: PartialEq + Display>(
        &self,
        what: &str,
        ours: &T,
        theirs: &T,
        newcomer: &str,
    ) -> Result<(), Admission> {
        if ours == theirs {
            return Ok(());
        }
        let (noun, hub) = (self.names.noun, self.names.of(Some(0), Some(&self.own.card.hostname)));
        Err(Admission::Conflict(format!(
            "the {noun}s disagree on {what}: {hub} has {ours}, but {newcomer} has {theirs}\n\
             Start every {noun} with the same muster and the same options."
        )))
    }

    fn insert(&mut self, arrival: Arrival) {
        self.by_index.extend(arrival.card.index.map(|index| (index, arrival.guest)));
        self.by_instance.insert(arrival.instance, arrival.guest);
        self.arrivals.insert(arrival.guest, arrival);
    }

    /// Makes a member missing again, and gives its name.
    pub(super) fn remove(&mut self, guest: Guest) -> Option<String> {
        let name = self.name_of(guest)?;
        let arrival = self.arrivals.remove(&guest)?;
        arrival.card.index.and_then(|index| self.by_index.remove(&index));
        self.by_instance.remove(&arrival.instance);
        Some(name)
    }

    pub(super) fn name_of(&self, guest: Guest) -> Option<String> {
        let card = &self.arrivals.get(&guest)?.card;
        Some(self.names.of(card.index, Some(&card.hostname)))
    }

    /// How many have yet to arrive.
    pub(super) fn vacancies(&self) -> usize {
        (self.own.members as usize).saturating_sub(self.arrivals.len())
    }

    /// A sentence that names the missing, or those present where the missing have no names.
    pub(super) fn missing(&self) -> Line {
        let (count, members, noun) = (self.vacancies(), self.own.members, self.names.noun);
        let verb = if count == 1 { "is" } else { "are" };
        let total = format!("{count} of {members} {noun}s {verb} missing");
        if self.own.card.index.is_some() && self.by_index.len() == self.arrivals.len() {
            let absent = self.free_indices().map(|index| self.names.of(Some(index), None));
            format!("{total}: {}", list(absent, count)).into()
        } else {
            let present = self.arrivals.values().map(|arrival| arrival.card.hostname.to_string());
            format!("{total}; here so far: {}", list(present, self.arrivals.len())).into()
        }
    }

    fn free_indices(&self) -> impl Iterator<Item = u32> {
        (0..self.own.members).filter(|index| !self.by_index.contains_key(index))
    }

    /// Every member, in order. Those without a rank fill the gaps in the order of their hosts'
    /// names, so that the same nodes get the same ranks in the next run.
    pub(super) fn line_up(&self) -> Vec<&Arrival> {
        let mut unranked: Vec<_> =
            self.arrivals.values().filter(|arrival| arrival.card.index.is_none()).collect();
        unranked.sort_by_key(|arrival| (&arrival.card.hostname, arrival.source));
        let mut unranked = unranked.into_iter();
        let holder = |index| self.by_index.get(&index).map(|guest| &self.arrivals[guest]);
        (0..self.own.members).filter_map(|i| holder(i).or_else(|| unranked.next())).collect()
    }
}

fn whereabouts(hostname: &Line, source: Option<IpAddr>) -> String {
    match source {
        Some(address) => format!("{hostname} (from {address})"),
        None => format!("{hostname} (where the job meets)"),
    }
}

/// The first of `count` names, short enough for a [`Line`].
fn list(names: impl Iterator<Item = String>, count: usize) -> String {
    let mut length = 0;
    let fits = |name: &String| {
        length += name.len() + 2;
        length < 700
    };
    let named: Vec<_> = names.take(MOST_NAMED).take_while(fits).collect();
    match count - named.len() {
        0 => named.join(", "),
        more => format!("{} and {more} more", named.join(", ")),
    }
}
