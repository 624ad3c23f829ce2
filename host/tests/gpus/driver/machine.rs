//! The made-up machine, described by `NAME=VALUE` words in the variable `FAKE_CUDA`.
//!
//! | Setting | Effect |
//! |---|---|
//! | `gpus=N`, `mib=N`, `version=12040` | The number of GPUs, each one's memory, the driver's version |
//! | `log=PATH` | Appends the caller's process id and each call's name to a file |
//! | `fail=FUNCTION`, `code=N` | The function returns that error |
//! | `hang=FUNCTION`, `crash=FUNCTION`, `chatter=FUNCTION` | It never returns, dies, or prints |
//! | `on=GPU` | Those four happen only in that GPU's context |
//! | `miscompute=GPU`, `stuck-bit=GPU`, `aliased=GPU`, `lossy-link=GPU` | The GPU damages data |
//! | `slow=GPU`, `busy=GPU` | Its link to the host is slow; 3/4 of its memory is taken |
//! | `exclusive=GPU` | Another process holds it, in exclusive-process mode |
//! | `mig=GPU` | It is one MIG instance of a larger GPU |
//!
//! GPUs are numbered in PCI order, and are peers in groups of four. The last is the fastest, so it
//! comes first unless `CUDA_DEVICE_ORDER` is `PCI_BUS_ID`, but only if `mixed=1`.

use std::collections::HashSet;
use std::io::Write;
use std::sync::{LazyLock, Mutex};
use std::{env, fs, process, thread};

use super::ptx::Kernel;

pub type Status = u32;
pub const INVALID_VALUE: Status = 1;
pub const OUT_OF_MEMORY: Status = 2;
pub const NOT_INITIALIZED: Status = 3;
pub const DEVICE_UNAVAILABLE: Status = 46;
pub const NO_DEVICE: Status = 100;
pub const INVALID_DEVICE: Status = 101;
pub const INVALID_CONTEXT: Status = 201;
pub const INVALID_PTX: Status = 218;
pub const INVALID_HANDLE: Status = 400;
pub const NOT_FOUND: Status = 500;
pub const NOT_READY: Status = 600;
pub const ILLEGAL_ADDRESS: Status = 700;

#[derive(Default)]
pub struct Machine {
    /// The visible GPUs by ordinal, once initialised.
    pub visible: Option<Vec<usize>>,
    pub retained: HashSet<usize>,
    pub current: Option<usize>,
    pub links: HashSet<(usize, usize)>,
    pub allocations: Vec<Allocation>,
    pub kernels: Vec<(usize, Kernel)>,
    /// Milliseconds of made-up time, which only copies advance.
    pub clock: f64,
    /// How far that clock had run when the host last waited for it.
    pub awaited: f64,
    pub events: Vec<Option<f64>>,
}

pub struct Allocation {
    pub gpu: usize,
    pub bytes: Vec<u8>,
}

pub fn setting(name: &str) -> Option<String> {
    let settings = env::var("FAKE_CUDA").ok()?;
    let mut words = settings.split_whitespace();
    words.find_map(|word| word.strip_prefix(name)?.strip_prefix('=').map(str::to_owned))
}

pub fn number(name: &str) -> Option<usize> {
    setting(name).map(|value| value.parse().unwrap())
}

pub fn has(gpu: usize, trait_name: &str) -> bool {
    number(trait_name) == Some(gpu)
}

pub fn memory_bytes() -> usize {
    number("mib").unwrap_or(512) << 20
}

pub fn are_peers(gpu: usize, other: usize) -> bool {
    gpu != other && gpu / 4 == other / 4
}

pub fn require(condition: bool, otherwise: Status) -> Result<(), Status> {
    if condition { Ok(()) } else { Err(otherwise) }
}

/// Runs the body of a driver function, unless a setting says that it misbehaves.
pub fn call(function: &str, body: impl FnOnce(&mut Machine) -> Result<(), Status>) -> Status {
    static MACHINE: LazyLock<Mutex<Machine>> = LazyLock::new(Mutex::default);
    let mut machine = MACHINE.lock().unwrap();
    if let Some(path) = setting("log") {
        let mut log = fs::File::options().create(true).append(true).open(path).unwrap();
        log.write_all(format!("{} {function}\n", process::id()).as_bytes()).unwrap();
    }
    let here = number("on").is_none_or(|gpu| machine.current == Some(gpu));
    let does = |fault| here && setting(fault).as_deref() == Some(function);
    if does("chatter") {
        print!("{{\"half a line");
        std::io::stdout().flush().unwrap();
        eprint!("driver noise");
    }
    if does("hang") {
        loop {
            thread::park();
        }
    }
    if does("crash") {
        process::abort();
    }
    if does("fail") {
        return number("code").unwrap_or(999) as Status;
    }
    body(&mut machine).err().unwrap_or(0)
}

impl Machine {
    pub fn visible(&self) -> Result<&[usize], Status> {
        self.visible.as_deref().ok_or(NOT_INITIALIZED)
    }

    pub fn gpu(&self, ordinal: i32) -> Result<usize, Status> {
        self.visible()?.get(ordinal as usize).copied().ok_or(INVALID_DEVICE)
    }

    pub fn current(&self) -> Result<usize, Status> {
        self.current.ok_or(INVALID_CONTEXT)
    }

    /// A context's handle is its GPU's number plus one.
    pub fn context(&self, handle: usize) -> Result<usize, Status> {
        handle.checked_sub(1).filter(|gpu| self.retained.contains(gpu)).ok_or(INVALID_CONTEXT)
    }

    /// The memory at an address, whose high half numbers the allocation from one.
    pub fn memory(&mut self, gpu: usize, address: u64, len: usize) -> Result<&mut [u8], Status> {
        let allocation = self.allocations.get_mut(((address >> 32) as usize).wrapping_sub(1));
        let allocation = allocation.filter(|a| a.gpu == gpu).ok_or(INVALID_VALUE)?;
        let offset = address as u32 as usize;
        allocation.bytes.get_mut(offset..offset + len).ok_or(INVALID_VALUE)
    }
}
