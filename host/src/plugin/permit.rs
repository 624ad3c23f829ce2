//! The one place that decides what a plugin may read, set and do.

use std::net::IpAddr;
use std::rc::Rc;

use super::trust::{self, OPERATOR_OPTIONS, Trust};
use super::{Grant, Manifest, Permission};
use crate::contract::Pairs;
use crate::sandbox::View;
use crate::surroundings::{Lookup, Surroundings};
use crate::wildcard;

/// A plugin overstepped. This ends its call.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Denial {
    #[error("it tried to {action}, which its manifest does not allow under `{key}`")]
    Undeclared { action: String, key: &'static str },
    #[error("it tried to {0}, which no plugin may")]
    Forbidden(String),
    #[error("it tried to {action}, which it has not been granted")]
    Ungranted { action: String, grant: Grant },
}

/// The job's shared secret.
const TOKEN: &str = "MUSTER_TOKEN";
const HOST_VARIABLES: [&str; 2] = ["MUSTER_*", "CUDA_VISIBLE_DEVICES"];
/// Ways around the manifest: a process's whole environment, and devices.
const CLOSED_PATHS: [&str; 2] = ["/proc", "/dev"];
/// Ordinary files, although below `/dev`.
const SHARED_MEMORY: &str = "/dev/shm";
/// Other keys of a metadata service hand out credentials.
const OPEN_METADATA: &str = "instance/attributes/";

/// The node as one plugin may see it.
#[derive(Clone)]
pub struct Permit {
    manifest: Rc<Manifest>,
    trust: Rc<Trust>,
    node: Rc<dyn Surroundings>,
    /// What `{name}` stands for in the manifest's paths.
    directories: Pairs,
}

#[derive(Clone, Copy)]
enum Access {
    Read,
    Write,
}

impl View for Permit {
    type Denial = Denial;

    fn plugin_name(&self) -> &str {
        &self.manifest.name
    }

    fn node(&self) -> &dyn Surroundings {
        &*self.node
    }

    fn addresses(&self) -> Result<Vec<IpAddr>, Denial> {
        let action = || "read the node's addresses".into();
        decide(false, self.manifest.reads.addresses, "reads.addresses", action)?;
        self.require(&[Permission::ReadAddresses], action)?;
        Ok(self.node.addresses())
    }

    fn variable(&self, name: &str) -> Result<Option<String>, Denial> {
        self.check_read_variable(name)?;
        Ok(self.node.variable(name))
    }

    fn variables(&self, pattern: &str) -> Result<Pairs, Denial> {
        // Only a star in the manifest matches a star in the request, so the request is no wider.
        self.check_read_variable(pattern)?;
        let mut variables = self.node.variables(pattern);
        variables.retain(|(name, _)| name != TOKEN);
        Ok(variables)
    }

    fn read_file(&self, path: &str) -> Result<Lookup<String>, Denial> {
        self.read(path, |node| node.read_file(path))
    }

    fn list_directory(&self, path: &str) -> Result<Lookup<Vec<String>>, Denial> {
        self.read(path, |node| node.list_directory(path))
    }

    fn metadata(&self, key: &str) -> Result<Lookup<String>, Denial> {
        let plain = |name: &str| {
            name.starts_with(char::is_alphanumeric)
                && name
                    .chars()
                    .all(|letter| letter.is_ascii_alphanumeric() || "._-".contains(letter))
        };
        let open = key.strip_prefix(OPEN_METADATA).is_some_and(plain);
        let declared = wildcard::matches_any(&self.manifest.reads.metadata, key);
        let action = || format!("read the metadata key {key}");
        decide(!open, declared, "reads.metadata", action)?;
        self.require(&[Permission::ReadMetadata], action)?;
        Ok(self.node.metadata(key))
    }
}

impl Permit {
    pub(super) fn new(
        manifest: Rc<Manifest>,
        trust: Rc<Trust>,
        node: Rc<dyn Surroundings>,
    ) -> Self {
        Self { manifest, trust, node, directories: Vec::new() }
    }

    pub fn with_directory(mut self, name: &str, path: &str) -> Self {
        self.directories.push((format!("{{{name}}}"), path.into()));
        self
    }

    fn check_read_variable(&self, name: &str) -> Result<(), Denial> {
        let patterns = &self.manifest.reads.variables;
        let action = || format!("read the variable {name}");
        decide(name == TOKEN, wildcard::matches_any(patterns, name), "reads.variables", action)?;
        let is_exact = !name.contains('*') && patterns.iter().any(|pattern| pattern == name);
        self.require(trust::to_read_variable(name, is_exact), action)
    }

