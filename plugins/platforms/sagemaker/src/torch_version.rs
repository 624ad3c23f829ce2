//! The version of the installed torch, found without running Python.

use muster_sdk::Surroundings;

pub struct Version {
    /// `torch.__version__`, such as `2.9.0+cu128`.
    pub text: String,
    /// Major and minor.
    pub release: (u32, u32),
}

/// Looks where `python` would. Whatever cannot be read is passed over.
pub fn find(node: &dyn Surroundings, python: &str) -> Option<Version> {
    let search = |name| node.variable(name).unwrap_or_default();
    let (module_path, path) = (search("PYTHONPATH"), search("PATH"));
    let own_directory = python.rsplit_once('/').map(|(directory, _)| directory);
    let prefixes = own_directory.into_iter().chain(directories(&path)).filter_map(|directory| {
        directory.strip_suffix("/bin").filter(|prefix| prefix.starts_with('/'))
    });
    directories(&module_path).find_map(|directory| from_source(node, directory)).or_else(|| {
        let mut candidates = prefixes.chain(["/usr/local"]).flat_map(package_directories);
        candidates.find_map(|directory| from_packages(node, &directory))
    })
}

fn directories(list: &str) -> impl Iterator<Item = &str> {
    list.split(':').map(|path| path.trim_end_matches('/')).filter(|path| path.starts_with('/'))
}

fn package_directories(prefix: &str) -> impl Iterator<Item = String> {
    (6..=16).rev().flat_map(move |minor| {
        ["site", "dist"].map(|kind| format!("{prefix}/lib/python3.{minor}/{kind}-packages"))
    })
}

/// From the package itself, or else from an entry such as `torch-1.11.0.dist-info`, which may lack
/// the build's suffix.
fn from_packages(node: &dyn Surroundings, directory: &str) -> Option<Version> {
    from_source(node, directory).or_else(|| {
        let names = node.list_directory(directory).ok()??;
        names.iter().find_map(|name| {
            let (version, _) = name.strip_prefix("torch-")?.rsplit_once('.')?;
            parse(version.split('-').next()?)
        })
    })
}

fn from_source(node: &dyn Surroundings, directory: &str) -> Option<Version> {
    let source = node.read_file(&format!("{directory}/torch/version.py")).ok()??;
    let assignment = source.lines().find(|line| line.starts_with("__version__"))?;
    parse(assignment.split(['\'', '"']).nth(1)?)
}

fn parse(text: &str) -> Option<Version> {
    let mut numbers = text.split(|letter: char| !letter.is_ascii_digit());
    let release = (numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?);
    let is_plain = text.bytes().all(|byte| byte.is_ascii_graphic());
    is_plain.then(|| Version { text: text.into(), release })
}

#[cfg(test)]
mod tests {
    use muster_sdk::testing::Snapshot;

    use super::*;

    #[test]
    fn the_torch_that_python_would_import_wins() {
        let node = Snapshot::new("n")
            .with_variable("PATH", "relative/bin:/opt/conda/bin/:/usr/bin")
            .with_file("/opt/conda/lib/python3.8/site-packages/torch-scatter-2.0.egg-info", "")
            .with_file("/opt/conda/lib/python3.8/site-packages/torch_xla-2.1.dist-info/", "")
            .with_file("/opt/conda/lib/python3.8/site-packages/torch-1.9.1+cu111.dist-info/", "")
            .with_file("/usr/lib/python3.10/dist-packages/torch-2.0.0.dist-info/", "")
            .with_file("/venv/lib/python3.11/site-packages/torch/version.py", "__version__ = '2.3'")
            .with_file("/src/torch/version.py", "import os\n__version__ = \"1.12.0a0+git\"\n");
        let found = |node: &Snapshot, python| find(node, python).map(|it| (it.text, it.release));
        assert_eq!(found(&node, "python3"), Some(("1.9.1+cu111".into(), (1, 9))));
        assert_eq!(found(&node, "/venv/bin/python"), Some(("2.3".into(), (2, 3))));
        let node = node.with_variable("PYTHONPATH", ":/src");
        assert_eq!(found(&node, "python3"), Some(("1.12.0a0+git".into(), (1, 12))));
        assert_eq!(found(&Snapshot::new("n"), "python3"), None);
    }
}
