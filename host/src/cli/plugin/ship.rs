//! `muster plugin push`, `install` and `remove`.

use std::collections::BTreeSet;
use std::process::ExitCode;

use anyhow::Result;

use crate::cli::print;
use crate::configuration::Installed;
use crate::plugin::{Catalog, Form, Grant, Kind, Permission, PluginFile};
use crate::refusal::Refusal;
use crate::registry::{self, PublicKey, SCHEME};
use crate::text;

#[derive(clap::Args)]
pub struct PushArgs {
    /// The plugin's file
    file: String,

    /// Where to put it, such as oci://registry.example/team/acme:1.0
    #[arg(value_name = "oci://REFERENCE")]
    reference: String,
}

#[derive(clap::Args)]
pub struct InstallArgs {
    /// The plugin's file, or its place in a registry
    #[arg(value_name = "FILE|oci://REFERENCE")]
    source: String,

    /// Install it only if `cosign sign` has signed it with the key whose public half this is
    #[arg(long, value_name = "FILE")]
    key: Option<String>,

    /// What it may do, with commas between [default: what the installed version may]
    #[arg(long, value_name = "PERMISSIONS")]
    grant: Vec<String>,

    /// Install it for all users of this machine
    #[arg(long)]
    system: bool,
}

#[derive(clap::Args)]
pub struct RemoveArgs {
    /// An installed plugin's name
    name: String,

    /// Which to remove, if a platform and a framework have that name
    #[arg(long, ignore_case = true)]
    kind: Option<Kind>,

    /// Remove what was installed with --system
    #[arg(long)]
    system: bool,
}

impl PushArgs {
    pub fn execute(self) -> Result<ExitCode> {
        let file = PluginFile::read(&text::to_path(&self.file))?;
        let pinned = registry::push(&file, &self.reference)?;
        tracing::info!(
            "pushed {} {} {}",
            file.manifest.kind,
            file.manifest.name,
            file.manifest.version
        );
        print(&format!("{pinned}\n"))
    }
}

impl InstallArgs {
    pub fn execute(self) -> Result<ExitCode> {
        let file = self.fetch()?;
        let granted = self.granted(&file)?;
        let installed = Installed::open(self.system)?;
        let permissions = granted.unwrap_or_else(|| installed.permissions(&file.manifest));
        let component = file.component.clone();
        let plugin = Catalog::built_in()?.examine(file, permissions.into_iter().collect());
        let wanted = Grant {
            digest: plugin.digest.clone(),
            permissions: plugin.wants().into_iter().collect(),
        };
        if let Some(missing) = plugin.missing_grant() {
            let claims = plugin.claims().into_iter();
            let new =
                claims.filter(|it| it.needs.iter().any(|need| missing.permissions.contains(need)));
            let actions: String =
                new.map(|it| format!("\n  {}", text::printable(&it.action))).collect();
            return Err(Refusal::new(
                format!("{plugin} {}", plugin.manifest.version),
                format!("it asks for more than is granted, namely to{actions}"),
                format!(
                    "Nothing has changed. To allow all that it asks, pass --grant {}",
                    wanted.names()
                ),
            )
            .into());
        }
        if self.system { plugin.compile_for_all_users() } else { plugin.compile() }?;
        let drop_in = installed.add(&plugin.manifest, &component, wanted)?;
        tracing::info!(
            "installed {} {}, in {}",
            plugin.manifest.kind,
            plugin.describe_build(),
            drop_in.display()
        );
        Ok(ExitCode::SUCCESS)
    }

    fn fetch(&self) -> Result<PluginFile, Refusal> {
        let key =
            self.key.as_ref().map(|path| PublicKey::read(&text::to_path(path))).transpose()?;
        let path = text::to_path(&self.source);
        match (self.source.starts_with(SCHEME), key) {
            (true, key) => PluginFile::new(&path, registry::pull(&self.source, key.as_ref())?),
            (false, None) => PluginFile::read(&path),
            (false, Some(_)) => Err(Refusal::new(
                "--key",
                "only a plugin in a registry has a signature",
                "To pin a file, pass --grant sha256:DIGEST.",
            )),
        }
    }

    /// What `--grant` gives. It also takes the form with a digest, as `inspect` prints that.
    fn granted(&self, file: &PluginFile) -> Result<Option<BTreeSet<Permission>>, Refusal> {
        let refuse = |cause| {
            Refusal::new("--grant", cause, "`muster plugin inspect` prints what it asks for.")
        };
        let mut all = BTreeSet::new();
        for text in &self.grant {
            all.extend(match text.contains("sha256:").then(|| text.parse::<Grant>()) {
                None => Permission::parse_list(text).map_err(refuse)?,
                Some(Ok(grant)) if grant.digest == file.digest => grant.permissions,
                Some(Ok(grant)) => {
                    return Err(refuse(format!(
                        "it is for {}, and the plugin is {}",
                        grant.digest, file.digest
                    )));
                }
                Some(Err(cause)) => return Err(refuse(cause)),
            });
        }
        Ok((!self.grant.is_empty()).then_some(all))
    }
}

impl RemoveArgs {
    pub fn execute(self) -> Result<ExitCode> {
        let (installed, name) = (Installed::open(self.system)?, &self.name);
        let is_meant =
            |kind: &Kind| self.kind.is_none_or(|own| own == *kind) && installed.has(*kind, name);
        let kinds = [Kind::Platform, Kind::Framework].into_iter().filter(|_| Form::Name.fits(name));
        let (cause, remedy) = match Vec::from_iter(kinds.filter(is_meant))[..] {
            [kind] => {
                installed.remove(kind, name)?;
                tracing::info!("removed {kind} {name}");
                return Ok(ExitCode::SUCCESS);
            }
            [] if self.system => {
                ("it is not installed for the system", "For your own, leave --system out.")
            }
            [] => ("it is not installed for this user", "For the system's, pass --system."),
            _ => ("it is both a platform and a framework", "Choose one with --kind."),
        };
        Err(Refusal::new(name, cause, remedy).into())
    }
}
