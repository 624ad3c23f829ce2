//! Cloud TPUs, for the platforms that find them and the frameworks that drive them.
//!
//! A platform calls [`detect`], which reads a description of the slice from the metadata service
//! or from variables, checks it against the chips in this machine, and makes a topology of it.

mod answer;
mod bounds;
mod chip;
mod description;
mod model;
#[cfg(test)]
mod properties;
mod slice;
#[cfg(test)]
mod tests;
mod visible;

pub use answer::{BARE_ENDPOINTS, FROM_VARIABLES, SHARED_HOSTS, detect, host_count};
pub use bounds::Bounds;
pub use chip::{chosen_chip, one_chip_variables};
pub use description::Source;
pub use model::Generation;
pub use slice::{host_alone, local_devices};
pub use visible::VisibleChips;

use muster_sdk::Surroundings;

/// A variable's value, unless it is unset or blank. Notebooks define blank ones for what they lack.
pub fn value(node: &dyn Surroundings, name: &str) -> Option<String> {
    node.variable(name).map(|text| text.trim().to_owned()).filter(|text| !text.is_empty())
}
