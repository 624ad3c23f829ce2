//! What becomes of the workers' output.

use std::fs::{self, File};
use std::io::{self, Read};
use std::process::Stdio;

use rustix::process::Signal;

use super::new_rig;
use crate::rig::status_field;

/// Checks that each of `workers` ranks has the lines 1 to `count`, once, whole and in order.
fn assert_counted(output: &str, workers: usize, count: u32) {
    let mut last = vec![0; workers];
    for line in output.lines() {
        let (tag, number) = line.split_once("] ").unwrap_or_else(|| panic!("untagged: {line:?}"));
        let rank: usize = tag.strip_prefix('[').unwrap().parse().unwrap();
        last[rank] += 1;
        assert_eq!(number.parse(), Ok(last[rank]), "{line:?}");
    }
    assert_eq!(last, vec![count; workers]);
}

#[test]
fn lines_are_whole_tagged_and_on_their_own_stream() {
    let rig = new_rig();
    assert_eq!(rig.run("-q -n 4", "seq 50000 & seq 30000 >&2; wait"), 0);
    assert_counted(&rig.read("stdout"), 4, 50_000);
    assert_counted(&rig.read("stderr"), 4, 30_000);
}

#[test]
fn lines_stay_whole_when_both_streams_are_one_pipe() {
    let (rig, (mut reader, writer)) = (new_rig(), io::pipe().unwrap());
    let script = "if [ $MUSTER_RANK -lt 2 ]; then seq 100000; else seq 100000 >&2; fi";
    let job =
        rig.spawn(rig.muster("-q -n 4", script).stdout(writer.try_clone().unwrap()).stderr(writer));
    let mut output = String::new();
    reader.read_to_string(&mut output).unwrap();
    assert_eq!(job.finish(), 0);
    assert_counted(&output, 4, 100_000);
}

#[test]
fn a_line_in_two_parts_has_one_tag_and_a_last_line_needs_no_newline() {
    let rig = new_rig();
    assert_eq!(rig.run("-n 2", "printf one; sleep 0.2; printf ' line\nlast'"), 0);
    assert_eq!(
        rig.sorted_lines("stdout"),
        ["[0] last", "[0] one line", "[1] last", "[1] one line"]
    );
}

#[test]
fn any_bytes_pass_and_a_lone_worker_is_not_tagged() {
    let rig = new_rig();
    let bytes: Vec<u8> = (0..=255).cycle().take(100_000).collect();
    fs::write(rig.path("data"), &bytes).unwrap();
    assert_eq!(rig.run("-n 1", "cat data"), 0);
    assert!(fs::read(rig.path("stdout")).unwrap() == bytes);

    assert_eq!(rig.run("-n 2", "[ $MUSTER_RANK = 0 ] || cat data"), 0);
    let tagged =
        bytes.split(|&byte| byte == b'\n').flat_map(|line| [b"[1] ", line, b"\n"].concat());
    assert!(fs::read(rig.path("stdout")).unwrap() == tagged.collect::<Vec<u8>>());
}

#[test]
fn a_prompt_appears_at_once_and_can_be_answered() {
    let rig = new_rig();
    let script = "[ $MUSTER_RANK = 0 ] || { printf 'name? '; read name; echo hello $name; }";
    let mut job = rig.spawn(rig.muster("-n 2", script).stdin(Stdio::piped()));
    rig.wait_for_text("stdout", "[1] name? ");
    io::Write::write_all(&mut job.child.stdin.take().unwrap(), b"you\n").unwrap();
    assert_eq!(job.finish(), 0);
    assert_eq!(rig.read("stdout"), "[1] name? hello you\n");
}

#[test]
fn only_the_bar_of_rank_0_is_drawn_and_at_once() {
    let rig = new_rig();
    let job = rig.start("-n 2", r"printf '\r10%%'; await go; printf '\r99%%\n'");
    rig.wait_for_text("stdout", "\r[0] 10%");
    rig.touch("go");
    assert_eq!(job.finish(), 0);
    let stdout = rig.read("stdout");
    assert!(stdout.contains("[0] 99%\n") && stdout.contains("[1] 99%\n"), "{stdout:?}");
    assert!(!stdout.contains("[1] 10%"), "{stdout:?}");
}

