//! The plugins that muster can choose from.

use std::cmp::Reverse;
use std::rc::Rc;

use super::trust::{self, FREE_PRIORITY, Trust};
use super::{Broken, Digest, Grant, Kind, Manifest, Permission, Plugin, PluginFile, Source};
use crate::refusal::Refusal;
use crate::sandbox::Code;

struct BuiltIn {
    /// As JSON.
    manifest: &'static str,
    digest: &'static str,
    contract: &'static str,
}

static BUILT_IN: &[BuiltIn] = include!(concat!(env!("OUT_DIR"), "/built_in.rs"));
/// In the same order. Every start reads all the manifests but only two plugins' code, so keeping
/// the two apart means that less of the binary has to be read from disk.
static BUILT_IN_CODE: &[&[u8]] = include!(concat!(env!("OUT_DIR"), "/built_in_code.rs"));

#[derive(Clone)]
pub struct Catalog {
    /// Platforms are in the order in which they are asked.
    plugins: Vec<Plugin>,
    /// The standing entries that could not be loaded. Each stops only the jobs that may need it.
    broken: Vec<Broken>,
}

impl BuiltIn {
    fn load(&self, code: &'static [u8]) -> Result<Plugin, Refusal> {
        let refuse = |cause: String| {
            Refusal::new("a built-in plugin", cause, "Mend it and run scripts/build-plugins.")
        };
        Ok(Plugin {
            manifest: serde_json::from_str(self.manifest)
                .map(Rc::new)
                .map_err(|error| refuse(error.to_string()))?,
            digest: Digest::try_from(self.digest.to_owned())
                .map_err(|cause| refuse(cause.into()))?,
            contract: self.contract.into(),
            path: None,
            base: None,
            journal: Rc::default(),
            has_reserved_name: false,
            trust: Rc::new(Trust::BuiltIn),
            // SAFETY: the build script compiled these bytes, and they are part of this binary.
            code: Rc::new(unsafe { Code::precompiled(code) }),
        })
    }
}

impl Catalog {
    pub fn built_in() -> Result<Self, Refusal> {
        let plugins = BUILT_IN.iter().zip(BUILT_IN_CODE).map(|(plugin, code)| plugin.load(code));
        let plugins = plugins.collect::<Result<_, _>>()?;
        Ok(Self { plugins, broken: Vec::new() }.settled())
    }

    /// The built-in plugins and these others, strongest source first. A stronger source's plugin
    /// hides a weaker one's of the same name.
    pub fn load(sources: &[Source], grants: &[Grant]) -> Result<Self, Refusal> {
        let (mut read, mut files, mut broken) = (Vec::new(), Vec::new(), Vec::new());
        for source in sources {
            match source.read() {
                Ok(file) => {
                    read.push(source);
                    files.push(file);
                }
                Err(entry) if !source.is_standing => return Err(entry.refusal),
                // A stronger source's plugin would have hidden it anyway.
                Err(entry)
                    if entry.summary.is_some()
                        && files
                            .iter()
                            .any(|it| entry.may_be(it.manifest.kind, &it.manifest.name)) => {}
                Err(entry) => broken.push(*entry),
            }
        }
        check_grants(grants, &files)?;
        let grants = grants.iter().chain(sources.iter().flat_map(|source| &source.pin));

        let built_in = Self::built_in()?;
        let mut others: Vec<(&Source, Plugin)> = Vec::new();
        for (source, file) in read.into_iter().zip(files) {
            let own = grants.clone().filter(|grant| grant.digest == file.digest);
            let permissions: Vec<_> = own.flat_map(|grant| &grant.permissions).copied().collect();
            let plugin = built_in.examine(file, permissions);
            match others.iter().find(|(_, other)| other.is_namesake(&plugin.manifest)) {
                Some((first, other))
                    if first.origin == source.origin && other.digest != plugin.digest =>
                {
                    let paths = [first, source].map(|source| source.path.display());
                    let cause = format!("{} and {} are both {plugin}", paths[0], paths[1]);
                    return Err(Refusal::new(&source.origin, cause, "Leave one out."));
                }
                Some(_) => {}
                None => others.push((source, plugin)),
            }
        }
        let mut catalog = Self { broken, ..built_in };
        for (source, plugin) in others {
            match plugin.check_name() {
                Err(refusal) if source.is_standing => {
                    catalog.broken.push(Broken::refused(refusal, &plugin.manifest));
                }
                _ => catalog = catalog.with(plugin)?,
            }
        }
        Ok(catalog)
    }

    /// The plugin that a file would be beside these, with these permissions.
    pub fn examine(&self, file: PluginFile, permissions: Vec<Permission>) -> Plugin {
        let PluginFile { path, manifest, digest, contract, component } = file;
        let grant =
            Grant { digest: digest.clone(), permissions: permissions.into_iter().collect() };
        let label = format!("{} {}", manifest.kind, manifest.name);
        Plugin {
            base: None,
            has_reserved_name: trust::is_reserved(&manifest),
            trust: Rc::new(Trust::new(grant, &manifest, self.all().map(|other| &*other.manifest))),
            code: Rc::new(Code::portable(component, digest.hex(), label)),
            manifest: Rc::new(manifest),
            digest,
            contract,
            path: Some(path),
            journal: Rc::default(),
        }
    }

