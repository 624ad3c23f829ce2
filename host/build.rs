//! Precompiles the built-in plugins, because jobs start in fresh containers where no cache is warm.

#[path = "src/sandbox/engine.rs"]
mod engine;
#[path = "src/plugin/outline.rs"]
#[expect(dead_code, reason = "the build script needs only part of an outline")]
mod outline;

use std::fmt::Write as _;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::{env, fs};

use sha2::{Digest, Sha256};
use wasmtime::error::Context;
use wasmtime::{Engine, Error, Result};

use outline::Outline;

fn main() -> Result<()> {
    println!("cargo::rerun-if-changed=dist/");
    let target = env::var("TARGET")?;
    println!("cargo::rustc-env=MUSTER_TARGET={target}");
    println!("cargo::rustc-env=MUSTER_CONTRACT={}", outline::CONTRACT);
    let engine = Engine::new(&engine::config(&target)?)?;
    let out = PathBuf::from(env::var_os("OUT_DIR").context("OUT_DIR is not set")?);

    let mut components = Vec::new();
    for entry in fs::read_dir("dist").context("cannot list the built-in plugins")? {
        components.push(entry?.path());
    }
    components.retain(|path| path.extension().is_some_and(|extension| extension == "wasm"));
    components.sort();

    let (mut descriptions, mut code) = (String::new(), String::new());
    for path in components {
        let rows = precompile(&engine, &path, &out).with_context(|| path.display().to_string())?;
        writeln!(descriptions, "{},", rows.0)?;
        writeln!(code, "{},", rows.1)?;
    }
    fs::write(out.join("built_in.rs"), format!("&[\n{descriptions}]"))?;
    Ok(fs::write(out.join("built_in_code.rs"), format!("&[\n{code}]"))?)
}

/// Gives the plugin's rows in the two tables that `plugin/catalog.rs` includes.
fn precompile(engine: &Engine, path: &Path, out: &Path) -> Result<(String, String)> {
    let component = fs::read(path)?;
    let Outline { manifest, contract, .. } =
        Outline::read(&component).map_err(|flaw| Error::msg(flaw.cause))?;
    // JSON is parsed several times faster, and each start reads all of them.
    let manifest = serde_json::to_string(&toml::from_str::<toml::Table>(manifest)?)?;
    let digest = format!("{:x}", Sha256::digest(&component));

    // Only the plugins that changed are compiled again.
    let mut key = DefaultHasher::new();
    engine.precompile_compatibility_hash().hash(&mut key);
    let name = format!("{digest}-{:x}.cwasm", key.finish());
    if !out.join(&name).exists() {
        let draft = out.join("draft");
        fs::write(&draft, engine.precompile_component(&component)?)?;
        fs::rename(draft, out.join(&name))?;
    }
    let code = format!(r#"include_bytes!(concat!(env!("OUT_DIR"), "/{name}"))"#);
    let fields = format!("manifest: {manifest:?}, digest: {digest:?}, contract: {contract:?}");
    Ok((format!("BuiltIn {{ {fields} }}"), code))
}
