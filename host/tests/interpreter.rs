//! Which Python runs a script, for a muster in and out of an environment.

mod support;

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};
use support::{Finished, MUSTER, finish, muster};
use tempfile::TempDir;

/// A directory of made-up environments, which is also where muster starts.
struct Machine(TempDir);

impl Machine {
    /// It is beside the binary, so that a hard link can stand in for a copy.
    fn new() -> Self {
        Self(tempfile::tempdir_in(PathBuf::from(MUSTER).parent().unwrap()).unwrap())
    }

    fn path(&self, relative: &str) -> String {
        self.0.path().canonicalize().unwrap().join(relative).to_str().unwrap().into()
    }

    fn new_file(&self, relative: &str) -> PathBuf {
        let path = PathBuf::from(self.path(relative));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    fn with_files(self, files: &[&str]) -> Self {
        files.iter().for_each(|file| fs::write(self.new_file(file), "").unwrap());
        self
    }

    fn with_venv(self, name: &str) -> Self {
        self.with_files(&[&format!("{name}/pyvenv.cfg"), &format!("{name}/bin/python3")])
    }

    fn with_binary(self, file: &str) -> Self {
        fs::hard_link(MUSTER, self.new_file(file)).unwrap();
        self
    }

    fn with_link(self, link: &str, target: &str) -> Self {
        symlink(target, self.new_file(link)).unwrap();
        self
    }

    /// Runs a shell line with the tests' usual variables. `$PWD` is this machine's directory.
    fn shell(&self, line: &str) -> Finished {
        let usual = muster(&[]);
        let variables = usual.get_envs().filter_map(|(name, value)| Some((name, value?)));
        let mut shell = Command::new("/bin/sh");
        finish(shell.args(["-c", line]).env_clear().envs(variables).current_dir(self.path("")))
    }

    /// The interpreter that a muster called in this way plans, relative to this directory.
    #[track_caller]
    fn python(&self, call: &str) -> String {
        let plan = self.shell(&format!("{call} plan --json train.py")).json();
        plan["workers"][0]["argv"][0].as_str().unwrap().replace(&self.path(""), "")
    }
}

fn installed() -> Machine {
    Machine::new().with_venv("own").with_binary("own/bin/muster").with_venv("other")
}

#[test]
fn workers_import_from_an_environment_that_was_never_activated() {
    let machine = Machine::new();
    let set_up = "python3 -m venv --without-pip env && echo 'import only_here' > train.py && \
        touch \"$(env/bin/python -c 'import site; print(site.getsitepackages()[0])')/only_here.py\"";
    machine.shell(set_up).exited(0);
    let machine = machine.with_binary("env/bin/muster");
    for method in ["spawn", "fork"] {
        machine
            .shell(&format!("env/bin/muster run -n 2 --start-method {method} train.py"))
            .exited(0);
    }
    machine.shell("env/bin/muster run --python python3 train.py").exited(1).said(&["only_here"]);
}

#[test]
fn links_lead_to_the_environment() {
    let machine = (installed().with_link("home/muster", "../own/bin/muster"))
        .with_link("alias", "home/muster")
        .with_link("current", "own")
        .with_link("other/bin/muster", "../../own/bin/muster");
    for call in
        ["home/muster", "./alias", "PATH=home muster", "current/bin/muster", "other/bin/muster"]
    {
        assert_eq!(machine.python(call), "own/bin/python3", "{call}");
    }
}

#[test]
fn a_link_in_an_environment_to_a_binary_outside_any_counts() {
    let machine = Machine::new().with_venv("own").with_link("own/bin/muster", MUSTER);
    let machine = machine.with_link("home/muster", "../own/bin/muster");
    for call in ["own/bin/muster", "home/muster", "PATH=nowhere:home muster"] {
        assert_eq!(machine.python(call), "own/bin/python3", "{call}");
    }
}

#[test]
fn only_an_environment_for_training_counts() {
    for (files, python) in [
        (&["e/conda-meta/history", "e/bin/python3"][..], "e/bin/python3"),
        (&["e/pyvenv.cfg", "e/bin/python"], "e/bin/python"),
        (&["e/conda-meta/history"], "python3"),
        (&["e/bin/python3"], "python3"),
        (&["e/pyvenv.cfg", "e/bin/python3", "e/pipx_metadata.json"], "python3"),
        (&["e/pyvenv.cfg", "e/bin/python3", "e/uv-receipt.toml"], "python3"),
    ] {
        let machine = Machine::new().with_files(files).with_binary("e/bin/muster");
        assert_eq!(machine.python("e/bin/muster"), python, "{files:?}");
    }
}

#[test]
fn an_environment_whose_python_is_gone_is_not_passed_over() {
    let machine = Machine::new().with_files(&["e/pyvenv.cfg"]).with_binary("e/bin/muster");
    let machine = machine.with_link("e/bin/python3", "gone");
    machine.shell("e/bin/muster run train.py").exited(127).said(&["e/bin/python3"]);
    assert!(machine.shell("e/bin/muster doctor").exited(125).stdout.contains("cannot run"));
}

#[test]
fn an_activated_environment_comes_first() {
    let machine = installed().with_files(&["conda/conda-meta/history", "conda/bin/python3"]);
    for (variables, python) in [
        ("VIRTUAL_ENV=$PWD/other PATH=$PWD/other/bin", "python3"),
        ("CONDA_PREFIX=$PWD/conda PATH=$PWD/conda/bin", "python3"),
        ("PATH=$PWD/other/bin:$PWD/own/bin", "python3"),
        ("VIRTUAL_ENV=$PWD/own CONDA_PREFIX=$PWD/conda PATH=own/bin:conda/bin", "own/bin/python3"),
        ("CONDA_PREFIX=$PWD/conda PATH=own/bin:conda/bin", "own/bin/python3"),
        ("VIRTUAL_ENV=$PWD/other PATH=/usr/bin", "own/bin/python3"),
        ("PATH=$PWD/conda/bin", "own/bin/python3"),
        ("PATH=/usr/bin:$PWD/own/bin", "own/bin/python3"),
    ] {
        assert_eq!(machine.python(&format!("{variables} own/bin/muster")), python, "{variables}");
    }
}

#[test]
fn the_explanation_says_which_and_why() {
    let machine = installed();
    let activated = "VIRTUAL_ENV=$PWD/other PATH=$PWD/other/bin";
    for (variables, flags, program, why) in [
        ("", "", &*machine.path("own/bin/python3"), "installed in its environment"),
        (activated, "", "python3", "/other is activated"),
        (activated, "--python mine", "mine", "--python"),
        ("PYTHON_EXEC=mine", "", "mine", "framework torch"),
    ] {
        let line = format!("{variables} own/bin/muster plan --explain {flags}");
        let plan = machine.shell(&format!("{line} --json train.py")).json();
        assert_eq!([&plan["python"]["program"], &plan["workers"][0]["argv"][0]], [program; 2]);
        assert!(plan["python"]["reason"].as_str().unwrap().contains(why), "{plan:#}");
        let text = machine.shell(&format!("{line} train.py")).exited(0).stdout;
        let row = text.lines().find(|row| row.starts_with("  python ")).unwrap();
        assert!(row.contains(program) && row.contains(why), "{row}");
    }
}

#[test]
fn a_run_says_when_it_passes_over_its_own_environment() {
    let run = "VIRTUAL_ENV=$PWD/other PATH=$PWD/other/bin:$PATH own/bin/muster run train.py";
    installed().shell(run).said(&["in place of", "own/bin/python3", "other is activated"]);
}

#[test]
fn a_snapshot_replays_the_interpreter_of_its_own_node() {
    let machine = installed();
    let python = |plan: Value| plan["workers"][0]["argv"][0].clone();
    let captured = machine.shell("own/bin/muster capture").json();
    let replayed = support::plan(&captured, &["--json", "train.py"]).json();
    assert_eq!(python(replayed), machine.path("own/bin/python3"));

    fs::write(machine.path("plain.json"), support::snapshot(json!({}), 0).to_string()).unwrap();
    let plain = machine.shell("own/bin/muster plan --snapshot plain.json --json train.py").json();
    assert_eq!(python(plain), "python3");
}
