//! The values of options, and the lists that describe CPUs and GPUs.
#![no_main]
#![expect(dead_code, unused_imports, reason = "only the parsers of these modules are used")]

#[path = "../../host/src/contract/mod.rs"]
mod contract;
#[path = "../../host/src/options/headings.rs"]
mod headings;
#[path = "../../host/src/home.rs"]
mod home;
#[path = "../../host/src/options/job.rs"]
mod job;
#[path = "../../host/src/limits.rs"]
mod limits;
#[path = "../../host/src/options/membership.rs"]
mod membership;
#[path = "../../host/src/options/output.rs"]
mod output;
#[path = "../../host/src/options/rdzv_conf.rs"]
mod rdzv_conf;
#[path = "../../host/src/options/supervision.rs"]
mod supervision;
#[path = "../../host/src/text.rs"]
mod text;
#[path = "../../host/src/options/torchrun.rs"]
mod torchrun;
#[path = "../../host/src/options/values.rs"]
mod values;

use clap::{CommandFactory, Parser};
use membership::NodeRange;
use muster_engine::devices::{CpuList, VisibleDevices};

#[derive(Parser)]
struct Options {
    #[command(flatten)]
    job: job::JobOptions,
    #[command(flatten)]
    membership: membership::MembershipOptions,
    #[command(flatten)]
    output: output::OutputOptions,
    #[command(flatten)]
    supervision: supervision::SupervisionOptions,
    #[command(flatten)]
    torchrun: torchrun::TorchrunOptions,
}

// The first byte chooses the option, and the rest is its value.
libfuzzer_sys::fuzz_target!(|input: (u8, &str)| {
    let (choice, value) = input;
    let command = Options::command();
    let names: Vec<_> = command.get_arguments().filter_map(clap::Arg::get_long).collect();
    let flag = format!("--{}={value}", names[usize::from(choice) % names.len()]);
    if let Ok(options) = Options::try_parse_from(["muster", &flag]) {
        options.supervision.policy();
    }
    if let Ok(cpus) = value.parse::<CpuList>() {
        assert_eq!(cpus.to_string().parse::<CpuList>().unwrap(), cpus);
    }
    let narrowed = VisibleDevices::new(Some(value)).narrow(&[choice.into()]);
    assert!(narrowed.is_none_or(|entry| value.contains(&entry)));
});
