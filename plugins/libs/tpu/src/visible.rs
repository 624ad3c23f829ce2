//! The chips that the user has confined this program to, so that others can have the rest.

use std::collections::BTreeSet;

use muster_sdk::{Refusal, Surroundings};

use crate::description::Fact;
use crate::{Bounds, Generation, local_devices, value};

/// Some of this host's devices, but not all. No worker may get any other.
#[derive(Clone, Debug)]
pub struct VisibleChips {
    list: Fact,
    ids: Vec<u32>,
}

impl VisibleChips {
    /// None if the user hides no device.
    pub fn read(node: &dyn Surroundings) -> Result<Option<Self>, Refusal> {
        let chips = Fact::of_variable(node, "TPU_VISIBLE_CHIPS")
            .filter(|_| Self::left_over(node).is_none());
        // libtpu still heeds the list's older name.
        let Some(list) = chips.or_else(|| Fact::of_variable(node, "TPU_VISIBLE_DEVICES")) else {
            return Ok(None);
        };
        let Some(last) = local_devices(node)?.checked_sub(1) else { return Ok(None) };
        let ids: Option<BTreeSet<u32>> = (list.text.split(',').map(str::trim))
            .map(|id| id.parse().ok().filter(|id| *id <= last))
            .collect();
        let Some(ids) = ids else {
            let remedy = format!("Give numbers from 0 to {last}, with commas between them.");
            return Err(list.refuse("is not a list of this host's chips", remedy));
        };
        let hides_some = ids.len() <= last as usize;
        Ok(hides_some.then(|| Self { list, ids: ids.into_iter().collect() }))
    }

    /// A `TPU_VISIBLE_CHIPS` that is no choice of the user's. torch_xla gives each of several
    /// workers the chip of its local rank, so a chip that comes with that rank is such a worker's.
    pub fn left_over(node: &dyn Surroundings) -> Option<String> {
        let one_of_several =
            value(node, "PJRT_LOCAL_PROCESS_COUNT").is_some_and(|count| count != "1");
        let rank = value(node, "PJRT_LOCAL_PROCESS_RANK").filter(|_| one_of_several);
        value(node, "TPU_VISIBLE_CHIPS").filter(|chip| Some(chip) == rank.as_ref())
    }

    /// The devices' numbers, in ascending order. There is at least one.
    pub fn ids(&self) -> &[u32] {
        &self.ids
    }

    /// How many devices are visible.
    pub fn count(&self) -> u32 {
        self.ids.len() as u32
    }

    /// Refuses the list, of which `fault` says what is wrong.
    pub fn refuse(&self, fault: &str, remedy: impl Into<String>) -> Refusal {
        self.list.refuse(fault, remedy)
    }

    /// Refuses a choice of `--set tpu.chip` that the list hides.
    pub fn require_chip(&self, chip: Option<u32>) -> Result<(), Refusal> {
        let Some(chip) = chip.filter(|chip| !self.ids.contains(chip)) else { return Ok(()) };
        let fault = format!("hides chip {chip}, which --set tpu.chip asks for");
        Err(self.refuse(&fault, "Choose a chip in the list, or unset the variable."))
    }

    /// How the chips are laid out: as the user states, or else as in a host that has so many.
    pub fn bounds(&self, node: &dyn Surroundings, generation: &Generation) -> Option<Bounds> {
        let (devices, per_chip) = (self.count(), generation.devices_per_chip());
        let usual = Bounds::of_chips(devices / per_chip).filter(|_| devices % per_chip == 0)?;
        let stated = ["TPU_CHIPS_PER_PROCESS_BOUNDS", "TPU_CHIPS_PER_HOST_BOUNDS"].into_iter();
        let mut stated = stated.filter_map(|name| Bounds::parse(&value(node, name)?));
        Some(stated.find(|bounds| bounds.size() == usual.size()).unwrap_or(usual))
    }

    /// A warning, if the user has also told libtpu that these chips are the whole slice.
    pub(crate) fn isolation(&self, node: &dyn Surroundings) -> Option<String> {
        let bounds = Fact::of_variable(node, "TPU_PROCESS_BOUNDS")?;
        (Bounds::parse(&bounds.text) == Some(Bounds::ONE)).then(|| {
            format!(
                "{} and {} cut this host off from its slice, so it trains alone. Unset them to \
                 use the whole slice.",
                self.list.location, bounds.location
            )
        })
    }
}
