//! Which devices the workers get.

use clap::builder::{PossibleValuesParser, TypedValueParser};
use muster_engine::devices::{Devices, NumaBinding};

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Devices")]
pub struct DeviceOptions {
    /// Whether to look for accelerators
    #[arg(long, value_name = "WHICH", default_value = "auto", ignore_case = true)]
    pub devices: DeviceUse,

    /// Test the GPUs as `muster doctor` does, and start nothing if one fails
    #[arg(long)]
    pub check_devices: bool,

    /// Show each worker only its own GPU, as device 0
    #[arg(long, alias = "virtual_local_rank")]
    pub virtual_local_rank: bool,

    /// Pin each worker to the CPUs near its GPU
    #[arg(long, alias = "numa_binding", value_name = "MODE", value_parser = numa_binding(), ignore_case = true)]
    pub numa_binding: Option<NumaBinding>,
}

fn numa_binding() -> impl TypedValueParser<Value = NumaBinding> {
    PossibleValuesParser::new(NumaBinding::ALL.map(NumaBinding::name))
        .try_map(|name| name.to_ascii_lowercase().parse())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum DeviceUse {
    /// Use the TPUs, Neuron cores or GPUs that are here
    Auto,
    /// Plan as if there were none, without calling any driver
    None,
}

impl DeviceOptions {
    /// The devices to assume in place of the node's own.
    pub fn assumed(&self) -> Option<Devices> {
        (self.devices == DeviceUse::None).then(Devices::default)
    }
}
