//! Jobs under a `Supervisor`. Each test starts copies of this program, which `play` the nodes.

use std::ffi::OsString;
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::sync::Mutex;
use std::time::{Duration, SystemTime};
use std::{env, fs, io};

use muster_runtime::exchange::{SOCKET_VARIABLE, exchange};
use muster_runtime::fork::Template;
use muster_runtime::link::Meeting;
use muster_runtime::output::{Logs, Voice};
use muster_runtime::process::{Exit, Process, Signal};
use muster_runtime::supervisor::{Caller, Ending, Fate, Options, Policy, Supervisor, Worker};

use crate::link::{free_port, meeting, seat};
use crate::{ROLE, assert_contains, finish, start};

pub const TESTS: crate::Tests = &[
    ("a_job_is_set_up_and_restarted", a_job_is_set_up_and_restarted),
    ("an_outcome_is_told_from_its_fields", an_outcome_is_told_from_its_fields),
    ("each_ending_has_its_status", || drop(finish(start("endings")))),
    ("workers_are_forked_under_a_caller", workers_are_forked_under_a_caller),
    ("two_nodes_restart_together", || on_two_nodes("restart-together")),
    ("a_node_withdraws_for_both", || on_two_nodes("withdraw")),
    ("an_absence_ends_with_the_hint", || drop(finish(start("wait-in-vain")))),
];

const SECRET: &str = "hunter2";

pub fn play(role: &[&str]) {
    let node = |index: &str, port: &str| meeting(index.parse().unwrap(), port.parse().unwrap());
    match *role {
        ["restart"] => restart(),
        ["edit-outcome"] => edit_outcome(),
        ["endings"] => endings(),
        ["fork"] => fork(),
        ["restart-together", index, port] => restart_together(node(index, port)),
        ["withdraw", index, port] => withdraw(node(index, port)),
        ["wait-in-vain"] => wait_in_vain(),
        ["exchange", rank] => exchange_ranks(rank.parse().unwrap()),
        _ => panic!("{role:?} is no role"),
    }
}

