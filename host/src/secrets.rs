//! Keeps secrets out of logs, plans and snapshots.
//!
//! A value is secret because of the name that it comes under: a variable, a JSON key, a flag, or
//! the password in a URL. Once learnt it is masked wherever it turns up, since platforms copy one
//! value into many places.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::BTreeSet;

use serde_json::Value;

pub const MASK: &str = "***";

/// Masking every `1` or `no` would ruin the text around a secret and hide nothing.
const SHORTEST_SECRET: usize = 4;

#[derive(Clone, Debug, Default)]
pub struct Secrets {
    /// Longest first, so that a secret that contains another is masked whole.
    spellings: BTreeSet<(Reverse<usize>, String)>,
}

/// Whether a name such as `HF_TOKEN`, `apiKey` or `db-password` says that its value is secret.
pub fn is_secret_name(name: &str) -> bool {
    const ALWAYS: &[&str] =
        &["secret", "password", "passwd", "passphrase", "apikey", "credential", "credentials"];
    const AT_THE_END: &[&str] =
        &["token", "key", "auth", "authorization", "jwt", "pat", "pass", "cookie"];
    // Models and data sets have tokens, keys and passes too.
    const HARMLESS_BEFORE: &[&str] = &[
        "pad",
        "eos",
        "bos",
        "unk",
        "sep",
        "cls",
        "mask",
        "start",
        "end",
        "stop",
        "special",
        "per",
        "max",
        "next",
        "sort",
        "label",
        "text",
        "image",
        "input",
        "output",
        "target",
        "metric",
        "data",
        "cache",
        "object",
        "s3",
        "public",
        "primary",
        "partition",
        "forward",
        "backward",
        "single",
        "two",
        "first",
        "second",
    ];
    let words = words(name);
    let words: Vec<_> = words.iter().map(String::as_str).collect();
    match words[..] {
        [.., "file" | "path" | "dir" | "name" | "arn"] => false,
        _ if words.iter().any(|word| ALWAYS.iter().any(|secret| word.ends_with(secret))) => true,
        [.., "access", "key", "id"] => true,
        // Alone, or as a platform's copy of a parameter, `key` is just a word.
        ["key" | "pass"] | [.., "hp", "key" | "pass"] => false,
        [.., before, _] if HARMLESS_BEFORE.contains(&before) => false,
        [.., last] => AT_THE_END.contains(&last),
        [] => false,
    }
}

fn words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut after_lower = false;
    for character in name.chars() {
        if after_lower && character.is_uppercase() {
            spaced.push(' ');
        }
        after_lower = character.is_lowercase();
        spaced.push(if character.is_alphanumeric() { character.to_ascii_lowercase() } else { ' ' });
    }
    spaced.split_whitespace().map(String::from).collect()
}

/// A switch such as `use_auth_token=True` has a secret's name and nothing to hide.
fn is_switch(value: &str) -> bool {
    ["", "0", "1", "true", "false", "none", "null"]
        .iter()
        .any(|word| value.eq_ignore_ascii_case(word))
}

/// Whether this is the key of a dictionary, as in `--monitor-key val_loss`, and unlocks nothing.
fn is_lookup_key(name: &str, value: &str) -> bool {
    const LOCKS: &[&str] = &["api", "access", "private", "secret", "ssh", "license", "encryption"];
    let is_word = |part: &str| {
        let letters = part.trim_end_matches(|character: char| character.is_ascii_digit());
        (1..=12).contains(&letters.len())
            && part.len() - letters.len() <= 3
            && letters.bytes().all(|byte| byte.is_ascii_lowercase())
    };
    matches!(&words(name)[..], [.., before, last] if last == "key" && !LOCKS.contains(&&**before))
        && value.split(['_', '.', '/', '-']).all(is_word)
}

impl Secrets {
    /// Learns the value if its name is secret, and any secrets inside it.
    pub fn learn(&mut self, name: &str, value: &str) {
        self.add_if_secret(name, value);
        self.learn_text(value);
    }

    fn add_if_secret(&mut self, name: &str, value: &str) {
        if is_secret_name(name) && !is_lookup_key(name, value) {
            self.add(value);
        }
    }

    /// Learns from `--token VALUE` and `--token=VALUE`.
    pub fn learn_arguments(&mut self, words: &[impl AsRef<str>]) {
        let mut flag = "";
        for word in words.iter().map(AsRef::as_ref) {
            self.learn(if word.starts_with("--") { "" } else { flag }, word);
            flag = if word.starts_with('-') && !word.contains('=') { word } else { "" };
        }
    }

    /// Learns from JSON, from `name=value` and `name: value`, and from URLs.
    pub fn learn_text(&mut self, text: &str) {
        if text.trim_start().starts_with(['{', '[', '"'])
            && let Ok(json) = serde_json::from_str(text)
        {
            return self.learn_json("", &json);
        }
        for rest in text.split("://").skip(1) {
            let authority = rest.split(['/', ' ', '"', '\n']).next().unwrap_or_default();
            if let Some((user, _)) = authority.rsplit_once('@') {
                self.add(user.split_once(':').map_or(user, |(_, password)| password));
            }
        }
        let lines = text.lines().filter_map(|line| line.split_once(['=', ':']));
        let items = text.split([',', '&', '?', ' ', '\n']).filter_map(|item| item.split_once('='));
        for (name, value) in lines.chain(items) {
            self.add_if_secret(name, value.trim().trim_end_matches(',').trim_matches(['"', '\'']));
        }
    }

