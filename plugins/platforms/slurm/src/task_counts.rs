//! The tasks on each node, as Slurm writes them: `2(x3),1` is 2, 2, 2, 1.

use muster_sdk::MAX_MEMBERS;

/// A count for each of `nodes` nodes, or a clause that says what is wrong with `text`.
pub fn expand(text: &str, nodes: usize) -> Result<Vec<u32>, String> {
    let wrong_length = || format!("does not give a count for each of the step's {nodes} nodes");
    let mut counts = Vec::with_capacity(nodes);
    for run in text.split(',') {
        let (count, repeats) = parse_run(run).ok_or("is not a list of counts such as 2(x3),1")?;
        if repeats > (nodes - counts.len()) as u64 {
            return Err(wrong_length());
        }
        counts.resize(counts.len() + repeats as usize, count);
    }
    if counts.len() < nodes {
        return Err(wrong_length());
    }
    if counts.iter().copied().fold(0, u32::saturating_add) > MAX_MEMBERS {
        return Err(format!("adds up to more than {MAX_MEMBERS} tasks"));
    }
    Ok(counts)
}

fn parse_run(run: &str) -> Option<(u32, u64)> {
    let (count, repeats) = match run.split_once("(x") {
        Some((count, rest)) => (count, rest.strip_suffix(')')?),
        None => (run, "1"),
    };
    match (count.parse().ok()?, repeats.parse().ok()?) {
        run @ (1.., 1..) => Some(run),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_are_repeated_in_order() {
        assert_eq!(expand("2(x3),1", 4), Ok(vec![2, 2, 2, 1]));
        assert_eq!(expand("8,1", 2), Ok(vec![8, 1]));
        assert_eq!(expand("32768(x2)", 2), Ok(vec![32_768; 2]));
    }

    #[test]
    fn anything_else_is_refused() {
        let malformed = ["", "1,", "1(x2", "1(2)", "1(x2)1", "0,1", "1(x0),1,1", "-1,1"];
        let wrong_size = ["1", "1,1,1", "1(x99999999999)", "32768,32769", "4294967295(x2)"];
        for text in malformed.into_iter().chain(wrong_size) {
            assert!(expand(text, 2).is_err(), "{text}");
        }
    }
}