    fn read<T>(
        &self,
        path: &str,
        ask: impl FnOnce(&dyn Surroundings) -> Lookup<T>,
    ) -> Result<Lookup<T>, Denial> {
        // The path may come from the user, by way of a variable, so this is not the plugin's fault.
        if !path.starts_with('/') {
            return Ok(Err("the path is not absolute".into()));
        }
        self.check_path(path, Access::Read)?;
        Ok(ask(self.node()))
    }

    pub fn check_set_variable(&self, name: &str, value: &str) -> Result<(), Denial> {
        let sets = &self.manifest.sets;
        let declared = wildcard::matches_any(&sets.variables, name)
            || wildcard::matches_any(&sets.rank_variables, name);
        let reserved = HOST_VARIABLES.iter().any(|pattern| wildcard::matches(pattern, name));
        let action = || format!("set the variable {name}");
        decide(reserved, declared, "sets.variables", action)?;
        self.require(trust::to_set_variable(name, value), action)
    }

    pub fn check_option(&self, name: &str) -> Result<(), Denial> {
        let declared = self.manifest.sets.options.iter().any(|option| option == name);
        let action = || format!("give --{name} a default");
        decide(OPERATOR_OPTIONS.contains(&name), declared, "sets.options", action)?;
        self.require(trust::to_default_option(name), action)
    }

    pub fn check_setting(&self, key: &str) -> Result<(), Denial> {
        self.require(self.trust.to_see_setting(key), || format!("see --set {key}"))
    }

    pub fn check_write(&self, path: &str) -> Result<(), Denial> {
        self.check_path(path, Access::Write)
    }

    pub fn check_native(&self) -> Result<(), Denial> {
        let action = || "give a native description".into();
        decide(false, self.manifest.sets.native, "sets.native", action)?;
        self.require(&[Permission::SetNative], action)
    }

    pub fn check_command(&self) -> Result<(), Denial> {
        let action = || "change the command".into();
        decide(false, self.manifest.sets.command, "sets.command", action)?;
        self.require(&[Permission::SetCommand], action)
    }

    pub fn check_steps(&self) -> Result<(), Denial> {
        let action = || "run a set-up step".into();
        decide(false, self.manifest.sets.steps, "sets.steps", action)?;
        self.require(&[Permission::RunSteps], action)
    }

    pub fn check_services(&self) -> Result<(), Denial> {
        let action = || "run a service".into();
        decide(false, self.manifest.sets.services, "sets.services", action)?;
        self.require(&[Permission::RunServices], action)
    }

    pub fn check_extends(&self, base: &str) -> Result<(), Denial> {
        self.require(&[Permission::Extend], || format!("extend the framework {base}"))
    }

    /// Whether its answers are laid over those of another framework.
    pub fn extends_another(&self) -> bool {
        self.manifest.extends.is_some()
    }

    /// Both sides are compared with their links resolved, so neither `..` nor a link leads out.
    fn check_path(&self, path: &str, access: Access) -> Result<(), Denial> {
        let Manifest { reads, sets, .. } = &*self.manifest;
        let (verb, patterns, key, permission) = match access {
            Access::Read => ("read", &reads.paths, "reads.paths", Permission::ReadPaths),
            Access::Write => ("write", &sets.files, "sets.files", Permission::WriteFiles),
        };
        let real = self.node.resolve(path);
        let closed = CLOSED_PATHS.iter().any(|closed| wildcard::covers_path(closed, &real))
            && !wildcard::covers_path(SHARED_MEMORY, &real);
        let declared = patterns
            .iter()
            .filter_map(|pattern| self.expand(pattern))
            .any(|pattern| wildcard::covers_path(&self.node.resolve(&pattern), &real));
        let action = || match real == path.trim_end_matches('/') {
            true => format!("{verb} {path}"),
            false => format!("{verb} {path} (that is, {real})"),
        };
        decide(closed, declared, key, action)?;
        self.require(&[permission], action)
    }

    fn require(&self, needs: &[Permission], action: impl Fn() -> String) -> Result<(), Denial> {
        let missing = self.trust.lacks(needs);
        missing.map_or(Ok(()), |grant| Err(Denial::Ungranted { action: action(), grant }))
    }

