//! `muster plugin build`: from a project to a component that holds its manifest.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde::Deserialize;
use wasm_encoder::{ComponentSection, CustomSection};
use wit_component::ComponentEncoder;

use super::Language;
use crate::plugin::{MANIFEST_SECTION, Manifest, PluginFile};
use crate::refusal::Refusal;
use crate::surroundings::read_text;

const TARGET: &str = "wasm32-unknown-unknown";

struct Tool {
    program: &'static str,
    install: &'static str,
}

const INSTALL_RUST: &str = "curl --proto '=https' --tlsv1.2 -sSf https://sh.rustup.rs | sh -s -- -y --target wasm32-unknown-unknown";
const CARGO: Tool = Tool { program: "cargo", install: INSTALL_RUST };
const RUSTC: Tool = Tool { program: "rustc", install: INSTALL_RUST };
const COMPONENTIZE: Tool =
    Tool { program: "componentize-py", install: "python3 -m pip install componentize-py==0.25.1" };

/// Leaves `plugin.wasm` in the directory. A failed build leaves the earlier one as it was.
pub fn build(directory: &Path) -> Result<PluginFile, Refusal> {
    let remedy = "Name a directory that `muster plugin new` made.";
    let (manifest, text) = read_manifest(&directory.join("plugin.toml"), remedy)?;
    let component = match Language::of(directory)? {
        Language::Rust => from_rust(directory)?,
        Language::Python => {
            let draft = directory.join(".plugin.wasm");
            let built = from_python(directory, &manifest, &draft);
            _ = fs::remove_file(&draft);
            let component = with_manifest(built?, &text);
            tracing::info!(
                "each build of a Python plugin has a digest of its own, so pin and ship this one file"
            );
            component
        }
    };
    write(&directory.join("plugin.wasm"), component)
}

/// Puts a manifest into a component that has none.
pub fn pack(component: &Path, manifest: &Path, output: &Path) -> Result<PluginFile, Refusal> {
    let (_, text) = read_manifest(manifest, "Name the plugin's plugin.toml.")?;
    let bytes = fs::read(component).map_err(at(component, "Name a WebAssembly component."))?;
    let packed = PluginFile::new(component, with_manifest(bytes, &text)).map_err(|refusal| Refusal {
        remedy: "Give a component of the contract's world that has no manifest yet, and imports no WASI.".into(),
        ..refusal
    })?;
    write(output, packed.component)
}

fn read_manifest(path: &Path, remedy: &'static str) -> Result<(Manifest, String), Refusal> {
    let text = File::open(path).map_err(|error| error.to_string()).and_then(read_text);
    let text = text.map_err(at(path, remedy))?;
    Ok((Manifest::parse_strictly(&text).map_err(at(path, "Mend it and build again."))?, text))
}

fn with_manifest(mut component: Vec<u8>, text: &str) -> Vec<u8> {
    CustomSection { name: MANIFEST_SECTION.into(), data: text.as_bytes().into() }
        .append_to_component(&mut component);
    component
}

fn write(output: &Path, component: Vec<u8>) -> Result<PluginFile, Refusal> {
    let file = PluginFile::new(output, component)?;
    let draft = output.with_added_extension("draft");
    (fs::write(&draft, &file.component).and_then(|()| fs::rename(&draft, output)))
        .map_err(at(output, "Check that its directory is writable and that the disk has room."))?;
    Ok(file)
}

fn at<E: ToString>(path: &Path, remedy: &'static str) -> impl FnOnce(E) -> Refusal {
    move |cause| Refusal::new(path.display().to_string(), cause, remedy)
}

/// Builds a Rust project. The SDK's macro has already embedded the manifest.
fn from_rust(directory: &Path) -> Result<Vec<u8>, Refusal> {
    #[derive(Deserialize)]
    struct Artifact {
        filenames: Vec<PathBuf>,
    }
    let libraries = RUSTC.run(directory, &["--print", "target-libdir", "--target", TARGET])?;
    if !Path::new(libraries.trim()).is_dir() {
        return Err(Refusal::new(
            "rustc",
            format!("it lacks the target {TARGET}"),
            format!("Install it with: rustup target add {TARGET}"),
        ));
    }
    let format = "--message-format=json-render-diagnostics";
    let messages =
        CARGO.run(directory, &["build", "--release", "--lib", "--target", TARGET, format])?;
    let artifacts = messages.lines().filter_map(|line| serde_json::from_str::<Artifact>(line).ok());
    let mut files = artifacts.flat_map(|artifact| artifact.filenames);
    let module = files.rfind(|path| path.extension().is_some_and(|end| end == "wasm"));
    let module = module
        .ok_or("cargo made no WebAssembly")
        .map_err(at(directory, "Put `crate-type = [\"cdylib\"]` under [lib] in Cargo.toml."))?;

    let wrap = || ComponentEncoder::default().validate(true).module(&fs::read(&module)?)?.encode();
    wrap().map_err(|error| format!("it cannot be made a component: {error:#}")).map_err(at(
        &module,
        "Name the plugin's type in muster_sdk::platform! or framework!, and use no crate that imports from JavaScript or WASI.",
    ))
}

fn from_python(directory: &Path, manifest: &Manifest, draft: &Path) -> Result<Vec<u8>, Refusal> {
    let (world, name) =
        (manifest.kind.to_string(), draft.file_name().unwrap_or_default().to_string_lossy());
    let arguments = [
        "--quiet",
        "--wit-path",
        "wit",
        "--world",
        &world,
        "componentize",
        "--stub-wasi",
        "plugin",
        "--output",
        &name,
    ];
    COMPONENTIZE.run(directory, &arguments)?;
    fs::read(draft).map_err(at(draft, "Build it again."))
}

impl Tool {
    /// Runs a build tool and returns its stdout. Its stderr goes to the user.
    fn run(&self, directory: &Path, arguments: &[&str]) -> Result<String, Refusal> {
        let mut command = Command::new(self.program);
        command.args(arguments).current_dir(directory).stderr(Stdio::inherit());
        let output = command.output().map_err(|error| self.cannot_start(&error))?;
        if !output.status.success() {
            let cause = format!("it failed ({})", output.status);
            return Err(Refusal::new(self.program, cause, "Its own messages are above."));
        }
        Ok(String::from_utf8_lossy(&output.stdout).into())
    }

    fn cannot_start(&self, error: &io::Error) -> Refusal {
        let cause = match error.kind() {
            ErrorKind::NotFound => "it is not on PATH".into(),
            _ => format!("it cannot be started: {error}"),
        };
        Refusal::new(self.program, cause, format!("Install it with: {}", self.install))
    }
}
