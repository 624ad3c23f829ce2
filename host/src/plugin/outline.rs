//! What a plugin's file says of itself, read without running it. The build script shares this file.

use wasmparser::{BinaryReaderError, CanonicalFunction, Parser, Payload};

pub const MANIFEST_SECTION: &str = "muster-manifest";

const PACKAGE: &str = "muster:plugin/";
/// The version of the contract in `wit/`.
pub const CONTRACT: &str = "1.1.0";

pub struct Outline<'a> {
    pub manifest: &'a str,
    /// The version of `wit/` that it was built against.
    pub contract: &'a str,
    pub exports: Vec<&'a str>,
}

/// Why a file is not a plugin.
#[derive(Debug)]
pub struct Flaw {
    pub cause: String,
    pub remedy: &'static str,
}

pub const BUILD_IT: &str = "Give the plugin.wasm that `muster plugin build` writes.";

impl Flaw {
    pub fn new(cause: impl Into<String>, remedy: &'static str) -> Self {
        Self { cause: cause.into(), remedy }
    }
}

impl From<BinaryReaderError> for Flaw {
    fn from(error: BinaryReaderError) -> Self {
        let cause = format!("it is cut short or damaged at byte {}", error.offset());
        Self::new(cause, "Copy or build it again.")
    }
}

impl<'a> Outline<'a> {
    pub fn read(file: &'a [u8]) -> Result<Self, Flaw> {
        check_header(file)?;
        let (mut manifests, mut imports, mut exports) = (Vec::new(), Vec::new(), Vec::new());
        let mut depth = 0_usize;
        for payload in Parser::new(0).parse_all(file) {
            match payload? {
                Payload::Version { .. } => depth += 1,
                Payload::End(_) => depth -= 1,
                // A linker leaves it in a module within.
                Payload::CustomSection(section) if section.name() == MANIFEST_SECTION => {
                    manifests.push(section.data());
                }
                Payload::ComponentImportSection(section) if depth == 1 => {
                    for import in section {
                        let import = import?;
                        if !matches!(import.ty, wasmparser::ComponentTypeRef::Type(_)) {
                            imports.push(import.name.name);
                        }
                    }
                }
                Payload::ComponentExportSection(section) if depth == 1 => {
                    for export in section {
                        exports.push(export?.name.name);
                    }
                }
                Payload::ComponentCanonicalSection(section) => {
                    section.into_iter().try_for_each(|function| check_function(&function?))?;
                }
                _ => {}
            }
        }
        let contract = contract(&imports)?;
        Ok(Self { manifest: only_manifest(&manifests)?, contract, exports })
    }
}

fn check_header(file: &[u8]) -> Result<(), Flaw> {
    let cause = match file {
        _ if Parser::is_component(file) => return Ok(()),
        _ if Parser::is_core_wasm(file) => "it is a core WebAssembly module, not a component",
        [] => "it is empty",
        [0x7F, b'E', b'L', b'F', ..] => "it is native code, not a WebAssembly component",
        _ => "it is not a WebAssembly component",
    };
    Err(Flaw::new(cause, BUILD_IT))
}

/// Refuses a function that uses resources, whose handles would take the host's memory outside the
/// plugin's limit.
fn check_function(function: &CanonicalFunction) -> Result<(), Flaw> {
    match function {
        CanonicalFunction::ResourceNew { .. } => {
            Err(Flaw::new("it makes resources, of which the contract has none", BUILD_IT))
        }
        _ => Ok(()),
    }
}

fn contract<'a>(imports: &[&'a str]) -> Result<&'a str, Flaw> {
    let mut contract = CONTRACT;
    for import in imports {
        let Some(interface) = import.strip_prefix(PACKAGE) else {
            return Err(Flaw::new(
                format!("it imports `{import}`, but a plugin has no WASI or other imports"),
                "Build it for wasm32-unknown-unknown, or with WASI stubbed out, as `muster plugin build` does.",
            ));
        };
        contract = interface.split_once('@').map_or("none", |(_, version)| version);
        check_contract(contract)?;
    }
    Ok(contract)
}

/// A minor version only adds, so this muster serves those up to its own.
pub fn check_contract(needed: &str) -> Result<(), Flaw> {
    let numbers = |version: &str| {
        let mut numbers = version.split('.').map(str::parse::<u32>);
        Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
    };
    match numbers(needed).zip(numbers(CONTRACT)) {
        Some((needed, own)) if needed.0 == own.0 && needed.1 <= own.1 => Ok(()),
        _ => Err(Flaw::new(
            format!(
                "it needs version {needed:.40} of the plugin contract, and this muster has version {CONTRACT}"
            ),
            "Use the muster that it was built for, or rebuild it with this one's SDK.",
        )),
    }
}

fn only_manifest<'a>(sections: &[&'a [u8]]) -> Result<&'a str, Flaw> {
    let cause = match sections {
        [text] => match str::from_utf8(text) {
            Ok(text) => return Ok(text),
            Err(_) => "its manifest is not UTF-8".into(),
        },
        [] => format!("it has no manifest, which is the custom section `{MANIFEST_SECTION}`"),
        _ => format!("it has {} manifests", sections.len()),
    };
    Err(Flaw::new(cause, BUILD_IT))
}
