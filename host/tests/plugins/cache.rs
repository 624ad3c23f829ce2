//! Compiled plugins, kept between runs.

use std::fs::{self, File, Permissions};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use rustix::process::Resource;

use crate::rig::{Rig, cap};
use crate::support::finish;

const COMPILING: &str = "debug: compiling platform unruly";
const UNCACHED: &str = "is compiled at every start";

fn plan(rig: &Rig) -> Command {
    let mut plan = rig.plan(&["--verbose"]);
    plan.env_remove("MUSTER_CACHE_DIR").env("XDG_CACHE_HOME", rig.path("cache"));
    plan
}

/// Plans, and says whether that took a compilation.
#[track_caller]
fn compiles(plan: &mut Command) -> bool {
    let finished = finish(plan);
    let has_compiled = finished.stderr.contains(COMPILING);
    assert_eq!(finished.json()["platform"], "unruly");
    has_compiled
}

/// The files in the cache, but for locks.
fn entries(rig: &Rig) -> Vec<PathBuf> {
    let files = fs::read_dir(rig.path("cache/muster/compiled")).unwrap();
    let paths = files.map(|file| file.unwrap().path());
    paths.filter(|path| path.extension().is_none_or(|end| end != "lock")).collect()
}

fn warmed() -> (Rig, PathBuf) {
    let rig = Rig::platform();
    assert!(compiles(&mut plan(&rig)));
    let entry = entries(&rig).remove(0);
    (rig, entry)
}

#[test]
fn two_hundred_musters_compile_once() {
    let rig = Rig::platform();
    let start = |number| {
        let log = File::create(rig.path(&format!("{number}.log"))).unwrap();
        plan(&rig).stdout(Stdio::null()).stderr(log).spawn().unwrap()
    };
    let mut compilations = 0;
    for (number, mut muster) in (0..200).map(start).collect::<Vec<_>>().into_iter().enumerate() {
        let status = muster.wait().unwrap();
        let log = fs::read_to_string(rig.path(&format!("{number}.log"))).unwrap();
        assert!(status.success(), "{log}");
        compilations += log.matches(COMPILING).count();
    }
    assert_eq!((compilations, entries(&rig).len()), (1, 1));
    assert_eq!(entries(&rig)[0].metadata().unwrap().mode() & 0o077, 0);
}

#[test]
fn a_damaged_entry_is_compiled_again_and_mended() {
    let (rig, entry) = warmed();
    let sound = fs::read(&entry).unwrap();
    let mut flipped = sound.clone();
    flipped[sound.len() / 2] ^= 1;
    for damaged in [&[][..], &sound[..sound.len() / 2], &flipped] {
        fs::write(&entry, damaged).unwrap();
        assert!(compiles(&mut plan(&rig)));
        assert!(!compiles(&mut plan(&rig)));
    }
}

#[test]
fn an_entry_is_not_read_from_where_others_can_write() {
    let (rig, entry) = warmed();
    for directory in [entry.parent().unwrap(), &rig.path("cache")] {
        fs::set_permissions(directory, Permissions::from_mode(0o777)).unwrap();
        let exposed = format!("another user can write to {}", directory.display());
        finish(&mut plan(&rig)).exited(0).said(&[COMPILING, UNCACHED, &exposed]);
        fs::set_permissions(directory, Permissions::from_mode(0o700)).unwrap();
    }
    assert!(!compiles(&mut plan(&rig)));
}

#[test]
fn a_cache_that_is_full_or_cannot_be_made_only_costs_time() {
    let rig = Rig::platform();
    let mut full = plan(&rig);
    cap(&mut full, Resource::Fsize, 4096);
    finish(&mut full).exited(0).said(&[UNCACHED, "cannot be written"]);
    assert_eq!(entries(&rig).len(), 0);

    // Unlike a read-only directory, this stops root too.
    finish(plan(&rig).env("MUSTER_CACHE_DIR", rig.path("open/file"))).exited(0).said(&[UNCACHED]);
    finish(plan(&rig).env_remove("XDG_CACHE_HOME").env_remove("HOME")).exited(0).said(&[UNCACHED]);
}

#[test]
fn a_read_only_cache_serves_what_it_holds() {
    let (rig, entry) = warmed();
    let set_mode =
        |mode| fs::set_permissions(entry.parent().unwrap(), Permissions::from_mode(mode));
    set_mode(0o500).unwrap();
    assert!(!compiles(&mut plan(&rig)));
    set_mode(0o700).unwrap();
}

#[test]
fn compiled_code_is_never_taken_for_a_plugin() {
    let (rig, entry) = warmed();
    let sealed = fs::read(entry).unwrap();
    let start = sealed.windows(4).position(|bytes| bytes == b"\x7fELF").unwrap();
    for file in [&sealed, &sealed[start..]] {
        rig.write("plugin.wasm", file);
        finish(&mut plan(&rig)).exited(125).said(&["not a WebAssembly component"]);
    }
}

#[test]
fn a_long_wait_shows_progress_and_ends_when_the_other_muster_does() {
    let (rig, entry) = warmed();
    fs::remove_file(&entry).unwrap();
    let lock = File::open(entry.with_extension("lock")).unwrap();
    lock.lock().unwrap();
    let mut muster = plan(&rig).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(muster.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(
        lines.any(|line| line.contains("waiting for another muster") && line.contains("so far"))
    );
    lock.unlock().unwrap();
    assert!(muster.wait().unwrap().success() && entry.exists());
}
