//! Finding the ranks that the others wait for at every step.
//!
//! All ranks leave a collective together, so the one that comes last spends least time in it. Each
//! rank measures that by its own clock. Noise favours a different rank each time, so a straggler
//! has to stand out in several windows in a row.

use std::cmp::Reverse;

use crate::types::{NodeView, Straggler, WorkerState};

/// In how many windows in a row a rank must stand out.
pub const WINDOWS: usize = 3;
/// How much longer than the median it must work between collectives.
const MIN_PERCENT_SLOWER: u32 = 6;
/// The share of the job's time that this must cost, in thousandths. Where all ranks mostly wait,
/// their short spells of work can differ by any factor without mattering.
const MIN_COST: u32 = 40;
const MAX_STRAGGLERS: usize = 256;

/// By rank. If there are too many, those that are slowest.
pub(crate) fn stragglers(nodes: &[NodeView]) -> Vec<Straggler> {
    let workers = nodes.iter().flat_map(|node| node.workers().iter().map(move |it| (node, it)));
    let busy_shares = workers.filter_map(|(node, worker)| {
        let waiting: &[u16; WINDOWS] = worker.waiting_shares.last_chunk()?;
        Some((node, worker, waiting.map(|share| 1_000_u32.saturating_sub(share.into()))))
    });
    let measured = Vec::from_iter(busy_shares);
    if measured.is_empty() {
        return Vec::new();
    }
    // The lower median, so that in a job of two nodes one whole node can be slow.
    let medians: [u32; WINDOWS] = std::array::from_fn(|window| {
        let mut shares = Vec::from_iter(measured.iter().map(|(.., busy)| busy[window]));
        *shares.select_nth_unstable((measured.len() - 1) / 2).1
    });
    let judge = |&(node, worker, busy): &(&NodeView, &WorkerState, [u32; WINDOWS])| {
        let percents = busy.into_iter().zip(medians).map(|(own, median)| {
            let excess = own.checked_sub(median).filter(|&excess| excess >= MIN_COST)?;
            Some(excess * 100 / median.max(1)).filter(|&percent| percent >= MIN_PERCENT_SLOWER)
        });
        let percent_slower = percents.sum::<Option<u32>>()? / WINDOWS as u32;
        Some(Straggler {
            rank: worker.rank,
            host: node.host.clone(),
            percent_slower,
            throttled_by: worker.throttled_by.clone(),
        })
    };
    let mut found = Vec::from_iter(measured.iter().filter_map(judge));
    found.sort_by_key(|straggler| Reverse(straggler.percent_slower));
    found.truncate(MAX_STRAGGLERS);
    found.sort_by_key(|straggler| straggler.rank);
    found
}
