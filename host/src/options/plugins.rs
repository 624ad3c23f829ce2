//! Which plugins plan the job.

use super::headings::COMMON;
use super::values;
use crate::configuration::Loading;

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Plugins")]
pub struct PluginOptions {
    /// Use this platform instead of detecting one
    #[arg(long, value_name = "NAME", ignore_case = true, value_parser = values::plugin_name())]
    pub platform: Option<String>,

    /// The framework that the workers use, unless the platform suggests another
    #[arg(long, value_name = "NAME", default_value = "torch", help_heading = COMMON, ignore_case = true, value_parser = values::plugin_name())]
    pub framework: String,

    /// Give a plugin a setting; repeatable
    #[arg(long, value_name = "KEY=VALUE", value_parser = values::assignment)]
    pub set: Vec<(String, String)>,

    #[command(flatten)]
    pub loading: Loading,
}
