use fastrand::Rng;

use super::*;

const LIMIT: usize = 65_536;

#[test]
fn lists_expand_as_scontrol_expands_them() {
    for (text, names) in [
        ("n[8-11]", "n8 n9 n10 n11"),
        ("n[098-100]", "n098 n099 n100"),
        ("n[01-3]", "n01 n02 n03"),
        ("n[001-2,10],n[0-01]", "n001 n002 n10 n0 n1"),
        ("n[3,1]", "n3 n1"),
        ("n1,n1", "n1 n1"),
        ("[1-2]", "1 2"),
        ("a,,b c\td", "a b c d"),
        ("r[1-2]n[01-02]", "r1n01 r1n02 r2n01 r2n02"),
        ("a[1-2]b[1-2]c[1-2]", "a1b1c1 a1b1c2 a2b1c1 a2b1c2 a1b2c1 a1b2c2 a2b2c1 a2b2c2"),
        ("n[1-2]-ib", "n1-ib n2-ib"),
        ("", ""),
    ] {
        assert_eq!(expand(text, LIMIT).unwrap().join(" "), names, "{text}");
    }
}

#[test]
fn each_fault_has_its_error() {
    let refuses = |error, texts: &[&str]| {
        for text in texts {
            assert_eq!(expand(text, LIMIT), Err(error), "{text}");
        }
    };
    refuses(Error::Unbalanced, &["n[1-2", "n1-2]", "n[[1-2]]", "n[1]]", "]n[1]", "n[1,m[2]"]);
    refuses(Error::NotANumber, &["n[]", "n[a-c]", "n[1,,2]", "n[1-2-3]", "n[1-]", "n[-1]"]);
    refuses(Error::NotANumber, &["n[+1]", "n[1, 2]", "n[18446744073709551616]"]);
    refuses(Error::Backward, &["n[3-1]"]);
    refuses(Error::LongName, &[&"n".repeat(254), &format!("n[{}-9]", "0".repeat(253))]);
    refuses(Error::TooMany(LIMIT), &["n[1-65537]", "n[1-99999999999]", "a,n[1-65536]"]);
    refuses(Error::TooMany(LIMIT), &["n[0-18446744073709551615]", &"[0-9]".repeat(200)]);
}

#[test]
fn the_limits_themselves_are_allowed() {
    assert_eq!(expand("r[1-256]n[1-256]", LIMIT).unwrap().len(), LIMIT);
    assert_eq!(expand(&format!("{}[9-10]", "n".repeat(251)), 2).unwrap()[1].len(), 253);
}

/// A bracket and the numbers that it stands for.
fn random_bracket(rng: &mut Rng) -> (String, Vec<String>) {
    let (mut ranges, mut numbers) = (Vec::new(), Vec::new());
    for _ in 0..rng.usize(1..4) {
        // Near a power of ten, where the padding runs out.
        let low = 10_u64.pow(rng.u32(0..19)).saturating_sub(rng.u64(0..4));
        let (high, width) = (low + rng.u64(0..4), rng.usize(0..6));
        numbers.extend((low..=high).map(|number| format!("{number:0width$}")));
        ranges.push(match low == high && rng.bool() {
            true => format!("{low:0width$}"),
            false => format!("{low:0width$}-{high}"),
        });
    }
    (format!("[{}]", ranges.join(",")), numbers)
}

/// An entry and its names, which are multiplied out a bracket at a time.
fn random_pattern(rng: &mut Rng) -> (String, Vec<String>) {
    let mut text = String::from("n");
    let mut names = vec![text.clone()];
    for remaining in (0..rng.usize(0..4)).rev() {
        let (bracket, numbers) = random_bracket(rng);
        let tail = rng.choice(["", "x", "-a100-", ".ib0"]).unwrap();
        text += &(bracket + tail);
        let join = |stem: &String, number: &String| format!("{stem}{number}{tail}");
        names = match remaining {
            0 => names.iter().flat_map(|stem| numbers.iter().map(|n| join(stem, n))).collect(),
            _ => numbers.iter().flat_map(|n| names.iter().map(|stem| join(stem, n))).collect(),
        };
    }
    (text, names)
}

fn random_list(rng: &mut Rng) -> (String, Vec<String>) {
    let (patterns, names): (Vec<_>, Vec<_>) =
        (0..rng.usize(1..5)).map(|_| random_pattern(rng)).unzip();
    (patterns.join(rng.choice([",", " ", ", ", ",,"]).unwrap()), names.concat())
}

#[test]
fn a_random_list_gives_its_names_at_its_exact_limit_and_none_below() {
    for seed in 0..1_000 {
        let (text, names) = random_list(&mut Rng::with_seed(seed));
        let short = names.len() - 1;
        assert_eq!(expand(&text, short), Err(Error::TooMany(short)), "seed {seed}: {text}");
        assert_eq!(expand(&text, names.len()), Ok(names), "seed {seed}: {text}");
    }
}

#[test]
fn a_damaged_list_is_refused_or_gives_plain_names_within_the_limits() {
    let mut accepted = 0;
    for seed in 0..3_000 {
        let rng = &mut Rng::with_seed(seed);
        let mut letters: Vec<_> = random_list(rng).0.chars().collect();
        for _ in 0..rng.usize(1..4) {
            let start = rng.usize(0..=letters.len());
            let end = letters.len().min(start + rng.usize(0..2));
            letters.splice(start..end, rng.choice(['[', ']', ',', '-', '0', '9', ' ', 'é']));
        }
        let text = String::from_iter(letters);
        let Ok(names) = expand(&text, 500) else { continue };
        accepted += 1;
        assert!(names.len() <= 500, "seed {seed}: {text}");
        assert!(names.iter().all(|name| !name.contains(['[', ']', ',', ' '])), "seed {seed}");
        assert_eq!(expand(&names.join(","), 500), Ok(names), "seed {seed}: {text}");
    }
    assert!((300..2_700).contains(&accepted), "the damage should test both outcomes: {accepted}");
}
