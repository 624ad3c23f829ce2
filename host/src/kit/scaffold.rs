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

/// The text of each file, by its path.
type Files = BTreeMap<String, String>;

pub fn scaffold(directory: &Path, project: &Project) -> Result<(), Refusal> {
    project.check_name()?;
    let mut files = sdk_files(project.language)?;
    files.append(&mut project.own_files()?);
    if let Some(taken) = files.keys().find(|path| directory.join(path).symlink_metadata().is_ok()) {
        let cause = format!("it already holds {taken}");
        return Err(Refusal::new(
            directory.display().to_string(),
            cause,
            "Name a new or empty directory.",
        ));
    }
    write(directory, &files)
}

/// Gives the paths that have changed. The project's own files stay as they are.
pub fn update_sdk(directory: &Path) -> Result<Vec<String>, Refusal> {
    let mut files = sdk_files(Language::of(directory)?)?;
    files.retain(|path, text| {
        fs::read(directory.join(path)).ok().as_deref() != Some(text.as_bytes())
    });
    write(directory, &files).map(|()| files.into_keys().collect())
}

fn write(directory: &Path, files: &Files) -> Result<(), Refusal> {
    files.iter().try_for_each(|(path, text)| {
        let path = directory.join(path);
        let made = path.parent().map_or(Ok(()), fs::create_dir_all);
        made.and_then(|()| fs::write(&path, text)).map_err(|error| {
            let cause = format!("it cannot be written: {error}");
            Refusal::new(
                directory.display().to_string(),
                cause,
                "Name a directory that you can write.",
            )
        })
    })
}

fn archive() -> Result<Files, Refusal> {
    serde_json::from_str(ARCHIVE)
        .map_err(|error| Refusal::new("the SDK", error, "Reinstall muster."))
}

fn sdk_files(language: Language) -> Result<Files, Refusal> {
    let places: &[_] = match language {
        Language::Rust => &[
            ("sdk/Cargo.toml", "sdk/Cargo.toml"),
            ("sdk/src/", "sdk/src/"),
            ("sdk/wit/", "sdk/wit/"),
        ],
        Language::Python => &[("sdk/python/", ""), ("sdk/wit/", "wit/")],
    };
    let placed = archive()?.into_iter().filter_map(|(path, text)| {
        let moved = |(from, to): &(&str, &str)| Some(format!("{to}{}", path.strip_prefix(from)?));
        Some((places.iter().find_map(moved)?, text))
    });
    Ok(placed.collect())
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

    fn own_files(&self) -> Result<Files, Refusal> {
        let language = match self.language {
            Language::Rust => "rust",
            Language::Python => "python",
        };
        let kind = self.kind;
        let folders =
            ["common".into(), language.into(), kind.to_string(), format!("{language}_{kind}")];
        let filled = archive()?.into_iter().filter_map(|(path, text)| {
            let in_folder = |folder: &String| path.strip_prefix(&format!("templates/{folder}/"));
            // The templates have other file names, so that cargo and git take no notice of them.
            let path = folders.iter().find_map(in_folder)?.trim_end_matches(".in");
            Some((path.replace("gitignore", ".gitignore"), self.fill_in(&text)))
        });
        Ok(filled.collect())
    }

    fn fill_in(&self, template: &str) -> String {
        let prefix = self.name.to_uppercase().replace('-', "_");
        template.replace(&PLACEHOLDER.to_uppercase(), &prefix).replace(PLACEHOLDER, self.name)
    }
}
