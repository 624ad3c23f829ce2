//! Makes the files in `plugins/dist`.
//!
//! ```text
//! pack component MODULE OUTPUT    wraps a plugin's core module as a component
//! pack archive OUTPUT FILE...     gathers text files into one JSON object, sorted by path
//! ```

use std::collections::BTreeMap;
use std::{env, fs};

use anyhow::{Context, Result, bail};
use wit_component::ComponentEncoder;

fn main() -> Result<()> {
    let arguments: Vec<_> = env::args().skip(1).collect();
    let (output, bytes) = match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["component", module, output] => (output, component(module)?),
        ["archive", output, ref files @ ..] => (output, archive(files)?),
        _ => bail!("usage: pack component MODULE OUTPUT, or pack archive OUTPUT FILE..."),
    };
    fs::write(output, bytes).with_context(|| format!("cannot write {output}"))
}

fn component(module: &str) -> Result<Vec<u8>> {
    let bytes = fs::read(module).with_context(|| format!("cannot read {module}"))?;
    ComponentEncoder::default().validate(true).module(&bytes)?.encode()
}

/// It holds no times, owners or modes, so the same files always give the same bytes.
fn archive(files: &[&str]) -> Result<Vec<u8>> {
    let mut texts = BTreeMap::new();
    for path in files {
        texts
            .insert(path, fs::read_to_string(path).with_context(|| format!("cannot read {path}"))?);
    }
    Ok((serde_json::to_string_pretty(&texts)? + "\n").into())
}
