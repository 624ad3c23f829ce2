//! The effects of a muster job: devices, processes, sockets and output.
//!
//! **This crate is internal to muster.** Any release may change any of it.
//!
//! Start at [`supervisor`]. Its one loop feeds the state machines of `muster-core`, and carries out
//! what they decide. Each module imports only the core and those that its row names:
//!
//! | Module | Holds | Imports |
//! |---|---|---|
//! | [`devices`] | Finding and testing accelerators | |
//! | [`process`] | The guard, signals, spawning, and the process tree | |
//! | [`gpu_watch`] | The GPUs' health while a job runs | `devices`, `process` |
//! | [`output`] | Workers' lines, on their way to the console, the logs and the metrics | |
//! | [`control`] | The local socket on which workers call their collectives | |
//! | [`store`] | The clients of etcd and Kubernetes, which hold a job's record | |
//! | [`net`] | The link's sockets and thread, which move bytes and decide nothing | `process`, `store` |
//! | `python` | The Python that is put into workers, and how to talk to it | |
//! | `probe` | What the probes in one attempt's workers say | `process`, `python` |
//! | [`workers`] | One attempt's processes, the fork server, standbys, and the evidence of a failure | `process`, `output`, `python`, `probe` |
//! | [`observe`] | The readers of the job's events: the log, and the record behind the report | `output` |
//! | [`status`] | The socket on which a running job is asked about itself | `process`, `control`, `observe` |
//! | [`supervisor`] | The event loop | All of them |

#![warn(unreachable_pub)]

pub mod control;
pub mod devices;
pub mod gpu_watch;
pub mod net;
pub mod observe;
pub mod output;
mod probe;
pub mod process;
mod python;
pub mod status;
pub mod store;
pub mod supervisor;
pub mod workers;
