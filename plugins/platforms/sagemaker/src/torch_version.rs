//! The version of the installed torch, found without running Python.

use muster_sdk::Surroundings;

/// Major and minor.
pub type Version = (u32, u32);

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
        candidates.find_map(|directory| from_listing(node, &directory))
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

/// From an entry such as `torch-1.11.0+cu113.dist-info`, or else from the package itself.
fn from_listing(node: &dyn Surroundings, directory: &str) -> Option<Version> {
    let names = node.list_directory(directory).ok()??;
    let recorded = names.iter().find_map(|name| parse(name.strip_prefix("torch-")?));
    recorded.or_else(|| from_source(node, directory))
}

fn from_source(node: &dyn Surroundings, directory: &str) -> Option<Version> {
    let source = node.read_file(&format!("{directory}/torch/version.py")).ok()??;
    let assignment = source.lines().find(|line| line.starts_with("__version__"))?;
    parse(assignment.split(['\'', '"']).nth(1)?)
}

fn parse(text: &str) -> Option<Version> {
    let mut numbers = text.split(|letter: char| !letter.is_ascii_digit());
    Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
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
        assert_eq!(find(&node, "python3"), Some((1, 9)));
        assert_eq!(find(&node, "/venv/bin/python"), Some((2, 3)));
        assert_eq!(find(&node.with_variable("PYTHONPATH", ":/src"), "python3"), Some((1, 12)));
        assert_eq!(find(&Snapshot::new("n"), "python3"), None);
    }
}
