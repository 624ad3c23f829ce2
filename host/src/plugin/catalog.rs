//! The plugins that muster can choose from.

use std::cmp::Reverse;

use super::{Kind, Manifest, Plugin};
use crate::refusal::Refusal;
use crate::sandbox::Code;

struct BuiltIn {
    manifest: &'static str,
    code: &'static [u8],
}

const BUILT_IN: &[BuiltIn] = include!(concat!(env!("OUT_DIR"), "/built_in.rs"));

pub struct Catalog {
    /// Platforms are in the order in which they are asked.
    plugins: Vec<Plugin>,
}

impl Catalog {
    pub fn built_in() -> Result<Self, Refusal> {
        let plugin = |built_in: &BuiltIn| {
            let manifest = Manifest::parse(built_in.manifest).map_err(|error| {
                Refusal::new(
                    "a built-in plugin's manifest",
                    error,
                    "Mend it and run scripts/build-plugins.",
                )
            })?;
            // SAFETY: the build script compiled these bytes, and they are part of this binary.
            Ok(Plugin::new(manifest, unsafe { Code::precompiled(built_in.code) }))
        };
        let mut plugins = BUILT_IN.iter().map(plugin).collect::<Result<Vec<_>, Refusal>>()?;
        plugins.sort_by_key(|plugin| Reverse(plugin.manifest.detection.priority));
        Ok(Self { plugins })
    }

    pub fn all(&self) -> impl Iterator<Item = &Plugin> {
        self.plugins.iter()
    }

    pub fn of_kind(&self, kind: Kind) -> impl Iterator<Item = &Plugin> {
        self.all().filter(move |plugin| plugin.manifest.kind == kind)
    }

    pub fn find(&self, kind: Kind, name: &str) -> Result<&Plugin, Refusal> {
        self.of_kind(kind).find(|plugin| plugin.name() == name).ok_or_else(|| {
            Refusal::unknown(
                &format!("--{kind}"),
                &kind.to_string(),
                name,
                self.of_kind(kind).map(Plugin::name),
            )
        })
    }

    /// The plugins that take this `--set` key: at least one.
    pub fn takers_of(&self, key: &str) -> Result<Vec<&Plugin>, Refusal> {
        let takers: Vec<_> =
            self.all().filter(|plugin| plugin.manifest.settings.contains_key(key)).collect();
        if takers.is_empty() {
            let keys = self.all().flat_map(|plugin| plugin.manifest.settings.keys());
            return Err(Refusal::unknown("--set", "key", key, keys.map(String::as_str)));
        }
        Ok(takers)
    }
}
