//! The variables from which torchrun takes its flags' defaults. Those that describe the nodes are
//! for the platform to read.

use muster_sdk::{Pairs, Refusal, Request, Surroundings, excerpt, parse_number};

/// How far a value is checked here, where a refusal can name its variable. muster checks the rest.
#[derive(Clone, Copy)]
enum Kind {
    Text,
    Number,
    WorkerCount,
    /// A whole number, of which 0 is off.
    Switch,
}

const OPTIONS: [(&str, Kind); 18] = [
    ("nproc-per-node", Kind::WorkerCount),
    ("max-restarts", Kind::Number),
    ("shutdown-timeout", Kind::Number),
    ("signals-to-handle", Kind::Text),
    ("role", Kind::Text),
    ("rdzv-id", Kind::Text),
    ("start-method", Kind::Text),
    ("no-python", Kind::Switch),
    ("run-path", Kind::Switch),
    ("virtual-local-rank", Kind::Switch),
    ("log-dir", Kind::Text),
    ("redirects", Kind::Text),
    ("tee", Kind::Text),
    ("log-line-prefix-template", Kind::Text),
    ("local-ranks-filter", Kind::Text),
    ("duplicate-stdout-filters", Kind::Text),
    ("duplicate-stderr-filters", Kind::Text),
    ("event-log-handler", Kind::Text),
];

/// Variables with names of their own. They give way to `PET_*`.
const OTHERS: [(&str, Kind, &str); 4] = [
    ("python", Kind::Text, "PYTHON_EXEC"),
    ("shutdown-timeout", Kind::Number, "TORCH_ELASTIC_SHUTDOWN_TIMEOUT"),
    ("log-line-prefix-template", Kind::Text, "TORCHELASTIC_LOG_LINE_PREFIX_TEMPLATE"),
    ("seed", Kind::Number, "PL_GLOBAL_SEED"),
];

pub fn from_variables(node: &dyn Surroundings, request: &Request) -> Result<Pairs, Refusal> {
    let pets = OPTIONS.map(|(option, kind)| {
        (option, kind, format!("PET_{}", option.replace('-', "_").to_uppercase()))
    });
    let others = OTHERS.map(|(option, kind, variable)| (option, kind, variable.into()));
    let mut defaults = Pairs::new();
    for (option, kind, variable) in pets.into_iter().chain(others) {
        let is_open = defaults.iter().all(|(chosen, _)| chosen != option);
        match read(node, &variable, kind) {
            Ok(Some(value)) if is_open => defaults.push((option.into(), value)),
            Err(refusal) if is_open && request.option(option).is_none() => return Err(refusal),
            _ => {}
        }
    }
    Ok(defaults)
}

pub fn is_on(node: &dyn Surroundings, variable: &str) -> Result<bool, Refusal> {
    Ok(read(node, variable, Kind::Switch)?.is_some())
}

/// `None` if the variable is unset, empty or off.
fn read(node: &dyn Surroundings, variable: &str, kind: Kind) -> Result<Option<String>, Refusal> {
    let Some(text) = node.variable(variable).filter(|text| !text.is_empty()) else {
        return Ok(None);
    };
    match kind {
        Kind::Text => Ok(Some(text)),
        Kind::Number => Ok(Some(parse_number::<u32>(variable, &text)?.to_string())),
        Kind::Switch => Ok((parse_number::<i64>(variable, &text)? != 0).then(|| "true".into())),
        Kind::WorkerCount => match (text.trim(), text.trim().parse::<u32>()) {
            (count @ ("auto" | "gpu" | "cpu"), _) | (count, Ok(1..)) => Ok(Some(count.into())),
            _ => Err(Refusal::new(
                variable,
                format!("{} is not a number of workers", excerpt(&text)),
                "Give a number from 1, `gpu`, `cpu` or `auto`.",
            )),
        },
    }
}
