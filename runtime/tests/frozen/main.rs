//! A program written for the released API, which compiles and passes against that release too.
//!
//! **It is frozen.** If a change to muster breaks it, that change breaks users' programs as well, so
//! correct the change and leave this as it is. Only the wording of muster's messages may be updated.
//!
//! A supervisor takes over its process, so the program starts copies of itself to play other roles.

#![allow(deprecated)]

mod jobs;
mod link;
mod signatures;
mod values;

use std::env;
use std::process::{Child, Command, Stdio};

/// The variable that tells a copy of this program what to be.
const ROLE: &str = "FROZEN_ROLE";

fn main() {
    if let Ok(role) = env::var(ROLE) {
        return jobs::play(&role.split(' ').collect::<Vec<_>>());
    }
    signatures::hold();
    for (name, test) in [values::TESTS, link::TESTS, jobs::TESTS].concat() {
        test();
        println!("test {name} ... ok");
    }
}

type Tests = &'static [(&'static str, fn())];

fn start(role: &str) -> Child {
    let mut command = Command::new(env::current_exe().unwrap());
    command.env(ROLE, role).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command.spawn().unwrap()
}

/// Waits for a copy whose own assertions must all hold. Gives its stdout and its stderr.
fn finish(child: Child) -> (String, String) {
    let output = child.wait_with_output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    assert!(output.status.success(), "{}\n{stdout}\n{stderr}", output.status);
    (stdout, stderr)
}

#[track_caller]
fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}
