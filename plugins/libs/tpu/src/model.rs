//! What an accelerator type, such as `v4-32`, says about the hardware.

use std::fmt;

use crate::Bounds;

/// A generation of chips, by the name that `devices` and a topology give it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Generation(String);

impl Generation {
    /// Takes any spelling of a generation. One that is not known is taken to be like v6e.
    pub fn new(name: &str) -> Self {
        Self(match name {
            "v5litepod" | "v5lite" => "v5e".into(),
            "tpu7x" => "7x".into(),
            name => name.into(),
        })
    }

    /// Such as `v5e`, or empty if nothing tells.
    pub fn name(&self) -> &str {
        &self.0
    }

    /// The PCI devices that one chip shows. PJRT runs a process on each.
    pub fn devices_per_chip(&self) -> u32 {
        if self.name() == "7x" { 2 } else { 1 }
    }

    /// The cores of one chip, as far as a framework can tell them apart.
    pub fn cores_per_chip(&self) -> u32 {
        if matches!(self.name(), "v2" | "v3" | "7x") { 2 } else { 1 }
    }

    /// What one chip adds to the number in an accelerator type.
    fn size_per_chip(&self) -> u32 {
        if matches!(self.name(), "v2" | "v3" | "v4" | "v5p" | "7x") { 2 } else { 1 }
    }
}

/// An accelerator type.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Model {
    pub generation: Generation,
    size: u32,
}

impl Model {
    pub fn parse(text: &str) -> Option<Self> {
        let (name, size) = text.split_once('-')?;
        let size = size.parse().ok().filter(|size| *size > 0)?;
        let plain =
            (2..=16).contains(&name.len()) && name.bytes().all(|b| b.is_ascii_alphanumeric());
        plain.then(|| Self { generation: Generation::new(name), size })
    }

    /// The type that has this many chips.
    pub fn with_chips(generation: Generation, chips: u32) -> Self {
        Self { size: chips * generation.size_per_chip(), generation }
    }

    /// The chips of a whole slice of this type.
    pub fn chips(&self) -> u32 {
        self.size / self.generation.size_per_chip()
    }

    /// Whether the type is sold as a single host, of whose chips a container may hold only some.
    pub fn fits_one_host(&self) -> bool {
        self.size <= 8
    }

    /// The usual host bounds, for the generations whose metadata may give none.
    pub fn host_bounds(&self) -> Option<Bounds> {
        let axes = match (self.generation.name(), self.size) {
            ("v2" | "v3", 32) => [2, 2, 1],
            ("v2" | "v3", 64) => [2, 4, 1],
            ("v2" | "v3", 128) => [4, 4, 1],
            ("v2" | "v3", 256) => [4, 8, 1],
            ("v2" | "v3", 512) => [8, 8, 1],
            ("v3", 1024) => [8, 16, 1],
            ("v3", 2048) => [16, 16, 1],
            ("v4", 16) => [1, 1, 2],
            ("v4", 32) => [1, 1, 4],
            ("v4", 64) => [1, 2, 4],
            ("v4", 128) => [2, 2, 4],
            ("v4", 256) => [2, 2, 8],
            ("v4", 512) => [2, 4, 8],
            ("v4", 1024) => [4, 4, 8],
            ("v4", 2048) => [4, 4, 16],
            _ => return None,
        };
        Some(Bounds(axes))
    }
}

/// As Cloud TPU spells it.
impl fmt::Display for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = match self.generation.name() {
            "v5e" => "v5litepod",
            "7x" => "tpu7x",
            name => name,
        };
        write!(f, "{name}-{}", self.size)
    }
}
