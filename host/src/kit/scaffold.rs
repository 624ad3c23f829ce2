//! `muster plugin new`: a working plugin, with its own copy of the SDK.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use super::Language;
use crate::plugin::{Catalog, Form, Kind};
use crate::refusal::Refusal;

/// The text of each file in `plugins/sdk` and `plugins/templates`, by its path below `plugins`.
const ARCHIVE: &str = include_str!("../../dist/sdk.json");
/// What the templates call their plugin. They are code that builds as it stands.
const PLACEHOLDER: &str = "example";

pub struct Project<'a> {
    pub name: &'a str,
    pub kind: Kind,
    pub language: Language,
}

pub fn scaffold(directory: &Path, project: &Project) -> Result<(), Refusal> {
    project.check_name()?;
    let refuse =
        |cause: String, remedy| Refusal::new(directory.display().to_string(), cause, remedy);
    let files = project.files().map_err(|error| refuse(error.to_string(), "Reinstall muster."))?;
    if let Some(taken) = files.keys().find(|path| directory.join(path).symlink_metadata().is_ok()) {
        return Err(refuse(format!("it already holds {taken}"), "Name a new or empty directory."));
    }
    for (path, text) in files {
        let path = directory.join(path);
        let written =
            path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(&path, text));
        written.map_err(|error| {
            refuse(format!("it cannot be written: {error}"), "Name a directory that you can write.")
        })?;
    }
    Ok(())
}

impl Project<'_> {
    fn check_name(&self) -> Result<(), Refusal> {
        let cause = match Catalog::built_in()?.find(self.kind, self.name) {
            Ok(plugin) => format!("{plugin} is built in"),
            Err(_) if Form::Name.fits(self.name) => return Ok(()),
            Err(_) => format!("`{}` is not {}", self.name, Form::Name.describe()),
        };
        Err(Refusal::new("the plugin's name", cause, "Choose another with --name."))
    }

    /// The text of each file, by its path in the project.
    fn files(&self) -> serde_json::Result<BTreeMap<String, String>> {
        let archive: BTreeMap<String, String> = serde_json::from_str(ARCHIVE)?;
        let (language, sdk): (_, &[_]) = match self.language {
            Language::Rust => (
                "rust",
                &[
                    ("sdk/Cargo.toml", "sdk/Cargo.toml"),
                    ("sdk/src/", "sdk/src/"),
                    ("sdk/wit/", "sdk/wit/"),
                ],
            ),
            Language::Python => ("python", &[("sdk/python/", ""), ("sdk/wit/", "wit/")]),
        };
        let kind = self.kind;
        let folders =
            ["common".into(), language.into(), kind.to_string(), format!("{language}_{kind}")];
        let mut files = BTreeMap::new();
        for (path, text) in &archive {
            let in_folder = |folder: &String| path.strip_prefix(&format!("templates/{folder}/"));
            let in_sdk =
                |(from, to): &(&str, &str)| Some(format!("{to}{}", path.strip_prefix(from)?));
            if let Some(path) = folders.iter().find_map(in_folder) {
                // These names would mean something to the tools around the templates themselves.
                let path = path.trim_end_matches(".in").replace("gitignore", ".gitignore");
                files.insert(path, self.fill_in(text));
            } else if let Some(path) = sdk.iter().find_map(in_sdk) {
                files.insert(path, text.clone());
            }
        }
        Ok(files)
    }

    fn fill_in(&self, template: &str) -> String {
        let prefix = self.name.to_uppercase().replace('-', "_");
        template.replace(&PLACEHOLDER.to_uppercase(), &prefix).replace(PLACEHOLDER, self.name)
    }
}
