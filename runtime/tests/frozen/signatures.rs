//! The type of every function, constant, field and variant. These checks are made by the compiler.

#![allow(clippy::type_complexity)]

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::ops::Range;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use muster_runtime::devices::*;
use muster_runtime::exchange::*;
use muster_runtime::fork::*;
use muster_runtime::link::*;
use muster_runtime::output::*;
use muster_runtime::process::*;
use muster_runtime::supervisor::*;

/// Each expression has its type.
macro_rules! typed {
    ($($item:expr => $type:ty;)*) => { $(let _: $type = $item;)* };
}

/// Each struct has exactly these fields, or at least these if `..` follows.
macro_rules! structs {
    ($($name:ident { $($field:ident: $type:ty),* $(; $rest:tt)? })*) => {$(
        let _ = |$name { $($field,)* $($rest)? }: $name| { $(let _: $type = $field;)* };
    )*};
}

/// Each enum has exactly these variants. The fields of a tuple variant are named by their positions.
macro_rules! enums {
    ($($name:ident { $($variant:ident $({ $($field:tt: $type:ty),* })?),* })*) => {$(
        let _ = |value: $name| match value { $($name::$variant { .. } => {})* };
        $(let _ = || $name::$variant { $($($field: any::<$type>()),*)? };)*
    )*};
}

fn any<T>() -> T {
    unreachable!("the closures that call this are only compiled")
}

pub fn hold() {
    devices();
    link();
    supervisor();
    the_rest();
}

