use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

/// A console with ranks 0 to 2, and a clock.
struct Bench {
    console: Console,
    now: Instant,
    out: Vec<u8>,
}

impl Bench {
    fn new(is_terminal: bool) -> Self {
        let mut console = Console::new(is_terminal);
        for rank in 0..3 {
            console.add(Style::Lines { tag: format!("[{rank}] ").into(), draws_bars: rank == 0 });
        }
        Self { console, now: Instant::now(), out: Vec::new() }
    }

    fn write(&mut self, rank: usize, data: impl AsRef<[u8]>) -> &mut Self {
        self.console.write(rank, data.as_ref(), self.now);
        self
    }

    /// Lets time pass, waking only when the console asks to be woken.
    fn wait(&mut self, time: Duration) -> &mut Self {
        let end = self.now + time;
        for _ in 0..100 {
            let Some(due) = self.console.deadline().filter(|&due| due <= end) else {
                self.now = end;
                return self;
            };
            self.now = self.now.max(due);
            self.console.tick(self.now);
        }
        panic!("the console keeps asking to be woken");
    }

    fn pause(&mut self) -> &mut Self {
        self.wait(PROMPT_DELAY)
    }

    fn bytes(&mut self) -> &[u8] {
        self.out.extend(self.console.take());
        &self.out
    }

    fn text(&mut self) -> &str {
        str::from_utf8(self.bytes()).unwrap()
    }
}

#[test]
fn a_prompt_shows_and_others_wait_for_its_line_to_end() {
    let mut bench = Bench::new(false);
    assert_eq!(bench.write(1, "name? ").pause().text(), "[1] name? ");
    assert_eq!(bench.write(0, "other\n").pause().text(), "[1] name? ");
    assert_eq!(bench.write(1, "ok\n").text(), "[1] name? ok\n[0] other\n");
}

#[test]
fn a_line_that_keeps_others_waiting_is_repeated_whole() {
    let mut bench = Bench::new(false);
    bench.write(1, "loading").pause().write(0, "other\n").wait(MAX_CURSOR_WAIT).write(1, " done\n");
    assert_eq!(bench.text(), "[1] loading\n[0] other\n[1] loading done\n");
}

#[test]
fn a_line_cut_by_buffered_stdio_is_no_prompt() {
    assert_eq!(Bench::new(false).write(0, [b'x'; STDIO_BLOCK]).wait(MAX_CURSOR_WAIT).text(), "");
}

#[test]
fn only_the_bar_of_rank_0_is_drawn() {
    let mut bench = Bench::new(false);
    for frame in ["\r1%", "\r2%", "\r3%"] {
        bench.write(0, frame).write(1, frame).pause();
    }
    assert_eq!(bench.text(), "\r[0] 1%\r[0] 2%\r[0] 3%");
    assert_eq!(bench.write(0, "\n").write(1, "\n").text(), "\r[0] 1%\r[0] 2%\r[0] 3%\n[1] 3%\n");
}

#[test]
fn on_a_terminal_lines_pass_above_the_bar() {
    let mut bench = Bench::new(true);
    bench.write(0, "1%\r").pause().write(2, "news\n").pause().write(0, "2%\r");
    assert_eq!(bench.text(), "[0] 1%\r\r\x1b[K[2] news\n[0] 1%\r[0] 2%\r");
}

#[test]
fn binary_data_and_crlf_pass_unchanged() {
    let mut bench = Bench::new(false);
    bench.write(1, b"\0\r\xff\ra").pause().write(1, b"\n").write(1, "dos\r").pause().write(1, "\n");
    assert_eq!(bench.bytes(), b"[1] \0\r\xff\ra\n[1] dos\r\n");
}

#[test]
fn an_endless_line_or_bar_is_not_held() {
    for (rank, piece) in [(0, "x"), (1, "x"), (0, "\r50%"), (1, "\r50%")] {
        let mut bench = Bench::new(false);
        for _ in 0..20 {
            bench.write(rank, piece.repeat(60_000 / piece.len()));
            assert!(bench.console.has_room(rank));
        }
        bench.console.close_all(bench.now);
        let kept = bench.bytes().iter().filter(|&&byte| byte == b'x').count();
        assert_eq!(kept, if piece == "x" { 20 * 60_000 } else { 0 });
    }
}

#[test]
fn own_words_start_on_a_line_of_their_own() {
    let mut bench = Bench::new(false);
    let lone = bench.console.add(Style::Verbatim);
    bench.write(lone, "a\rb").console.say("muster: hello\n", Instant::now());
    assert_eq!(bench.text(), "a\rb\nmuster: hello\n");
}

/// Writes by rank, each with the milliseconds that follow it.
fn writes(alphabet: &str) -> impl Strategy<Value = Vec<(usize, String, u64)>> + use<> {
    let text = prop::string::string_regex(&format!("[{alphabet}]{{1,6}}")).unwrap();
    prop::collection::vec((0..3usize, text, prop_oneof![Just(0), Just(45), Just(2500)]), 0..40)
}

/// What each rank wrote, and all that came out.
fn play(writes: &[(usize, String, u64)], is_terminal: bool) -> ([String; 3], String) {
    let (mut bench, mut written) = (Bench::new(is_terminal), <[String; 3]>::default());
    for (rank, text, pause) in writes {
        bench.write(*rank, text).wait(Duration::from_millis(*pause));
        written[*rank] += text;
    }
    bench.console.close_all(bench.now);
    (written, bench.text().to_owned())
}

fn lines_of(rank: usize, output: &str) -> Vec<&str> {
    output.lines().filter_map(|line| line.strip_prefix(&format!("[{rank}] "))).collect()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(6),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn without_long_pauses_each_rank_comes_out_exactly(mut writes in writes("ab\n")) {
        writes.iter_mut().for_each(|(.., pause)| *pause = (*pause).min(45));
        let (written, output) = play(&writes, false);
        for (rank, written) in written.iter().enumerate() {
            prop_assert_eq!(lines_of(rank, &output), written.lines().collect::<Vec<_>>());
        }
    }

    #[test]
    fn with_any_pauses_each_line_comes_out_whole_after_previews_of_it(writes in writes("ab\n")) {
        let (written, output) = play(&writes, false);
        for (rank, written) in written.iter().enumerate() {
            let mut expected = written.lines().peekable();
            for line in lines_of(rank, &output) {
                prop_assert!(expected.peek().is_some_and(|next| next.starts_with(line)));
                expected.next_if_eq(&line);
            }
            prop_assert_eq!(expected.next(), None);
        }
    }

    #[test]
    fn with_bars_no_text_is_untagged_or_mixed(writes in writes("x\r\n"), is_terminal: bool) {
        let own = |(rank, text, pause): (usize, String, u64)| {
            (rank, text.replace('x', &rank.to_string()), pause)
        };
        let (_, output) = play(&writes.into_iter().map(own).collect::<Vec<_>>(), is_terminal);
        for line in output.split("\r\x1b[K").flat_map(str::lines) {
            let Some(rank) = line.chars().find(char::is_ascii_digit) else { continue };
            let tag = format!("[{rank}] ");
            prop_assert!(line.trim_start_matches('\r').starts_with(&tag), "{line:?}");
            prop_assert!(line.replace(&tag, "").chars().all(|c| c == rank || c == '\r'), "{line:?}");
        }
    }
}
