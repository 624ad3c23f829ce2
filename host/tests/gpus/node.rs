//! A made-up GPU node: the driver double, and the files that the kernel would show.

use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs, thread};

use serde_json::Value;
use tempfile::TempDir;

use crate::support::{Finished, finish, muster};

/// The doubles, built once for all the tests.
static LIBRARY: LazyLock<Vec<u8>> = LazyLock::new(|| build("driver/mod.rs"));
static NVML: LazyLock<Vec<u8>> = LazyLock::new(|| build("nvml.rs"));

fn build(source: &str) -> Vec<u8> {
    let directory = scratch();
    let library = directory.path().join("library.so");
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/gpus").join(source);
    let mut rustc = Command::new(env::var_os("RUSTC").unwrap_or("rustc".into()));
    rustc.args(["--edition=2024", "--crate-type=cdylib", "-Copt-level=1", "-Cstrip=debuginfo"]);
    finish(rustc.arg(source).arg("-o").arg(&library)).exited(0);
    fs::read(library).unwrap()
}

/// Stands in for PyTorch, so that no test depends on whether this machine has it.
const TORCH: &str = r#"
import os, re
__version__ = "9.9"
class cuda:
    is_available = lambda: True
    def device_count():
        listed = os.environ.get("CUDA_VISIBLE_DEVICES")
        return len(listed.split(",")) if listed else int(re.search(r"gpus=(\d+)", os.environ["FAKE_CUDA"])[1])
"#;

/// Not in `/tmp`, from which some systems load no code.
fn scratch() -> TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

pub struct Node {
    root: TempDir,
    variables: Vec<(&'static str, String)>,
}

/// Starts a muster on each node, as one job on loopback, and waits for them all.
pub fn together(nodes: &[Node], size: usize, action: &str, arguments: &[&str]) -> Vec<Finished> {
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let shape = |rank| {
        format!(
            "{action} --nnodes {size} --node-rank {rank} --master-addr 127.0.0.1 --master-port {port}"
        )
    };
    let start = |(rank, node): (usize, &Node)| {
        let mut command = node.command(&Vec::from_iter(shape(rank).split(' ')));
        command.args(arguments);
        thread::spawn(move || finish(&mut command))
    };
    let running = Vec::from_iter(nodes.iter().enumerate().map(start));
    running.into_iter().map(|muster| muster.join().unwrap()).collect()
}

impl Node {
    /// `settings` are described in driver/machine.rs.
    pub fn new(settings: &str) -> Self {
        let node = Self { root: scratch(), variables: Vec::new() }.with_library(&LIBRARY);
        node.with_variable("FAKE_CUDA", &format!("log=calls {settings}"))
            .with_variable("LD_LIBRARY_PATH", "lib")
            .with_file("python/torch.py", TORCH)
            .with_variable("PYTHONPATH", "python")
    }

    pub fn with_library(self, contents: &[u8]) -> Self {
        self.with_file("lib/libcuda.so.1", contents)
    }

    /// nvml.rs describes the files in `nvml/`.
    pub fn with_nvml(self) -> Self {
        self.with_file("lib/libnvidia-ml.so.1", &*NVML)
            .with_file("nvml/version", "570.86")
            .with_variable("FAKE_NVML", "nvml")
    }

    /// Misspells a function in the library's symbol table.
    pub fn without_function(self, name: &str) -> Self {
        let symbol = regex::bytes::Regex::new(&format!("{name}\\x00")).unwrap();
        let misspelt = format!("{}\0", name.to_uppercase());
        self.with_library(&symbol.replace_all(&LIBRARY, misspelt.as_bytes()))
    }

    pub fn with_file(self, path: &str, contents: impl AsRef<[u8]>) -> Self {
        let path = self.path(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
        self
    }

    /// Puts one of the double's GPUs on the PCI bus.
    pub fn with_gpu_near(self, gpu: u32, numa_node: i32, cpus: &str) -> Self {
        let file = |name| format!("sys/bus/pci/devices/0000:a{gpu}:00.0/{name}");
        self.with_file(&file("vendor"), "0x10de\n")
            .with_file(&file("class"), "0x030200\n")
            .with_file(&file("numa_node"), format!("{numa_node}\n"))
            .with_file(&file("local_cpulist"), format!("{cpus}\n"))
    }

    pub fn with_kernel_module(self) -> Self {
        self.with_file("proc/driver/nvidia/version", "NVRM version: test\n")
    }

    pub fn with_device_files(self) -> Self {
        self.with_file("dev/nvidiactl", "")
    }

    pub fn with_variable(mut self, name: &'static str, value: &str) -> Self {
        self.variables.push((name, value.to_owned()));
        self
    }

    /// Makes muster one of the tasks that `mpirun` has started on this node.
    pub fn with_task(self, index: u32, count: u32) -> Self {
        self.with_variable("OMPI_COMM_WORLD_RANK", &index.to_string())
            .with_variable("OMPI_COMM_WORLD_LOCAL_RANK", &index.to_string())
            .with_variable("OMPI_COMM_WORLD_SIZE", &count.to_string())
            .with_variable("OMPI_COMM_WORLD_LOCAL_SIZE", &count.to_string())
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.root.path().join(relative)
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = muster(arguments);
        command.current_dir(&self.root).env("MUSTER_DEVICE_ROOT", self.root.path());
        command.env_remove("CUDA_VISIBLE_DEVICES").envs(self.variables.clone());
        command
    }

    pub fn muster(&self, arguments: &[&str]) -> Finished {
        finish(&mut self.command(arguments))
    }

    /// The devices as a snapshot records them.
    pub fn devices(&self) -> Value {
        self.muster(&["capture"]).json()["devices"].take()
    }

    /// The ids of the processes that called this driver function, one for each call.
    pub fn callers_of(&self, function: &str) -> Vec<u32> {
        let log = fs::read_to_string(self.path("calls")).unwrap_or_default();
        let calls = log.lines().filter_map(|line| line.split_once(' '));
        calls.filter(|(_, name)| *name == function).map(|(id, _)| id.parse().unwrap()).collect()
    }
}
