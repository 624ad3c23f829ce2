//! Which devices the workers get.

use muster_runtime::devices::Devices;

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Devices")]
pub struct DeviceOptions {
    /// Whether to look for accelerators
    #[arg(long, value_name = "WHICH", default_value = "auto")]
    pub devices: DeviceUse,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum DeviceUse {
    Auto,
    None,
}

impl DeviceOptions {
    /// The devices to assume in place of the node's own.
    pub fn assumed(&self) -> Option<Devices> {
        (self.devices == DeviceUse::None).then(Devices::default)
    }
}
