//! Letting go of the code that only start-up needed.
//!
//! Parsing options and running plugins touch about 10 MiB of the binary, which would stay mapped for
//! as long as the job runs. Unmapped, it is ordinary page cache, and comes back on demand.

use std::fs;
use std::ops::Range;
use std::time::Duration;

/// How long a job runs before shrinking is worth its cost.
pub(crate) const DELAY: Duration = Duration::from_millis(250);

/// Unmaps the pages of this process that are unchanged copies of a file.
pub(crate) fn shrink() {
    let smaps = fs::read_to_string("/proc/self/smaps").unwrap_or_default();
    for Range { start, end } in clean_mappings(&smaps) {
        // SAFETY: the pages are read-only and equal the file's, so nothing can see them change.
        unsafe { libc::madvise(start as *mut _, end - start, libc::MADV_DONTNEED) };
    }
}

/// The read-only mappings of files, but for those that the loader or a debugger has written to.
fn clean_mappings(smaps: &str) -> Vec<Range<usize>> {
    let (mut found, mut current, mut is_changed) = (Vec::new(), None, false);
    for line in smaps.lines() {
        let mut words = line.split_ascii_whitespace();
        match (words.next(), words.next()) {
            (Some("Anonymous:" | "Swap:"), size) => is_changed |= size != Some("0"),
            (Some("VmFlags:"), _) => found.extend(current.take().filter(|_| !is_changed)),
            (Some(addresses), Some("r--p" | "r-xp")) => {
                let is_file = words.nth(2).is_some_and(|inode| inode != "0");
                (current, is_changed) = (range(addresses).filter(|_| is_file), false);
            }
            _ => {}
        }
    }
    found
}

fn range(addresses: &str) -> Option<Range<usize>> {
    let (start, end) = addresses.split_once('-')?;
    Some(usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_a_file_can_restore_is_let_go() {
        let mapping = |addresses, access, inode, anonymous, swapped| {
            format!(
                "{addresses} {access} 00000000 fe:00 {inode} /a b\n\
                 Rss: 8 kB\nAnonymous: {anonymous} kB\nSwap: {swapped} kB\nVmFlags: rd\n"
            )
        };
        let smaps = [
            mapping("1000-3000", "r-xp", 7, 0, 0),
            mapping("3000-4000", "r--p", 7, 4, 0),
            mapping("4000-5000", "r--p", 7, 0, 4),
            mapping("5000-6000", "rw-p", 7, 0, 0),
            mapping("6000-7000", "r-xp", 0, 0, 0),
            mapping("a000-b000", "r--p", 9, 0, 0),
        ];
        assert_eq!(clean_mappings(&smaps.concat()), [0x1000..0x3000, 0xa000..0xb000]);
    }
}