#[test]
fn an_endless_line_and_a_slow_reader_cost_no_memory_and_lose_nothing() {
    const SIZE: u64 = 100_000_000;
    let rig = new_rig();
    let script =
        format!("ready; await go; [ $MUSTER_RANK = 0 ] || head -c {SIZE} /dev/zero; await done");
    let mut job = rig.spawn(rig.muster("-n 2", &script).stdout(Stdio::piped()));
    rig.wait_until_ready(2);
    let supervisor = job.supervisor();
    let peak_kib = || status_field(supervisor, "VmHWM").parse::<u64>().unwrap();
    let before = peak_kib();
    rig.touch("go");
    std::thread::sleep(std::time::Duration::from_millis(500));
    let mut stdout = job.child.stdout.take().unwrap();
    let most = io::copy(&mut (&mut stdout).take(SIZE - 1_000_000), &mut io::sink()).unwrap();
    assert!(peak_kib() - before < 16 * 1024, "it grew from {before} to {} KiB", peak_kib());
    rig.touch("done");
    let rest = io::copy(&mut stdout, &mut io::sink()).unwrap();
    assert_eq!((most + rest, job.finish()), (SIZE + "[1] \n".len() as u64, 0));
}

#[test]
fn a_reader_that_comes_late_gets_everything() {
    let rig = new_rig();
    let mut job = rig.spawn(rig.muster("-n 2", "seq 20000; ready").stdout(Stdio::piped()));
    rig.wait_until_ready(2);
    rig.wait_until("the workers to go", || rig.worker_processes().is_empty());
    let output = io::read_to_string(job.child.stdout.take().unwrap()).unwrap();
    assert_eq!(job.finish(), 0);
    assert_counted(&output, 2, 20_000);
}

#[test]
fn a_blocked_destination_delays_neither_a_signal_nor_a_failure() {
    let script = "trap 'echo saving; exit 0' TERM; yes | tee /dev/stderr & ready; \
        await fail.$MUSTER_RANK; exit 7";
    for status in [0, 7] {
        let (rig, (reader, writer)) = (new_rig(), io::pipe().unwrap());
        let mut command = rig.muster("-n 2 --shutdown-timeout 1h", script);
        let job = rig.spawn(command.stdout(writer.try_clone().unwrap()).stderr(writer));
        rig.wait_until_ready(2);
        rig.wait_until("a full pipe", || rustix::io::ioctl_fionread(&reader).unwrap() > 30_000);
        match status {
            0 => job.signal(Signal::TERM),
            _ => rig.touch("fail.1"),
        }
        assert_eq!(job.finish(), status);
    }
}

#[test]
fn a_closed_or_full_destination_is_reported_once_and_the_job_goes_on() {
    let closed = Stdio::from(io::pipe().unwrap().1);
    let full = Stdio::from(File::create("/dev/full").unwrap());
    for destination in [closed, full] {
        let rig = new_rig();
        let job = rig.spawn(rig.muster("-n 2", "seq 100000 && ready").stdout(destination));
        assert_eq!(job.finish(), 0);
        assert!(rig.has("ready.0") && rig.has("ready.1"));
        assert_eq!(rig.read("stderr").matches("cannot write to stdout").count(), 1);
    }
}

#[test]
fn the_log_directory_keeps_each_rank_and_attempt_in_full() {
    let rig = new_rig();
    let flags = "-n 2 --log-dir logs --rdzv-id job --max-restarts 1 --ranks-filter 0 \
        --duplicate-stderr-filters warn,,ing";
    let script = r#"printf "\r1\r2 $MUSTER_ATTEMPT"; printf 'warn\nwarn,ing\n' >&2
        : > $MUSTER_ATTEMPT.$MUSTER_RANK; await $MUSTER_ATTEMPT.0 $MUSTER_ATTEMPT.1
        [ $MUSTER_ATTEMPT = 1 ]"#;
    assert_eq!(rig.run(flags, script), 0);
    assert!(!rig.read("stdout").contains("[1]") && rig.read("stdout").contains("[0] 2 1"));
    let runs = || fs::read_dir(rig.path("logs")).unwrap().map(|entry| entry.unwrap().path());
    let run = runs().next().unwrap().display().to_string();
    rig.assert_said(&run);
    for (attempt, rank) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
        let directory = format!("{run}/attempt_{attempt}/{rank}");
        assert_eq!(rig.read(&format!("{directory}/stdout.log")), format!("\r1\r2 {attempt}"));
        assert_eq!(rig.read(&format!("{directory}/stderr.log")), "warn\nwarn,ing\n");
    }
    let filtered = rig.sorted_lines(&format!("{run}/attempt_1/filtered_stderr.log"));
    assert_eq!(filtered, ["[0] warn,ing", "[1] warn,ing"]);

    assert_eq!(rig.run("--log-dir logs --rdzv-id job", ":"), 0);
    assert_eq!(runs().count(), 2, "a second run leaves the first one's logs alone");
}

#[test]
fn more_workers_than_the_soft_limit_on_files_can_run() {
    let rig = new_rig();
    let mut shell = rig.program("sh");
    shell.args(["-c", r#"ulimit -Sn 64; exec "$@""#, "sh", crate::rig::MUSTER]);
    assert_eq!(rig.spawn(shell.args(rig.arguments("-n 100", "seq 3"))).finish(), 0);
    assert_counted(&rig.read("stdout"), 100, 3);
}