fn devices() {
    fn has_schema<T: schemars::JsonSchema>() {}
    let _ = [has_schema::<Devices>, has_schema::<DeviceKind>, has_schema::<Device>];
    let _ = |list: &CpuList| -> Option<usize> { list.iter().next() };
    typed! {
        discover => fn() -> Result<Devices, DriverError>;
        check => fn() -> Result<Checkup, DriverError>;
        serve_if_driver_child => fn();
        Checkup::concerns => fn(&Checkup, usize) -> Vec<Concern>;
        Concern::remedy => fn(&Concern) -> &'static str;
        CpuList::contains => fn(&CpuList, usize) -> bool;
        CpuList::is_empty => fn(&CpuList) -> bool;
        CpuList::len => fn(&CpuList) -> usize;
        str::parse => fn(&str) -> Result<CpuList, CpuListError>;
        CpuTopology::inherited => fn(&DeviceRoot) -> CpuTopology;
        CpuTopology::cpus_for
            => fn(&CpuTopology, NumaBinding, &[Device], usize) -> Result<CpuList, NumaError>;
        DeviceRoot::VARIABLE => &str;
        DeviceRoot::from_env => fn() -> DeviceRoot;
        DeviceRoot::has_nvidia_gpu => fn(&DeviceRoot) -> bool;
        DeviceRoot::has_rdma => fn(&DeviceRoot) -> bool;
        DeviceRoot::is_substituted => fn(&DeviceRoot) -> bool;
        DeviceRoot::neuron_cores => fn(&DeviceRoot) -> Option<Devices>;
        DeviceRoot::tpus => fn(&DeviceRoot) -> Option<Devices>;
        DriverFault::remedy => fn(&DriverFault) -> &'static str;
        GpuFault::remedy => fn(&GpuFault) -> &'static str;
        Measurements::gigabytes_per_second => fn(&Measurements, Route) -> f64;
        NumaBinding::ALL => [NumaBinding; 4];
        NumaBinding::name => fn(NumaBinding) -> &'static str;
        str::parse => fn(&str) -> Result<NumaBinding, String>;
        Route::ALL => [Route; 3];
        VisibleDevices::VARIABLE => &str;
        VisibleDevices::new => fn(Option<&'static str>) -> VisibleDevices<'static>;
        VisibleDevices::hides_all => fn(VisibleDevices<'static>) -> bool;
        VisibleDevices::ignored_from => fn(VisibleDevices<'static>, u32) -> Option<&'static str>;
        VisibleDevices::narrow => fn(VisibleDevices<'static>, &[u32]) -> Option<String>;
    }
    structs! {
        Checkup { devices: Devices, gpus: Vec<Result<Measurements, GpuFault>> }
        Device {
            name: Option<String>, memory_bytes: Option<u64>, uuid: Option<String>,
            pci_address: Option<String>, compute_capability: Option<String>,
            numa_node: Option<u32>, near_cpus: CpuList, peers: Vec<u32>
        }
        Devices { kind: DeviceKind, count: u32, driver_version: Option<String>, details: Vec<Device> }
        DriverError { fault: DriverFault }
        Measurements {
            used_bytes: u64, tested_bytes: u64, to_gpu_bytes_per_second: u64,
            to_host_bytes_per_second: u64, within_gpu_bytes_per_second: u64
        }
    }
    enums! {
        Concern { Slow { route: Route, speed: f64, usual: f64 }, MemoryTaken { used_bytes: u64 } }
        DeviceKind { Cuda, Tpu, Neuron, None }
        DriverFault {
            Unloadable { reason: String }, MissingFunction { function: String },
            TooOld { version: String }, ModuleNotLoaded,
            Call { function: String, name: String, code: u32 },
            Hung { function: String, timeout: Duration }, Crashed { function: String, status: String },
            Child { reason: String }, BadTimeout { value: String }
        }
        GpuFault {
            Driver { 0: DriverFault }, WrongResult { wrong: usize, total: usize },
            BadMemory { offset: usize }, BadPeerCopy { peer: u32 }, NotReached
        }
        NumaBinding { Node, Socket, Exclusive, CoreComplex }
        NumaError { Unknown, OutsideMask { near: CpuList }, TooFewCores { devices: usize, cores: usize } }
        Route { ToGpu, ToHost, WithinGpu }
    }
}

fn link() {
    fn is_send<T: Send>() {}
    fn is_sync<T: Sync>() {}
    let _ = [is_send::<Link>, is_send::<Station>, is_sync::<Station>];
    typed! {
        PARCEL_BYTES => usize;
        Cause::ending => fn(&Cause) -> Ending;
        Cause::status => fn(&Cause) -> u8;
        Host::as_str => fn(&Host) -> &str;
        Host::is_valid => fn(&str) -> bool;
        Host::try_from => fn(String) -> Result<Host, NotAHost>;
        Link::news => fn(&Link) -> Vec<News>;
        Link::open => fn(Meeting) -> io::Result<Link>;
        Link::post => fn(&Link, Vec<u8>);
        Link::report => fn(&Link, Report);
        Paragraph::new => fn(&str) -> Paragraph;
        std::ops::Deref::deref => fn(&Paragraph) -> &[Line];
        Station::deadline => fn(&Station) -> Option<Instant>;
        Station::is_needed => fn(&Station) -> bool;
        Station::new => fn(Meeting) -> io::Result<Station>;
        Station::post => fn(&mut Station, Vec<u8>);
        Station::report => fn(&mut Station, Report);
        Station::turn => fn(&mut Station) -> Vec<News>;
        Token::new => fn(Vec<u8>) -> Token;
        Verdict::ending => fn(&Verdict) -> Ending;
    }
    structs! {
        Blame { member: Option<Line>, cause: Cause }
        Card {
            index: Option<u32>, node_rank: Option<u32>, local_index: u32, local_count: u32,
            hostname: Line, address: Option<Host>, coordinator: Host, workers: u32, devices: u32,
            ports: Vec<u16>, spare_ports: Vec<u16>
        }
        Culprit {
            host: Line, rank: u32, local_rank: u32, device: Option<Line>, exit: Exit,
            has_started: bool, is_out_of_memory: bool, message: Option<Line>, lines: Paragraph
        }
        Meeting {
            port: u16, token: Option<Token>, job: Option<Line>, members: u32,
            terms: BTreeMap<Line, Line>, names: Names, card: Card, excuse: Option<Paragraph>,
            join_timeout: Duration, patience: Duration, policy: Policy
        }
        Names { noun: &'static str, hosts: BTreeMap<u32, String> }
        Place { index: u32, node_rank: u32, ranks: Range<u32> }
        Seat { place: Place, table: Table }
        Table {
            node_count: u32, world_size: u32, workers_of_hub: u32, peers: Vec<(Host, u16)>,
            spare_ports: Vec<u16>, imbalance: Option<Line>
        }
        Verdict { blame: Option<Blame>, status: u8, restarts: bool, obstacle: Option<Blame> }
    }
    enums! {
        Cause {
            Failed { 0: Box<Culprit> }, Stopped { 0: Signal }, TimedOut, Hung, Lost { 0: Line },
            Absent { 0: Line }, Aborted { 0: Paragraph }
        }
        News {
            Waiting { 0: String }, Warning { 0: String }, Seated { 0: Seat }, Order { 0: Order },
            Parcel { from: Range<u32>, bytes: Vec<u8> }
        }
        Order { Go, Halt { 0: Option<Blame> }, Verdict { 0: Verdict } }
        Report {
            Ready, Quiet { 0: bool }, Failing, Trouble { cause: Cause, age: Duration },
            Done { status: u8 }
        }
    }
}

fn supervisor() {
    typed! {
        Fate::failed => fn(&muster_runtime::policy::Fate) -> bool;
        Outcome::announce => fn(&Outcome);
        Outcome::cause => fn(&Outcome) -> Option<String>;
        Outcome::failure => fn(&Outcome) -> Option<&Failure>;
        Ending::Hung => muster_runtime::policy::Ending;
        Policy::default => fn() -> muster_runtime::policy::Policy;
        Supervisor::call_roll
            => fn(&mut Supervisor, Meeting, &str, &Options) -> Result<Seat, Box<Outcome>>;
        Supervisor::censor_with => fn(&mut Supervisor, Box<dyn Fn(&str) -> String>);
        Supervisor::hold_signals => fn(&mut Supervisor) -> io::Result<()>;
        Supervisor::make_scratch_directory => fn(&mut Supervisor) -> io::Result<&Path>;
        Supervisor::preload
            => fn(&mut Supervisor, Template, &[String], &Options) -> io::Result<Option<Outcome>>;
        Supervisor::run => fn(
            &mut Supervisor, &Options, Box<dyn FnMut(u32) -> Result<Vec<Worker>, String>>,
        ) -> Outcome;
        Supervisor::set_up => fn(&mut Supervisor, Process, &Options) -> Outcome;
        Supervisor::split => fn() -> io::Result<Supervisor>;
        Supervisor::template => fn(&Supervisor) -> Option<&Template>;
        Supervisor::under => fn(Caller) -> io::Result<Supervisor>;
        Supervisor::voice => fn(&Supervisor) -> Voice;
        Supervisor::withdraw => fn(&mut Supervisor, Ending, &str, &Options) -> Option<Outcome>;
        Worker::new => fn(u32, u32, Process) -> Worker;
    }
    structs! {
        Attempt {
            number: u32, started: SystemTime, duration: Duration, ending: Ending, status: u8,
            failure: Option<Failure>, error: Option<String>, workers: Vec<WorkerOutcome>
        }
        Caller { lifeline: UnixStream, fork_server: Option<UnixStream> }
        Failure {
            host: String, worker: WorkerOutcome, has_started: bool, is_out_of_memory: bool,
            message: Option<String>, lines: Vec<String>
        }
        Fate { exit: Option<Exit>, stopped: bool }
        Options {
            host: String, policy: Policy, logs: Option<Logs>, metrics: Vec<Metric>,
            has_other_members: bool
        }
        Outcome {
            ending: Ending, status: u8, attempts: Vec<Attempt>, metrics: Vec<Series>,
            error: Option<String>; ..
        }
        Policy {
            max_restarts: u32, no_restart_on: Vec<u8>, grace: Duration, timeout: Option<Duration>,
            hang_timeout: Option<Duration>, stop_signals: Vec<Signal>
        }
        Worker {
            rank: u32, local_rank: u32, process: Process, device: Option<String>, cpus: Vec<usize>,
            tag: String, shown: Vec<Stream>, error_file: Option<PathBuf>,
            stack_signal: Option<Signal>; ..
        }
        WorkerOutcome {
            rank: u32, local_rank: u32, device: Option<String>, fate: Fate, stack: Vec<String>
        }
    }
    enums! {
        Ending { Succeeded, Failed, Stopped { 0: Signal }, TimedOut, Hung, Aborted }
    }
}

fn the_rest() {
    typed! {
        exchange => fn(&str, u32, Label, Vec<u8>) -> Result<Vec<(u32, Vec<u8>)>, ExchangeError>;
        str::parse => fn(&str) -> Result<Label, BadLabel>;
        Exit::status => fn(Exit) -> u8;
        Metric::name => fn(&Metric) -> &str;
        str::parse => fn(&str) -> Result<Metric, BadMetric>;
        Series::last_number => fn(&Series) -> Option<f64>;
        Series::sparkline => fn(&Series, usize) -> String;
        Signal::PASSED_ON => [Signal; 6];
        Signal::status => fn(Signal) -> u8;
        str::parse => fn(&str) -> Result<Signal, UnknownSignal>;
        Stream::BOTH => [Stream; 2];
        Stream::name => fn(Stream) -> &'static str;
        Template::caller => fn() -> Template;
        Template::check => fn(&Template, &[&Process]) -> Result<(), Unforkable>;
        Template::of => fn(&[&Process], &OsStr) -> Result<Template, Unforkable>;
        Voice::say => fn(&Voice, &str);
    }
    structs! {
        Logs { directory: PathBuf, stdout_filters: Vec<String>, stderr_filters: Vec<String> }
        Process {
            argv: Vec<OsString>, set: Vec<(OsString, OsString)>, unset: Vec<OsString>,
            directory: Option<PathBuf>
        }
        Series {
            name: String, rank: Option<u32>, count: u64, last: Option<String>,
            range: Option<(f64, f64)>, samples: Vec<f64>; ..
        }
    }
    enums! {
        BadMetric { Shape, Syntax { 0: regex::Error }, NoGroup }
        ExchangeError { TooLarge, Unreachable { 0: io::Error }, Refused { 0: String } }
        Exit { Code { 0: u8 }, Signal { 0: Signal } }
        Stream { Stdout, Stderr }
        Unforkable { NotPython { 0: OsString }, Unlike, StartUpVariable { 0: OsString } }
    }
}
