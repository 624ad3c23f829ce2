//! What torch_xla needs under either of its runtimes, PJRT and XRT.

use muster_sdk::{
    Accelerator, CommandKind, Effects, EnvChange, File, Layout, Refusal, Request, Slot, Step,
    excerpt, lookup,
};
use tpu::VisibleChips;

/// The `precision` and `debug` settings.
pub struct Tuning<'a> {
    bf16: Option<bool>,
    debug: bool,
    log_directory: Option<&'a str>,
}

impl<'a> Tuning<'a> {
    /// Reads the settings, or refuses a value that they cannot have.
    pub fn read(request: &'a Request) -> Result<Self, Refusal> {
        let bf16 = request.setting("precision").map(|text| match text {
            "bf16" => Ok(true),
            "fp32" => Ok(false),
            _ => Err(Refusal::new(
                "--set precision",
                format!("{} is not a precision that torch_xla can be switched to", excerpt(text)),
                "Use bf16 or fp32.",
            )),
        });
        let log_directory = request.option("log-dir");
        Ok(Self { bf16: bf16.transpose()?, debug: request.switch("debug")?, log_directory })
    }

    /// One worker's variables. They are not shared ones, so that set-up steps go without.
    pub fn variables(&self, slot: &Slot) -> Vec<EnvChange> {
        let mut env = Vec::from_iter(self.bf16.map(|bf16| match bf16 {
            true => EnvChange::set("XLA_USE_BF16", 1, "--set precision=bf16"),
            false => EnvChange::unset("XLA_USE_BF16", "--set precision=fp32"),
        }));
        if self.debug {
            let reason = "--set debug=true";
            env.push(EnvChange::set("PT_XLA_DEBUG", 1, reason));
            // Hosts may share the directory, and torch_xla tells files apart by local ordinal only.
            env.extend(self.log_directory.map(|directory| {
                let path = format!("{directory}/xla-metrics-{}.txt", slot.rank);
                EnvChange::set("XLA_METRICS_FILE", path, reason)
            }));
        }
        env
    }

    /// Makes the directory of the metrics files, or says why there will be none.
    pub fn prepare(&self, effects: &mut Effects) {
        match self.log_directory {
            _ if !self.debug => {}
            Some(directory) => effects.files.push(File::directory(directory)),
            None => effects.notes.push("Add --log-dir DIR to keep torch_xla's metrics too.".into()),
        }
    }
}

/// Looks for the package where the script would, without the seconds that an import takes.
const FIND_PACKAGE: &str = "import importlib.util, os, sys; \
    sys.path[:0] = [os.path.dirname(os.path.realpath(script)) for script in sys.argv[1:]]; \
    sys.exit(importlib.util.find_spec('torch_xla') is None)";

/// A step that fails if the workers' Python lacks torch_xla.
///
/// There is none for a program such as a shell script, which may choose a Python of its own.
pub fn installation_check(request: &Request) -> Option<Step> {
    let (python, script) = match &request.command {
        None => (&request.python, None),
        Some(command) => match command.kind {
            CommandKind::Script => (&request.python, Some(&command.target)),
            CommandKind::Module => (&request.python, None),
            CommandKind::Program if is_python(&command.target) => (&command.target, None),
            CommandKind::Program => return None,
        },
    };
    Some(Step::new(
        "Looking for torch_xla",
        [python, "-c", FIND_PACKAGE].into_iter().chain(script.map(String::as_str)),
        format!(
            "torch_xla is not installed for {python}. Install it, name another interpreter with \
             --python, or choose another --framework."
        ),
    ))
}

