//! From every member's card to every member's ranks.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::roll::Arrival;
use super::{Card, Host, Line, Names};

/// The most workers whose addresses are listed.
const MOST_PEERS: u32 = 65_536;

/// What the roll call tells one member.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Seat {
    /// Its own part.
    pub place: Place,
    /// The part that is the same for all.
    pub table: Table,
}

/// Where one member stands.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    /// Its number among the members.
    pub index: u32,
    /// Its node's number.
    pub node_rank: u32,
    /// The ranks of its workers: one only, if any node of the job is shared.
    pub ranks: Range<u32>,
}

/// The job as a whole.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Table {
    /// How many nodes the members are on.
    pub node_count: u32,
    /// How many workers they start.
    pub world_size: u32,
    /// The ranks of member 0's workers begin at 0, and are this many.
    pub workers_of_hub: u32,
    /// An address for each rank, if the cards have ports.
    pub peers: Vec<(Host, u16)>,
    /// Member 0's.
    pub spare_ports: Vec<u16>,
    /// How the members differ, if their worker or device counts do.
    pub imbalance: Option<Line>,
}

impl Seat {
    /// Whether this can be the answer to `card`, in a job of this many members.
    pub(super) fn answers(&self, card: &Card, members: u32) -> bool {
        let Self { place: Place { index, node_rank, ranks }, table } = self;
        let workers = if table.node_count < members { 1 } else { card.workers };
        let peers = if card.ports.is_empty() { 0 } else { table.world_size as usize };
        let mut ports = table.peers.iter().map(|(_, port)| port).chain(&table.spare_ports);
        *index < members
            && card.index.is_none_or(|own| own == *index)
            && card.node_rank.is_none_or(|own| own == *node_rank)
            && (node_rank.saturating_add(1)..=members).contains(&table.node_count)
            && ranks.len() == workers as usize
            && ranks.end <= table.world_size
            && table.peers.len() == peers
            && table.spare_ports.len() == card.spare_ports.len()
            && ports.all(|&port| port != 0)
    }
}

/// Seats `members`, which are in order and meet on `port`. The error is a cause and a cure.
pub(super) fn seat(
    members: &[&Arrival],
    names: &Names,
    port: u16,
) -> Result<(Vec<Place>, Table), String> {
    let cards: Vec<&Card> = members.iter().map(|member| &member.card).collect();
    let node_ranks = node_ranks(&cards).ok_or_else(|| {
        let noun = names.noun;
        format!(
            "the {noun}s' local ranks and local sizes do not add up to whole nodes\n\
             Start all {noun}s with one launcher, and leave its variables as they are."
        )
    })?;
    let is_any_shared = cards.iter().any(|card| card.local_count > 1);
    let mut world_size = 0;
    let place = |(index, (card, &node_rank)): (u32, (&&Card, &u32))| {
        let first = world_size;
        world_size += if is_any_shared { 1 } else { card.workers };
        Place { index, node_rank, ranks: first..world_size }
    };
    let places: Vec<_> = (0..).zip(cards.iter().zip(&node_ranks)).map(place).collect();
    let table = Table {
        node_count: node_ranks.iter().max().map_or(0, |last| last + 1),
        world_size,
        workers_of_hub: places[0].ranks.end,
        peers: peers(members, &places, port)?,
        spare_ports: cards[0].spare_ports.clone(),
        imbalance: imbalance(&cards, &places, names),
    };
    Ok((places, table))
}

/// The platform's node ranks if it gave them all. Otherwise members are on one node if they have
/// one host name, or failing that, as when each has a container, if they come in turn.
fn node_ranks(cards: &[&Card]) -> Option<Vec<u32>> {
    let is_whole = |ranks: &Vec<u32>| fills_nodes(cards, ranks);
    match cards.iter().map(|card| card.node_rank).collect::<Option<Vec<u32>>>() {
        Some(given) => Some(given).filter(is_whole),
        None => (Some(group(cards, |card| &card.hostname)).filter(is_whole))
            .or_else(|| Some(group(cards, |_| ())).filter(is_whole)),
    }
}

/// Numbers nodes in the order of their first members. Where several nodes have one key and size,
/// the nth member to have a given local index is on the nth of them.
fn group<'a, K: Copy + Eq + Hash>(cards: &[&'a Card], key: impl Fn(&'a Card) -> K) -> Vec<u32> {
    let (mut seen, mut nodes) = (HashMap::new(), HashMap::new());
    let node_of = |card: &&'a Card| {
        let kind = (key(card), card.local_count);
        let nth = seen.entry((kind, card.local_index)).and_modify(|n| *n += 1).or_insert(0u32);
        let next = nodes.len() as u32;
        *nodes.entry((kind, *nth)).or_insert(next)
    };
    cards.iter().map(node_of).collect()
}

/// Whether nodes are numbered without gaps, and each has just the members that they all expect.
fn fills_nodes(cards: &[&Card], node_ranks: &[u32]) -> bool {
    let mut nodes: HashMap<u32, HashSet<u32>> = HashMap::new();
    let members = || cards.iter().zip(node_ranks);
    members().all(|(card, &rank)| nodes.entry(rank).or_default().insert(card.local_index))
        && members().all(|(card, rank)| {
            (*rank as usize) < nodes.len() && nodes[rank].len() == card.local_count as usize
        })
}

fn peers(members: &[&Arrival], places: &[Place], port: u16) -> Result<Vec<(Host, u16)>, String> {
    let world = places.last().map_or(0, |last| last.ranks.end);
    if members.iter().any(|member| member.card.ports.is_empty()) {
        return Ok(Vec::new());
    }
    if world > MOST_PEERS {
        return Err(format!(
            "the framework needs an address for every worker, but {world} are over the limit of \
             {MOST_PEERS}\nStart fewer."
        ));
    }
    // The hub's own node may know it by a name, such as `localhost`, that is no use elsewhere.
    let from_afar = |member: &Arrival| member.source.filter(|source| !source.is_loopback());
    let witness = members.iter().find(|member| from_afar(member).is_some()).unwrap_or(&members[0]);
    let mut peers = Vec::new();
    for (member, place) in members.iter().zip(places) {
        let host = (member.card.address.clone().or(from_afar(member).map(Host::from)))
            .unwrap_or_else(|| witness.card.coordinator.clone());
        let ports = member.card.ports.iter().take(place.ranks.len());
        peers.extend(ports.map(|&port| (host.clone(), port)));
    }
    peers[0].1 = port;
    let mut seen = HashSet::new();
    match peers.iter().find(|&peer| !seen.insert(peer)) {
        Some((host, port)) => Err(format!(
            "the framework needs an address for every worker, but two would have {}\n\
             Give each node an address or a port of its own.",
            host.with_port(*port)
        )),
        None => Ok(peers),
    }
}

fn imbalance(cards: &[&Card], places: &[Place], names: &Names) -> Option<Line> {
    let share = |at: usize| (places[at].ranks.len(), cards[at].devices as usize);
    let describe = |at: usize| {
        let counted = |count, noun| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
        let (workers, devices) = share(at);
        let name = names.of(Some(places[at].index), Some(&cards[at].hostname));
        format!("{name} has {} and {}", counted(workers, "worker"), counted(devices, "device"))
    };
    let odd = (1..cards.len()).find(|&at| share(at) != share(0))?;
    Some(format!("{}, while {}", describe(0), describe(odd)).into())
}
