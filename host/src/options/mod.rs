//! muster's options. Every source of them, a flag or a plugin's default, goes through one parser,
//! under the flag's long name.

mod choices;
mod command;
mod devices;
mod job;
mod plugins;
mod supervision;
mod values;

pub use choices::Choices;
pub use command::CommandWords;
pub use job::{StartMethod, WorkerCount};

#[derive(Clone, Debug, clap::Args)]
pub struct Options {
    #[command(flatten)]
    pub plugins: plugins::PluginOptions,
    #[command(flatten)]
    pub job: job::JobOptions,
    #[command(flatten)]
    pub devices: devices::DeviceOptions,
    #[command(flatten)]
    pub supervision: supervision::SupervisionOptions,
}
