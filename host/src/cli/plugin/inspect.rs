//! `muster plugin list` and `muster plugin inspect`.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt::{self, Write};
use std::path;
use std::process::ExitCode;

use anyhow::Result;
use serde::Serialize;

use crate::cli::{pretty_json, print};
use crate::configuration::{Loading, Scope};
use crate::plugin::{Broken, Catalog, Claim, Digest, Grant, Kind, Permission, Plugin};
use crate::text::{self, printable};

#[derive(clap::Args)]
pub struct ListArgs {
    /// Print JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    loading: Loading,
}

#[derive(clap::Args)]
pub struct InspectArgs {
    /// A plugin's file, or the name of a built-in one
    #[arg(value_name = "FILE")]
    plugin: String,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Summary<'a> {
    name: &'a str,
    version: &'a str,
    kind: Kind,
    description: &'a str,
    sha256: &'a Digest,
    contract: &'a str,
    /// None if it is built in.
    path: Option<String>,
    /// None for a framework.
    priority: Option<i32>,
    settings: &'a BTreeMap<String, String>,
    claims: Vec<Claim>,
    /// What `--grant` would have to add for all of its claims.
    missing_grant: Option<String>,
}

impl<'a> Summary<'a> {
    fn new(plugin: &'a Plugin) -> Self {
        let manifest = &plugin.manifest;
        Self {
            name: &manifest.name,
            version: &manifest.version,
            kind: manifest.kind,
            description: &manifest.description,
            sha256: &plugin.digest,
            contract: &plugin.contract,
            path: plugin.path.as_ref().map(text::from_os),
            priority: (manifest.kind == Kind::Platform).then(|| plugin.priority()),
            settings: &manifest.settings,
            claims: plugin.claims(),
            missing_grant: plugin.missing_grant().as_ref().map(Grant::to_string),
        }
    }
}

impl ListArgs {
    pub fn execute(self) -> Result<ExitCode> {
        let sources = self.loading.sources(&self.loading.configurations(Scope::Machine)?);
        let catalog = Catalog::load(&sources, &self.loading.grant)?;
        for Broken { refusal, .. } in catalog.broken() {
            tracing::warn!("a plugin cannot be loaded: {refusal}");
        }
        let mut plugins: Vec<_> = catalog.all().map(Summary::new).collect();
        plugins.sort_by_key(|plugin| Reverse(plugin.priority));
        if self.json {
            return print(&pretty_json(&serde_json::json!({"version": 1, "plugins": plugins}))?);
        }
        let width = plugins.iter().map(|plugin| plugin.name.len()).max().unwrap_or(0);
        let mut out = String::new();
        for alike in plugins.chunk_by(|a, b| a.kind == b.kind) {
            out += match alike[0].kind {
                Kind::Platform => "Platforms, in the order asked\n",
                Kind::Framework => "\nFrameworks\n",
            };
            writeln!(out, "  {:width$}  version  contract  sha256", "")?;
            for Summary {
                name, version, contract, description, sha256, path, missing_grant, ..
            } in alike
            {
                let contract = printable(contract);
                let (digest, description) = (&sha256.hex()[..12], printable(description));
                writeln!(
                    out,
                    "  {name:width$}  {version:7}  {contract:8}  {digest}  {description}"
                )?;
                if let Some(path) = path {
                    let lack =
                        missing_grant.as_ref().map_or("", |_| ", not granted all that it asks");
                    writeln!(out, "  {:width$}  from {}{lack}", "", printable(path))?;
                }
            }
        }
        print(&out)
    }
}

impl InspectArgs {
    pub fn execute(self) -> Result<ExitCode> {
        let plugin = super::open(&self.plugin)?;
        if self.json {
            return print(&pretty_json(&Summary::new(&plugin))?);
        }
        let mut out = String::new();
        describe(&mut out, &plugin)?;
        if let Some(path) = &plugin.path {
            let file = text::from_os(path::absolute(path)?);
            how_to_load(&mut out, &file, &plugin)?;
        }
        print(&out)
    }
}

fn describe(out: &mut String, plugin: &Plugin) -> fmt::Result {
    let Plugin { manifest, digest, contract, path, .. } = plugin;
    writeln!(out, "{plugin} {}: {}\n", manifest.version, printable(&manifest.description))?;
    writeln!(out, "digest    {digest}\ncontract  {}", printable(contract))?;

    let is_built_in = path.is_none();
    let (free, rest): (Vec<_>, Vec<_>) =
        plugin.claims().into_iter().partition(|claim| is_built_in || claim.needs.is_empty());
    writeln!(
        out,
        "\n{}",
        if is_built_in { "It is built in, and may" } else { "Without a grant, it may" }
    )?;
    free.iter().try_for_each(|claim| writeln!(out, "  {}", printable(&claim.action)))?;
    if !rest.is_empty() {
        writeln!(out, "\nWith a grant, it may also")?;
    }
    for Claim { action, needs } in rest {
        let needs: Vec<_> = needs.iter().map(Permission::to_string).collect();
        writeln!(out, "  {}  [{}]", printable(&action), needs.join(", "))?;
    }
    if !manifest.settings.is_empty() {
        writeln!(out, "\nIts --set keys")?;
    }
    manifest
        .settings
        .iter()
        .try_for_each(|(key, purpose)| writeln!(out, "  {key}: {}", printable(purpose)))
}

fn how_to_load(out: &mut String, file: &str, plugin: &Plugin) -> fmt::Result {
    let grant = plugin.missing_grant();
    let flag = grant.as_ref().map(|grant| format!(" --grant {grant}")).unwrap_or_default();
    let quoted = text::quoted(&[file.into()]);
    writeln!(out, "\nTo load it with all of that, pass\n  --plugin {}{flag}", printable(&quoted))?;
    writeln!(out, "or put this in a configuration file\n  [[plugin]]")?;
    writeln!(out, "  path = {}", printable(&toml::Value::from(file).to_string()))?;
    writeln!(out, "  sha256 = \"{}\"", plugin.digest.hex())?;
    grant.map_or(Ok(()), |grant| {
        let names: Vec<_> = grant.permissions.iter().map(Permission::to_string).collect();
        writeln!(out, "  grant = {}", toml::Value::from(names))
    })
}