    /// Adds a plugin, if it is granted the place that it takes.
    pub fn with(mut self, plugin: Plugin) -> Result<Self, Refusal> {
        plugin.check_name()?;
        self.plugins.retain(|other| !other.is_namesake(&plugin.manifest));
        self.plugins.push(plugin);
        Ok(self.settled())
    }

    /// Puts the platforms in order, and gives each framework the one that it extends. Of equal
    /// priorities, a plugin that the operator added comes first.
    fn settled(mut self) -> Self {
        self.plugins.sort_by_key(|plugin| (Reverse(plugin.priority()), plugin.path.is_none()));
        for index in 0..self.plugins.len() {
            let Some(name) = &self.plugins[index].manifest.extends else { continue };
            let base = self.of_kind(Kind::Framework).find(|base| base.name() == name);
            let base = base.filter(|base| base.manifest.extends.is_none()).cloned();
            self.plugins[index].base = base.map(Rc::new);
        }
        self
    }

    /// One for each platform that is asked later than its manifest wants.
    pub fn demotions(&self) -> impl Iterator<Item = String> {
        self.of_kind(Kind::Platform).filter_map(|plugin| {
            let wanted = plugin.manifest.detection.priority;
            let grant = plugin.trust.lacks(trust::to_be_asked_at(wanted))?;
            Some(format!(
                "{plugin} is asked after the built-in platforms, not at its priority of {wanted}.\n{}",
                plugin.how_to_grant(&grant)
            ))
        })
    }

    pub fn broken(&self) -> &[Broken] {
        &self.broken
    }

    pub fn all(&self) -> impl Iterator<Item = &Plugin> + Clone {
        self.plugins.iter()
    }

    pub fn of_kind(&self, kind: Kind) -> impl Iterator<Item = &Plugin> {
        self.all().filter(move |plugin| plugin.manifest.kind == kind)
    }

    pub fn find(&self, kind: Kind, name: &str) -> Result<&Plugin, Refusal> {
        let found = self.of_kind(kind).find(|plugin| plugin.name() == name);
        let base = found.and_then(|plugin| plugin.manifest.extends.as_ref());
        let is_needed = |entry: &&Broken| {
            let is_named =
                entry.may_be(kind, name) || base.is_some_and(|it| entry.may_be(kind, it));
            is_named || found.is_none() && entry.summary.is_none()
        };
        if let Some(entry) = self.broken.iter().find(is_needed) {
            let cause =
                format!("{kind} {name} may be a plugin that cannot be loaded: {}", entry.refusal);
            return Err(Refusal::new(format!("--{kind}"), cause, ""));
        }
        found.ok_or_else(|| {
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

/// Refuses a grant that fits no plugin's file, since some file is then not the one that the
/// operator inspected.
fn check_grants(grants: &[Grant], files: &[PluginFile]) -> Result<(), Refusal> {
    let is_stray = |grant: &&Grant| files.iter().all(|file| file.digest != grant.digest);
    grants.iter().find(is_stray).map_or(Ok(()), |grant| {
        Err(Refusal::new(
            "--grant",
            format!("no loaded plugin has the digest {}", grant.digest),
            "Name the file with --plugin. If it has changed, `muster plugin inspect FILE` prints its new grant.",
        ))
    })
}

impl Plugin {
    /// When it is asked, given its grant.
    pub fn priority(&self) -> i32 {
        let wanted = self.manifest.detection.priority;
        self.trust.lacks(trust::to_be_asked_at(wanted)).map_or(wanted, |_| FREE_PRIORITY)
    }

    /// The same plugin, granted all that its manifest asks.
    pub fn fully_granted(self) -> Self {
        let mut trust = Trust::clone(&self.trust);
        if let Trust::Granted { grant, .. } = &mut trust {
            grant.permissions.extend(self.wants());
        }
        Self { trust: Rc::new(trust), ..self }
    }

    fn check_name(&self) -> Result<(), Refusal> {
        let missing = self.trust.lacks(&[Permission::Replace]).filter(|_| self.has_reserved_name);
        missing.map_or(Ok(()), |grant| {
            let cause =
                "a built-in plugin has this name, and replacing it needs the grant `replace`";
            Err(Refusal::new(self.to_string(), cause, self.how_to_grant(&grant)))
        })
    }

    fn is_namesake(&self, other: &Manifest) -> bool {
        self.manifest.kind == other.kind && self.manifest.name == other.name
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn built_in_manifests_meet_the_rules_for_anyones() {
        for built_in in BUILT_IN {
            let table: toml::Table = serde_json::from_str(built_in.manifest).unwrap();
            Manifest::parse_strictly(&table.to_string()).unwrap();
        }
    }

    #[test]
    fn only_the_last_resort_is_asked_after_an_ungranted_plugin() {
        let catalog = Catalog::built_in().unwrap();
        let later = catalog.of_kind(Kind::Platform).filter(|it| it.priority() <= FREE_PRIORITY);
        assert_eq!(later.map(Plugin::name).collect::<Vec<_>>(), ["local"]);
    }
}