    fn learn_json(&mut self, name: &str, json: &Value) {
        match json {
            Value::String(text) => match serde_json::from_str(text) {
                // Encoded twice. The quotes stay, so that the masked text still parses.
                Ok(inner @ Value::String(_)) => self.learn_json(name, &inner),
                _ => self.learn(name, text),
            },
            Value::Object(fields) => {
                fields.iter().for_each(|(key, value)| self.learn_json(key, value))
            }
            Value::Array(items) => {
                let words: Vec<_> = items.iter().filter_map(Value::as_str).collect();
                if words.iter().any(|word| word.starts_with('-')) {
                    self.learn_arguments(&words);
                }
                items.iter().for_each(|item| self.learn_json(name, item));
            }
            Value::Null | Value::Bool(_) | Value::Number(_) => {}
        }
    }

    fn add(&mut self, secret: &str) {
        if secret.len() < SHORTEST_SECRET || is_switch(secret) {
            return;
        }
        for ascii_only in [false, true] {
            let mut spelling = secret.to_owned();
            // As it stands, in JSON, and in JSON within JSON.
            for _ in 0..3 {
                let next = json_escaped(&spelling, ascii_only);
                self.spellings.insert((Reverse(spelling.len()), spelling));
                spelling = next;
            }
        }
    }

    pub fn mask<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let mut text = Cow::Borrowed(text);
        for (_, spelling) in &self.spellings {
            if text.contains(spelling) {
                text = text.replace(spelling, MASK).into();
            }
        }
        text
    }

    /// A variable's value as it may be shown.
    pub fn mask_variable<'a>(&self, name: &str, value: &'a str) -> Cow<'a, str> {
        if is_secret_name(name) && !is_switch(value) { MASK.into() } else { self.mask(value) }
    }

    pub fn mask_words(&self, words: &[String]) -> Vec<String> {
        words.iter().map(|word| self.mask(word).into_owned()).collect()
    }
}

fn json_escaped(text: &str, ascii_only: bool) -> String {
    let quoted = Value::from(text).to_string();
    let mut escaped = String::new();
    for character in quoted[1..quoted.len() - 1].chars() {
        if ascii_only && !character.is_ascii() {
            escaped.extend(
                character.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")),
            );
        } else {
            escaped.push(character);
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::*;

    fn masked(text: &str) -> String {
        let mut secrets = Secrets::default();
        secrets.learn_text(text);
        secrets.mask(text).into_owned()
    }

    #[test]
    fn names_are_judged_by_their_words() {
        for name in
            ["HF_TOKEN", "WANDB_API_KEY", "AWS_ACCESS_KEY_ID", "PGPASSWORD", "apiKey", "--db-pass"]
        {
            assert!(is_secret_name(name), "{name}");
        }
        for name in [
            "max_tokens",
            "tokenizer",
            "pad_token",
            "sort_key",
            "KEYRING",
            "TOKEN_FILE",
            "PATH",
            "key",
        ] {
            assert!(!is_secret_name(name), "{name}");
        }
    }

    #[test]
    fn a_dictionarys_key_is_no_secret() {
        for word in ["dataset_key=train", "--monitor-key=val/loss", "CONFIG_KEY=resnet50.large"] {
            assert_eq!(masked(word), word);
        }
        for name in ["api_key", "wandb_key", "secret_key"] {
            assert_eq!(masked(&format!("{name}=4f9a0c77e1")), format!("{name}=***"));
        }
        assert_eq!(masked("api_key=train"), "api_key=***");
    }

    #[test]
    fn json_keeps_its_shape() {
        assert_eq!(
            masked(r#"{"hf_token": "\"hf_a\"", "n": 3}"#),
            r#"{"hf_token": "\"***\"", "n": 3}"#
        );
        assert_eq!(masked(r#"{"password":"p\"\u00e9ss"}"#), r#"{"password":"***"}"#);
        assert_eq!(
            masked(r#"{"job":"[\"--token\",\"abcd\"]"}"#),
            r#"{"job":"[\"--token\",\"***\"]"}"#
        );
        assert_eq!(masked(r#"{"use_auth_token":"True"}"#), r#"{"use_auth_token":"True"}"#);
    }

    #[test]
    fn urls_and_assignments_lose_only_the_secret() {
        assert_eq!(masked("http://me:hunter2@proxy:3128/"), "http://me:***@proxy:3128/");
        assert_eq!(masked("https://h/x?a=1&token=abcd&b=2"), "https://h/x?a=1&token=***&b=2");
        assert_eq!(masked("ZONE: 'a-b'\nAPI_KEY: 'k-123'\n"), "ZONE: 'a-b'\nAPI_KEY: '***'\n");
    }

    #[test]
    fn a_flag_names_the_next_argument() {
        let words = ["--token", "abcd", "--lr", "0.01", "--api-key=wxyz", "--token", "--fast"]
            .map(String::from);
        let mut secrets = Secrets::default();
        secrets.learn_arguments(&words);
        assert_eq!(
            secrets.mask_words(&words).join(" "),
            "--token *** --lr 0.01 --api-key=*** --token --fast"
        );
    }
}
