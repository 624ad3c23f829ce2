//! Python's stacks, in the words of its fault handler.

use super::PACKAGE;

/// Leaves out muster's own frames, so that a rank's stack does not depend on how it was started.
pub(crate) fn of_program(frames: &[String]) -> impl Iterator<Item = &String> {
    let (launcher, any) = (format!("/{PACKAGE}/_fork/"), format!("/{PACKAGE}/"));
    let inner = frames.iter().take_while(move |frame| !frame.contains(&launcher));
    inner.filter(move |frame| !frame.contains(&any))
}

/// The frames of the main thread, which a dump lists last.
pub(crate) fn main_thread(dump: &[String]) -> Vec<String> {
    let is_frame = |line: &String| line.starts_with("  File \"");
    let mut threads = dump.split(|line| !is_frame(line));
    let frames = threads.rfind(|frames| !frames.is_empty()).unwrap_or_default();
    frames.iter().map(|frame| frame.trim().to_owned()).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn the_last_thread_gives_its_frames(depths in prop::collection::vec(1..20_usize, 1..4)) {
            let frame = |thread, depth| format!("  File \"{thread}.py\", line {depth} in f");
            let mut dump = Vec::new();
            for (thread, &depth) in depths.iter().enumerate() {
                dump.push("Thread 0x7f (most recent call first):".to_owned());
                dump.extend((0..depth).map(|depth| frame(thread, depth)).chain([String::new()]));
            }
            let last = depths.len() - 1;
            let frames = (0..depths[last]).map(|depth| frame(last, depth)[2..].to_owned());
            prop_assert_eq!(main_thread(&dump), Vec::from_iter(frames));
        }
    }
}
