//! What each of NVIDIA's Xid errors means, after its catalogue of them.

/// What an error says about its GPU, from the mildest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Severity {
    /// It is worth knowing, and explains no failure.
    Note,
    /// The program is to blame or the error was contained, so a restart in place is right.
    Recoverable,
    /// The GPU is bad if the attempt has failed.
    Suspect,
    /// No further attempt should start on it.
    Bad,
    /// No further attempt should start on it, and the running one cannot go on.
    Fatal,
}

/// The severity, and a clause that follows the GPU's name.
pub(super) fn interpret(xid: u64) -> (Severity, String) {
    let (severity, meaning) = match xid {
        13 => (Severity::Recoverable, "had an exception, which is usually the program's fault"),
        31 => (
            Severity::Recoverable,
            "was given a bad memory address, which is usually the program's fault",
        ),
        43 => (
            Severity::Recoverable,
            "stopped a program after a fault, which is usually the program's own",
        ),
        94 => (Severity::Recoverable, "had a memory error, and contained it"),
        45 => (Severity::Note, "cleaned up after another error or a killed program"),
        63 => (Severity::Note, "has retired a row of its memory"),
        92 => (Severity::Note, "corrects many memory errors"),
        154 => (Severity::Note, "has had its recovery action changed"),
        74 | 144..=150 => (Severity::Suspect, "had an NVLink error"),
        64 => (Severity::Bad, "could not retire a row of its memory"),
        46 | 62 | 109 | 110 | 136 | 143 | 155 | 156 | 158 => {
            (Severity::Bad, "had a hardware or firmware error, and needs a reset")
        }
        48 | 95 | 140 => (Severity::Fatal, "had an uncorrectable memory error"),
        79 => (Severity::Fatal, "has fallen off the bus"),
        119 | 120 => (Severity::Fatal, "has firmware that no longer answers"),
        _ => (Severity::Recoverable, "reported an error that muster does not know"),
    };
    (severity, format!("{meaning} (Xid {xid})"))
}
