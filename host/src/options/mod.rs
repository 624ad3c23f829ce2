//! muster's options. Every source of them, a flag or a plugin's default, goes through one parser,
//! under the flag's long name.

mod choices;
mod command;
mod devices;
mod headings;
mod job;
mod membership;
mod output;
mod plugins;
mod rdzv_conf;
mod supervision;
mod torchrun;
mod values;

pub use choices::Choices;
pub use command::CommandWords;
pub use job::{StartMethod, WorkerCount};
pub use membership::{Backend, NodeRange};
pub use supervision::Standby;

use crate::text;

#[derive(Clone, Debug, clap::Args)]
#[command(mut_args(headings::shorten_help))]
pub struct Options {
    #[command(flatten)]
    pub job: job::JobOptions,
    #[command(flatten)]
    pub membership: membership::MembershipOptions,
    #[command(flatten)]
    pub supervision: supervision::SupervisionOptions,
    #[command(flatten)]
    pub output: output::OutputOptions,
    #[command(flatten)]
    pub devices: devices::DeviceOptions,
    #[command(flatten)]
    pub plugins: plugins::PluginOptions,
    #[command(flatten)]
    pub torchrun: torchrun::TorchrunOptions,
}

impl Options {
    /// The options that have several spellings, in the one that plugins are told.
    fn settled(&self) -> [(&'static str, Option<String>); 2] {
        [
            ("log-dir", self.output.log_dir().map(text::from_os)),
            ("nnodes", self.job.nnodes.map(|range| range.to_string())),
        ]
    }
}
