//! Wraps a plugin's core module as a component: `pack MODULE COMPONENT`.

use std::{env, fs};

use anyhow::{Context, Result, bail};
use wit_component::ComponentEncoder;

fn main() -> Result<()> {
    let arguments: Vec<_> = env::args().skip(1).collect();
    let [module, component] = arguments.as_slice() else { bail!("usage: pack MODULE COMPONENT") };
    let bytes = fs::read(module).with_context(|| format!("cannot read {module}"))?;
    let packed = ComponentEncoder::default().validate(true).module(&bytes)?.encode()?;
    fs::write(component, packed).with_context(|| format!("cannot write {component}"))
}
