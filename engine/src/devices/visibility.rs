//! Narrows `CUDA_VISIBLE_DEVICES`.
//!
//! Only the driver decides what an entry of the list means. All that matters here is that GPU `i`
//! of a process is entry `i` of its list, in whichever form that entry is written.

/// An inherited value of `CUDA_VISIBLE_DEVICES`, or its absence.
#[derive(Clone, Copy, Debug)]
pub struct VisibleDevices<'a>(Option<&'a str>);

impl<'a> VisibleDevices<'a> {
    /// The variable's name.
    pub const VARIABLE: &'static str = "CUDA_VISIBLE_DEVICES";

    /// Wraps the variable's value; `None` if it is not set.
    pub fn new(inherited: Option<&'a str>) -> Self {
        Self(inherited)
    }

    /// The list's entries, valid or not, up to one that is customarily written to end it.
    fn entries(self) -> impl Iterator<Item = &'a str> {
        let entries = self.0.unwrap_or_default().split(',').map(str::trim);
        entries.take_while(|entry| !matches!(*entry, "" | "-1" | "NoDevFiles"))
    }

    /// Whether the list plainly hides every GPU, so that no driver need be asked.
    pub fn hides_all(self) -> bool {
        self.0.is_some() && self.entries().next().is_none()
    }

    /// The entry at which a driver that found this many GPUs stopped reading, unless it was meant to.
    pub fn ignored_from(self, found: u32) -> Option<&'a str> {
        self.entries().nth(found as usize)
    }

    /// How many MIG instances the list begins with. A driver may show one process fewer: before
    /// R570 it shows only the first.
    #[doc(hidden)] // `muster-runtime` re-exports the type, and gains no method.
    pub fn mig_instances(self) -> u32 {
        self.entries().take_while(|entry| entry.starts_with("MIG-")).count() as u32
    }

    /// The value under which a child sees only these of its parent's GPUs, in this order.
    ///
    /// `None` if an index is beyond the inherited list: a child is never shown more than its parent.
    pub fn narrow(self, indices: &[u32]) -> Option<String> {
        let entry = |&index: &u32| match self.0 {
            Some(_) => self.entries().nth(index as usize).map(str::to_owned),
            None => Some(index.to_string()),
        };
        Some(indices.iter().map(entry).collect::<Option<Vec<_>>>()?.join(","))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn narrow(inherited: Option<&str>, indices: &[u32]) -> Option<String> {
        VisibleDevices::new(inherited).narrow(indices)
    }

    #[test]
    fn indices_count_within_the_inherited_list() {
        assert_eq!(narrow(None, &[3]).unwrap(), "3");
        assert_eq!(narrow(Some("6, 4,2"), &[1]).unwrap(), "4");
        assert_eq!(narrow(Some("6,4,2"), &[2, 0]).unwrap(), "2,6");
        assert_eq!(narrow(Some("GPU-aa,MIG-GPU-bb/1/0"), &[1]).unwrap(), "MIG-GPU-bb/1/0");
    }

    #[test]
    fn never_reaches_outside_the_inherited_list() {
        assert_eq!(narrow(Some("6,4"), &[2]), None);
        assert_eq!(narrow(Some(""), &[0]), None);
        assert_eq!(narrow(Some("-1,0"), &[1]), None);
    }

    #[test]
    fn knows_the_ways_to_hide_every_gpu() {
        for list in ["", " ", "-1", "-1,0", "NoDevFiles"] {
            assert!(VisibleDevices::new(Some(list)).hides_all(), "{list:?}");
        }
        for list in [None, Some("0"), Some("0,-1"), Some("GPU-aa")] {
            assert!(!VisibleDevices::new(list).hides_all(), "{list:?}");
        }
    }

    #[test]
    fn counts_the_leading_mig_instances() {
        let count = |list| VisibleDevices::new(list).mig_instances();
        assert_eq!(count(Some("MIG-aa, MIG-GPU-bb/1/0,-1,MIG-cc")), 2);
        assert_eq!([None, Some("0,1"), Some("GPU-aa,MIG-bb")].map(count), [0; 3]);
    }

    proptest! {
        #[test]
        fn narrowing_twice_is_narrowing_once(
            entries in prop::collection::vec("[0-9]|GPU-[a-f]{2}", 1..6), index in 0..6_u32,
        ) {
            let backwards = Vec::from_iter((0..entries.len() as u32).rev());
            let reversed = narrow(Some(&entries.join(", ")), &backwards);
            let wanted = entries.iter().rev().nth(index as usize).cloned();
            prop_assert_eq!(narrow(reversed.as_deref(), &[index]), wanted);
        }
    }
}
