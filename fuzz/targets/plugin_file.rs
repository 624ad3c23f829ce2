//! A plugin's file, and its manifest.
#![no_main]
#![expect(dead_code, reason = "only the parsers of these modules are used")]

#[path = "../../host/src/plugin/manifest.rs"]
mod manifest;
#[path = "../../host/src/plugin/outline.rs"]
mod outline;
#[path = "../../host/src/toml_text.rs"]
mod toml_text;

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    let within = outline::Outline::read(file).map(|outline| outline.manifest);
    if let Ok(text) = within.or(str::from_utf8(file))
        && let Ok(manifest) = manifest::Manifest::parse_strictly(text)
    {
        let mut shown = manifest.variable_patterns().chain([&manifest.name, &manifest.version]);
        assert!(shown.all(|word| word.bytes().all(|byte| byte.is_ascii_graphic())));
    }
});
