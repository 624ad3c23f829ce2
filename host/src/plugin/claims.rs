//! A manifest in plain words.

use serde::Serialize;

use super::manifest::{Manifest, Reads, Sets, Triggers};
use super::{Kind, Permission, Plugin, trust};

/// One thing that a plugin may read, set or do.
#[derive(Debug, Serialize)]
pub struct Claim {
    pub action: String,
    /// Empty if it needs no grant.
    pub needs: &'static [Permission],
}

#[derive(Default)]
struct Claims(Vec<Claim>);

impl Claims {
    fn add(&mut self, action: impl Into<String>, needs: &'static [Permission]) {
        self.0.push(Claim { action: action.into(), needs });
    }

    /// A claim for each set of items that need the same permissions. Those that need none come
    /// first.
    fn list<'a>(
        &mut self,
        action: &str,
        items: impl IntoIterator<Item = &'a String>,
        needs: impl Fn(&str) -> &'static [Permission],
    ) {
        let mut items: Vec<_> = items.into_iter().map(|item| (needs(item), &**item)).collect();
        items.sort_by_key(|(needs, _)| *needs);
        for alike in items.chunk_by(|a, b| a.0 == b.0) {
            let names: Vec<_> = alike.iter().map(|(_, item)| *item).collect();
            self.add(format!("{action} {}", names.join(", ")), alike[0].0);
        }
    }

    fn detection(&mut self, Triggers { priority, variables, paths, devices }: &Triggers) {
        let devices = devices.iter().map(|kind| format!("{kind} devices"));
        let signs: Vec<_> = variables.iter().chain(paths).cloned().chain(devices).collect();
        let place = match signs.is_empty() {
            true => "on any node".into(),
            false => format!("on a node that has {}", signs.join(" or ")),
        };
        self.add(
            format!("describe the job, at priority {priority}, {place}"),
            trust::to_be_asked_at(*priority),
        );
    }

    fn reads(&mut self, Reads { variables, paths, metadata, addresses }: &Reads) {
        self.add("see the host name, CPUs and devices, and the command line", &[]);
        self.list("read the variables", variables, |name| {
            trust::to_read_variable(name, !name.contains('*'))
        });
        self.list("read the files at and below", paths, |_| &[Permission::ReadPaths]);
        self.list("read the metadata keys", metadata, |_| &[Permission::ReadMetadata]);
        if *addresses {
            self.add("see the node's own addresses", &[Permission::ReadAddresses]);
        }
    }

    fn sets(&mut self, sets: &Sets) {
        let Sets { variables, rank_variables, options, files, native, command, steps, services } =
            sets;
        self.list("set the workers' variables", rank_variables.iter().chain(variables), |name| {
            trust::to_set_variable(name, "")
        });
        self.list("give defaults to the options", options, trust::to_default_option);
        self.list("write the files at and below", files, |_| &[Permission::WriteFiles]);
        if *native {
            self.add("give frameworks text to pass on to the workers", &[Permission::SetNative]);
        }
        if *command {
            self.add("make the workers run any program", &[Permission::SetCommand]);
        }
        if *steps {
            self.add("run any program before the workers start", &[Permission::RunSteps]);
        }
        if *services {
            self.add("run any program beside the workers", &[Permission::RunServices]);
        }
    }
}

impl Plugin {
    /// All that its manifest asks for.
    pub fn claims(&self) -> Vec<Claim> {
        let Manifest { name, kind, detection, settings, reads, sets, doctor, .. } = &*self.manifest;
        let mut claims = Claims::default();
        if self.has_reserved_name {
            claims.add(format!("replace the built-in {kind} {name}"), &[Permission::Replace]);
        }
        match kind {
            Kind::Platform => claims.detection(detection),
            Kind::Framework => claims.add("choose how many workers start", &[]),
        }
        if let Some(base) = &self.manifest.extends {
            claims.add(format!("build on the framework {base}"), &[Permission::Extend]);
        }
        claims.reads(reads);
        claims.list("see the --set keys", settings.keys(), |key| self.trust.to_see_setting(key));
        claims.sets(sets);
        if doctor.is_some() {
            claims.add("run any Python code under `muster doctor`", &[Permission::RunSteps]);
        }
        claims.0
    }

    /// The permissions for all of its claims.
    pub fn wants(&self) -> Vec<Permission> {
        self.claims().iter().flat_map(|claim| claim.needs).copied().collect()
    }
}
