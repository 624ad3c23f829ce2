//! JSON as Python reads it.
#![no_main]

use python_values::Value;

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(value) = text.parse::<Value>() {
        let json = value.json().to_string();
        assert_eq!(json.parse::<Value>().unwrap().json().to_string(), json);
        assert!(!value.repr().to_string().contains('\n'));
    }
});
