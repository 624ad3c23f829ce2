//! Slurm's hostlists.
#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(names) = hostlist::expand(text, 1_000) {
        assert!(names.len() <= 1_000);
        assert_eq!(hostlist::expand(&names.join(","), 1_000), Ok(names));
    }
});