    fn expand(&self, pattern: &str) -> Option<String> {
        let named = self
            .directories
            .iter()
            .find_map(|(name, path)| Some(format!("{path}{}", pattern.strip_prefix(name)?)));
        named.or_else(|| expand_path(pattern, self.node()))
    }
}

/// A manifest's path with a leading `${VARIABLE}` filled in, if that makes it absolute.
pub fn expand_path(pattern: &str, node: &dyn Surroundings) -> Option<String> {
    let path = match pattern.strip_prefix("${").and_then(|rest| rest.split_once('}')) {
        Some((name, rest)) => node.variable(name).filter(|value| !value.is_empty())? + rest,
        None => pattern.into(),
    };
    path.starts_with('/').then_some(path)
}

fn decide(
    forbidden: bool,
    declared: bool,
    key: &'static str,
    action: impl FnOnce() -> String,
) -> Result<(), Denial> {
    match (forbidden, declared) {
        (true, _) => Err(Denial::Forbidden(action())),
        (false, false) => Err(Denial::Undeclared { action: action(), key }),
        (false, true) => Ok(()),
    }
}

#[cfg(test)]
pub(super) mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;
    use crate::surroundings::{Live, Snapshot};

    pub fn permit(declarations: &str, node: impl Surroundings + 'static) -> Permit {
        let head = "name = 'p'\nversion = '1'\nkind = 'platform'\ndescription = ''\n";
        Permit::new(
            Rc::new(Manifest::parse(&format!("{head}{declarations}")).unwrap()),
            Rc::new(Trust::BuiltIn),
            Rc::new(node),
        )
    }

    fn node_with(variables: &[(&str, &str)]) -> Snapshot {
        let env = variables.iter().map(|&(name, value)| (name.into(), value.into())).collect();
        Snapshot { env, ..Snapshot::new("n".into(), 1) }
    }

    #[test]
    fn a_request_may_be_no_wider_than_the_manifest() {
        let permit =
            permit("reads.variables = ['A_*', 'B']", node_with(&[("A_1", "x"), ("BB", "y")]));
        assert_eq!(permit.variables("A_*").unwrap().len(), 1);
        assert_eq!(permit.variable("B"), Ok(None));
        for pattern in ["*", "B*", "A*", "BB"] {
            assert!(permit.variables(pattern).is_err(), "{pattern}");
        }
    }

    #[test]
    fn no_manifest_opens_what_is_the_hosts() {
        let all = "reads = { variables = ['*'], paths = ['/'], metadata = ['*'] }\nsets.variables = ['*']";
        let permit = permit(all, node_with(&[(TOKEN, "x")]));
        assert_eq!(permit.variables("*"), Ok(Vec::new()));
        assert!(matches!(permit.variable(TOKEN), Err(Denial::Forbidden(_))));
        assert!(matches!(permit.check_set_variable("MUSTER_RANK", "0"), Err(Denial::Forbidden(_))));
        assert!(matches!(permit.read_file("/tmp/../proc/self/environ"), Err(Denial::Forbidden(_))));
        assert!(matches!(permit.metadata("instance/attributes/../id"), Err(Denial::Forbidden(_))));
    }

    #[test]
    fn links_and_dots_do_not_lead_out() {
        let directory = tempfile::tempdir().unwrap();
        let root = directory.path().display();
        fs::create_dir(format!("{root}/real")).unwrap();
        fs::write(format!("{root}/real/file"), "in").unwrap();
        fs::write(format!("{root}/private"), "out").unwrap();
        symlink("real", format!("{root}/alias")).unwrap();
        symlink("../private", format!("{root}/real/link")).unwrap();

        let permit = permit(&format!("reads.paths = ['{root}/alias']"), Live::new(None));
        assert_eq!(permit.read_file(&format!("{root}/alias/file")), Ok(Ok(Some("in".into()))));
        assert_eq!(permit.read_file(&format!("{root}/alias/missing")), Ok(Ok(None)));
        for path in ["alias/link", "alias/../private", "alias/missing/../../private"] {
            assert!(permit.read_file(&format!("{root}/{path}")).is_err(), "{path}");
        }
    }

    #[test]
    fn an_empty_variable_names_no_path() {
        let permit = |base| permit("reads.paths = ['${BASE}/etc']", node_with(&[("BASE", base)]));
        assert!(permit("/job").read_file("/job/etc/hosts").is_ok());
        assert!(permit("").read_file("/etc/hosts").is_err());
    }
}
