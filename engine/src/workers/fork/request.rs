//! What a new fork, or a standby, is told to become. `ForkRequest` in `_fork/server.py` reads it.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::template::Difference;
use crate::process::spawn::Attachment;

/// Fields that each begin with a letter and end in a NUL, which no argument or variable can hold.
#[derive(Default)]
struct ForkRequest(Vec<u8>);

impl ForkRequest {
    fn add(&mut self, letter: u8, values: impl IntoIterator<Item = impl AsRef<OsStr>>) {
        for value in values {
            self.0.push(letter);
            self.0.extend(value.as_ref().as_bytes());
            self.0.push(0);
        }
    }
}

pub(crate) fn encode(
    argv: &[OsString],
    Difference { command, changes }: &Difference,
    directory: Option<&Path>,
    cpus: &[usize],
    attachment: Attachment,
) -> Vec<u8> {
    let assignment = |(name, value): (&OsString, &Option<OsString>)| {
        Some([name.as_os_str(), value.as_ref()?].join(OsStr::new("=")))
    };
    let mut request = ForkRequest::default();
    request.add(b'a', argv);
    request.add(b'p', &command.program);
    request.add(b's', changes.iter().filter_map(assignment));
    request.add(b'u', changes.keys().filter(|&name| changes[name].is_none()));
    request.add(b'd', directory);
    request.add(b'c', cpus.iter().map(usize::to_string));
    request.add(b't', (attachment == Attachment::Terminal).then_some(""));
    request.0
}