fn is_python(program: &str) -> bool {
    let version = program.rsplit('/').next().and_then(|name| name.strip_prefix("python"));
    version.is_some_and(|version| version.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.'))
}

/// Refuses a count of workers that is neither one nor `all`, or not one when a chip was chosen.
pub fn require_one_or_all(layout: &Layout, all: u32, chip: Option<u32>) -> Result<(), Refusal> {
    let count = layout.local_world_size;
    let (cause, remedy) = match chip {
        _ if count == 1 => return Ok(()),
        None if count == all => return Ok(()),
        Some(chip) => (
            format!("{count} workers cannot share chip {chip}"),
            "Start 1, or drop --set tpu.chip.".into(),
        ),
        None if all == 1 => {
            (format!("{count} workers cannot share this host's one device"), "Start 1.".into())
        }
        None => (
            format!("torch_xla runs on one of this host's devices or on all, not on {count}"),
            format!("Start 1 or {all}."),
        ),
    };
    Err(Refusal::new("--nproc-per-node", cause, remedy))
}

/// Refuses a job that needs hidden chips: one of several hosts, or of more than `most` workers.
pub fn require_within(layout: &Layout, visible: &VisibleChips, most: u32) -> Result<(), Refusal> {
    let (hosts, workers) = (layout.node_count, layout.local_world_size);
    if hosts > 1 {
        return Err(visible.refuse(
            &format!("hides chips that this job of {hosts} hosts needs"),
            "Unset it to use the whole slice, or pass --nnodes 1 to run on those chips alone.",
        ));
    }
    if workers > most {
        let remedy = format!("Unset it, or pass --nproc-per-node {most}.");
        return Err(visible.refuse(&format!("leaves too few chips for {workers} workers"), remedy));
    }
    Ok(())
}

/// Refuses a slice whose hosts are split among containers, since torch_xla numbers a host's
/// processes and their chips from 0 in each.
pub fn require_whole_hosts(slice: &Accelerator) -> Result<(), Refusal> {
    if lookup(&slice.extra, tpu::SHARED_HOSTS).is_none() {
        return Ok(());
    }
    Err(Refusal::new(
        "TPU_PROCESS_ADDRESSES",
        "it puts several containers on a host, where torch_xla cannot start a process for each chip",
        "Give one container all the pod's chips, or use --set xla.spmd=true or --framework jax.",
    ))
}

/// Refuses a job whose nodes differ. torch_xla works out every rank from this node's count.
pub fn require_alike_nodes(layout: &Layout) -> Result<(), Refusal> {
    layout.imbalance.as_ref().map_or(Ok(()), |difference| {
        let cause = format!("torch_xla needs the same number on every node, but {difference}");
        Err(Refusal::new("--nproc-per-node", cause, "Give every node the same count."))
    })
}

/// Lines for the start-up log: the cores in use, of which each worker drives `cores`, and the
/// workers' ordinals, which torch_xla counts in cores.
pub fn roster(layout: &Layout, device: &str, cores: u32) -> Vec<String> {
    let (here, in_all) = (layout.local_world_size * cores, layout.world_size * cores);
    let unit =
        if matches!(device, "GPU" | "CUDA") { "GPU".into() } else { format!("{device} core") };
    let plural = if here == 1 { "" } else { "s" };
    let count = format!("Using {here} {unit}{plural} on this host, {in_all} in the job");
    let ordinals = |worker: u32| match cores {
        1 => format!("ordinal {worker}"),
        _ => format!("ordinals {} to {}", worker * cores, (worker + 1) * cores - 1),
    };
    let workers = layout.slots.iter().map(|&Slot { rank, local_rank, .. }| {
        format!("Worker {rank}: local {}, global {}", ordinals(local_rank), ordinals(rank))
    });
    [count].into_iter().chain(workers).collect()
}

#[cfg(test)]
mod tests {
    use muster_sdk::testing::layout;
    use muster_sdk::{Command, Endpoint, Topology};

    use super::*;

    #[test]
    fn ordinals_count_cores_not_workers() {
        let second_host = Topology::of_hosts("test", ["a", "b"].map(Endpoint::host), 1);
        let lines = roster(&layout(second_host, 4), "TPU", 2);
        assert_eq!(lines[0], "Using 8 TPU cores on this host, 16 in the job");
        assert_eq!(lines[2], "Worker 5: local ordinals 2 to 3, global ordinals 10 to 11");
    }

    #[test]
    fn a_program_is_checked_only_if_it_is_python_itself() {
        let checked = |program| {
            let command = Some(Command::new(CommandKind::Program, program, Vec::new()));
            installation_check(&Request { command, ..Request::default() })
        };
        assert_eq!(checked("/venv/bin/python3.11").unwrap().argv[0], "/venv/bin/python3.11");
        assert_eq!(checked("./python-wrapper.sh"), None);
    }

    #[test]
    fn nodes_that_differ_are_refused() {
        let imbalance = Some("b starts 1".into());
        let layout = Layout { imbalance, ..layout(Topology::alone("test", "a"), 4) };
        assert!(require_alike_nodes(&layout).unwrap_err().cause.ends_with("b starts 1"));
    }
}
