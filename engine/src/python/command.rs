//! Telling a Python interpreter's own flags from the program that it runs.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// Flags that take no value, and act on the server as they would on a worker.
const SWITCHES: &[u8] = b"bBdEIOPqRsSuv";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct PythonCommand {
    /// The interpreter and its flags.
    pub(crate) interpreter: Vec<OsString>,
    /// `SCRIPT`, `-m MODULE` or `-c CODE`, and then the arguments.
    pub(crate) program: Vec<OsString>,
}

impl PythonCommand {
    /// Takes the first word for an interpreter. `None` if it is given no program, or a flag such as
    /// `-i` that a fork cannot honour.
    pub(crate) fn parse(argv: &[OsString]) -> Option<Self> {
        let mut words = argv.iter().cloned();
        let mut interpreter = vec![words.next()?];
        let start = loop {
            let word = words.next()?;
            let Some(letters) = word.as_bytes().strip_prefix(b"-") else { break vec![word] };
            let count = letters.iter().take_while(|letter| SWITCHES.contains(letter)).count();
            let (switches, rest) = letters.split_at(count);
            interpreter.extend(switches.iter().map(|&letter| flag(letter)));
            let mut value = |attached: &[u8]| match attached {
                [] => words.next(),
                _ => Some(OsStr::from_bytes(attached).into()),
            };
            match *rest {
                [] if count > 0 => {}
                [letter @ (b'W' | b'X'), ref attached @ ..] => {
                    interpreter.extend([flag(letter), value(attached)?]);
                }
                [letter @ (b'm' | b'c'), ref attached @ ..] => {
                    break vec![flag(letter), value(attached)?];
                }
                _ => return None,
            }
        };
        Some(Self { interpreter, program: start.into_iter().chain(words).collect() })
    }

    /// Whether it has a flag that keeps Python from `PYTHONPATH` or from `sitecustomize`.
    pub(crate) fn ignores_search_path(&self) -> bool {
        self.interpreter[1..].iter().any(|word| b"EIS".map(flag).contains(word))
    }

    /// Whether the interpreter is `known`, or has a name such as `python3.12`.
    pub(crate) fn is_python(&self, known: &OsStr) -> bool {
        let program = &self.interpreter[0];
        let name = Path::new(program).file_name().and_then(OsStr::to_str).unwrap_or_default();
        let is_version = |rest: &str| rest.chars().all(|c| c.is_ascii_digit() || ".t".contains(c));
        program == known || name.strip_prefix("python").is_some_and(is_version)
    }
}

fn flag(letter: u8) -> OsString {
    OsStr::from_bytes(&[b'-', letter]).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Option<PythonCommand> {
        PythonCommand::parse(&line.split(' ').map(OsString::from).collect::<Vec<_>>())
    }

    #[test]
    fn the_program_begins_where_python_would_begin_it() {
        for (line, interpreter, program) in [
            ("python a.py -u -m x", "python", "a.py -u -m x"),
            ("python -uBm pkg -c", "python -u -B", "-m pkg -c"),
            ("python -X dev -Werror -mpkg", "python -X dev -W error", "-m pkg"),
            ("python -OO -c pass x", "python -O -O", "-c pass x"),
        ] {
            let command = parse(line).unwrap();
            assert_eq!(command.interpreter.join(OsStr::new(" ")), interpreter);
            assert_eq!(command.program.join(OsStr::new(" ")), program);
        }
        for line in ["python", "python -u", "python -", "python -i a.py", "python -m", "python -V"]
        {
            assert_eq!(parse(line), None, "{line}");
        }
    }

    #[test]
    fn python_is_known_by_name_or_by_being_the_chosen_interpreter() {
        let is_python = |line| parse(line).unwrap().is_python("./wrapper".as_ref());
        assert!(is_python("/v/bin/python3.13t a") && is_python("./wrapper a"));
        assert!(!is_python("sh -c a") && !is_python("./python-setup.sh a"));
    }
}