/// A supervisor whose messages go to stderr.
fn supervisor() -> Supervisor {
    struct Writer(Voice);

    impl io::Write for Writer {
        fn write(&mut self, message: &[u8]) -> io::Result<usize> {
            self.0.say(&String::from_utf8_lossy(message));
            Ok(message.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    let supervisor = Supervisor::split().unwrap();
    tracing_subscriber::fmt().with_writer(Mutex::new(Writer(supervisor.voice()))).init();
    supervisor
}

/// They allow one restart.
fn options() -> Options {
    Options { host: "birch".into(), policy: meeting(0, 0).policy, ..Options::default() }
}

fn shell(script: &str) -> Process {
    Process { argv: ["sh", "-c", script].map(OsString::from).into(), ..Process::default() }
}

fn workers(scripts: &[&str]) -> Result<Vec<Worker>, String> {
    Ok((0..).zip(scripts).map(|(rank, script)| Worker::new(rank, rank, shell(script))).collect())
}

fn a_job_is_set_up_and_restarted() {
    let (stdout, stderr) = finish(start("restart"));
    assert_eq!(stdout, "[0] loss 2\n[0] loss 1\n");
    for part in ["prepared\n", "rank 1 on birch exited with status 3", "succeeded after 2 attempts"]
    {
        assert_contains(&stderr, part);
    }
}

fn restart() {
    let (mut supervisor, before) = (supervisor(), SystemTime::now() - Duration::from_secs(1));
    let directory = supervisor.make_scratch_directory().unwrap().join("logs");
    let options = Options {
        logs: Some(Logs { directory: directory.clone(), ..Logs::default() }),
        metrics: vec![r"loss=loss (\d)".parse().unwrap()],
        ..options()
    };
    let step = supervisor.set_up(shell("echo prepared"), &options);
    assert_eq!((step.ending, step.status, step.cause()), (Ending::Succeeded, 0, None));

    let outcome = supervisor.run(&options, |attempt| match attempt {
        0 => workers(&["exec sleep 600", "echo oops >&2; exit 3"]),
        _ => workers(&["echo loss 2; echo loss 1", "true"]),
    });
    outcome.announce();
    assert_eq!((outcome.ending, outcome.status, &outcome.error), (Ending::Succeeded, 0, &None));
    let [first, second] = &outcome.attempts[..] else { panic!("{outcome:?}") };
    assert_eq!((first.number, first.ending, first.status), (0, Ending::Failed, 3));
    assert_eq!((second.number, second.ending, second.status), (1, Ending::Succeeded, 0));
    assert!(before < first.started && first.started < second.started);
    let stopped = Fate { exit: Some(Exit::Signal(Signal::TERM)), stopped: true };
    let failed = Fate { exit: Some(Exit::Code(3)), stopped: false };
    assert_eq!(first.workers.iter().map(|it| it.fate).collect::<Vec<_>>(), [stopped, failed]);
    let failure = first.failure.as_ref().unwrap();
    assert_eq!((&*failure.host, failure.worker.rank, failure.worker.fate), ("birch", 1, failed));
    assert_eq!(failure.lines, ["oops"]);
    assert!(outcome.failure().is_none());
    assert_eq!((outcome.metrics[0].count, outcome.metrics[0].last_number()), (2, Some(1.0)));

    // The log is written by another thread, which the job's end waits for only briefly.
    let (log, limit) = (directory.join("attempt_0/1/stderr.log"), before + crate::link::LIMIT);
    while fs::read_to_string(&log).ok().as_deref() != Some("oops\n") {
        assert!(SystemTime::now() < limit, "{} was not written", log.display());
        std::thread::sleep(Duration::from_millis(10));
    }
}

fn an_outcome_is_told_from_its_fields() {
    let (_, stderr) = finish(start("edit-outcome"));
    assert_contains(
        &stderr,
        "rank 0 on elm (GPU 7) exited with status 3 after 1m01s\ncause: Boom\n",
    );
    assert_contains(&stderr, "news: told by the caller");
}

fn edit_outcome() {
    let (mut supervisor, options) =
        (supervisor(), Options { policy: Policy::default(), ..options() });
    let step = supervisor.set_up(shell("echo missing; exit 2"), &options);
    let cause = "missing\na set-up step on birch exited with status 2\nmissing";
    assert_eq!((step.ending, step.cause().as_deref()), (Ending::Failed, Some(cause)));

    let mut outcome = supervisor.run(&options, |_| workers(&["echo oops; exit 3"]));
    assert_eq!(outcome.cause().unwrap(), "oops\nrank 0 on birch exited with status 3\noops");
    outcome.attempts[0].duration = Duration::from_secs(61);
    let failure = outcome.attempts[0].failure.as_mut().unwrap();
    (failure.host, failure.message) = ("elm".into(), Some("Boom".into()));
    failure.worker.device = Some("GPU 7".into());
    outcome.announce();
    outcome.error = Some("told by the caller".into());
    outcome.announce();
    assert_eq!(outcome.cause().unwrap(), "Boom\ntold by the caller\noops");
    (outcome.ending, outcome.error) = (Ending::TimedOut, None);
    assert_contains(&outcome.cause().unwrap(), "timed out");
    outcome.status = 0;
    assert_eq!(outcome.cause(), None);
}

fn endings() {
    let mut supervisor = supervisor();
    let refusal = "no plan\n".repeat(100);
    let refused = supervisor.run(&options(), |_| Err(refusal.clone()));
    assert_eq!(
        (refused.ending, refused.status, refused.error),
        (Ending::Aborted, 125, Some(refusal))
    );
    assert!(refused.attempts.is_empty());

    let absent = Process { argv: vec!["/no/such/program".into()], ..Process::default() };
    let unstarted = supervisor.run(&options(), |_| Ok(vec![Worker::new(0, 0, absent.clone())]));
    assert_eq!((unstarted.status, unstarted.attempts.len()), (127, 1));
    assert!(!unstarted.failure().unwrap().has_started);

    let policy = Policy { hang_timeout: Some(Duration::from_millis(50)), ..Policy::default() };
    let hung = supervisor.run(&Options { policy, ..options() }, |_| workers(&["exec sleep 600"]));
    assert_eq!((hung.ending, hung.status, hung.error), (Ending::Hung, 124, None));

    let stopped = supervisor.run(&options(), |_| workers(&["kill -TERM $PPID; exec sleep 600"]));
    assert_eq!((stopped.ending, stopped.status), (Ending::Stopped(Signal::TERM), 143));
    assert_eq!((&stopped.error, &stopped.attempts[0].error), (&None, &None));
    assert!(supervisor.withdraw(Ending::Aborted, "there is nobody to tell", &options()).is_none());
}

fn workers_are_forked_under_a_caller() {
    assert_eq!(finish(start("fork")).0, "[0] True\n");
}

fn fork() {
    let (lifeline, _callers_end) = UnixStream::pair().unwrap();
    let mut supervisor = Supervisor::under(Caller { lifeline, fork_server: None }).unwrap();
    supervisor.make_scratch_directory().unwrap();
    let argv = ["python3", "-c", "import sys; print('colorsys' in sys.modules)"];
    let process = Process { argv: argv.map(OsString::from).into(), ..Process::default() };
    let template = Template::of(&[&process], "python3".as_ref()).unwrap();
    let step = supervisor.preload(template, &["colorsys".into()], &options()).unwrap().unwrap();
    assert_eq!(step.ending, Ending::Succeeded);
    assert!(supervisor.template().is_some());
    let outcome = supervisor.run(&options(), |_| Ok(vec![Worker::new(0, 0, process.clone())]));
    assert_eq!(outcome.ending, Ending::Succeeded);
}

fn on_two_nodes(role: &str) {
    let port = free_port();
    for node in [0, 1].map(|index| start(&format!("{role} {index} {port}"))) {
        finish(node);
    }
}

/// Gives a supervisor that is seated and hides the secret, and its node's number.
fn join(meeting: Meeting) -> (Supervisor, u32) {
    let (mut supervisor, index) = (supervisor(), meeting.card.index.unwrap());
    assert_eq!(supervisor.call_roll(meeting, "", &options()).unwrap(), seat(index));
    // The `Rc` makes it a closure that is not `Send`.
    let secret = Rc::new(SECRET);
    supervisor.censor_with(move |text| text.replace(*secret, "***"));
    (supervisor, index)
}

fn restart_together(meeting: Meeting) {
    let (mut supervisor, rank) = join(meeting);
    assert_eq!(supervisor.set_up(shell("true"), &options()).ending, Ending::Succeeded);
    let outcome = supervisor.run(&options(), |attempt| {
        let process = match (attempt, rank) {
            (0, 0) => shell("exec sleep 600"),
            (0, _) => shell(&format!("echo key {SECRET}; exit 3")),
            _ => Process {
                argv: vec![env::current_exe().unwrap().into()],
                set: vec![(ROLE.into(), format!("exchange {rank}").into())],
                unset: Vec::new(),
                directory: None,
            },
        };
        Ok(vec![Worker::new(rank, 0, process)])
    });
    assert_eq!((outcome.ending, outcome.attempts.len()), (Ending::Succeeded, 2), "{outcome:?}");
    let (first, failure) = (&outcome.attempts[0], outcome.attempts[0].failure.as_ref().unwrap());
    assert_eq!((first.ending, first.status, &first.error), (Ending::Failed, 3, &None));
    assert_eq!((failure.worker.rank, &failure.lines[..]), (1, &["key ***".to_owned()][..]));
}

fn exchange_ranks(rank: u32) {
    let (address, label) = (env::var(SOCKET_VARIABLE).unwrap(), "ranks".parse().unwrap());
    let values = exchange(&address, rank, label, rank.to_string().into()).unwrap();
    assert_eq!(values, [(0, b"0".into()), (1, b"1".into())]);
}

fn withdraw(meeting: Meeting) {
    let (mut supervisor, index) = join(meeting);
    if index == 1 {
        let words = format!("{SECRET} was refused");
        return assert!(supervisor.withdraw(Ending::Aborted, &words, &options()).is_none());
    }
    let outcome = supervisor.run(&options(), |_| workers(&["exec sleep 600"]));
    assert_eq!((outcome.ending, outcome.status), (Ending::Aborted, 125));
    assert_eq!(outcome.error.unwrap(), "node 1 (host-1) could not go on: *** was refused");
}

fn wait_in_vain() {
    let meeting = Meeting { join_timeout: Duration::from_millis(100), ..meeting(0, free_port()) };
    let outcome = supervisor().call_roll(meeting, "Start node 1.", &options()).unwrap_err();
    assert_eq!((outcome.ending, outcome.status), (Ending::Aborted, 125));
    let cause = outcome.cause().unwrap();
    assert!(cause.starts_with("--join-timeout ran out: "), "{cause}");
    assert!(cause.ends_with("\nStart node 1."), "{cause}");
}
