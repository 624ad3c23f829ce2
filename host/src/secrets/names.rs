//! What a name says about the value that comes under it.

/// The last words of names whose values identify or locate something, and unlock nothing.
const PUBLIC_ENDINGS: &[&str] = &[
    "addr",
    "address",
    "arn",
    "dir",
    "directory",
    "file",
    "host",
    "hostname",
    "hosts",
    "name",
    "path",
    "port",
    "role",
    "type",
    "user",
];

/// Whether a name such as `MASTER_PORT` or `--data-dir` says that its value is public.
pub fn is_public_name(name: &str) -> bool {
    words(name).last().is_some_and(|last| PUBLIC_ENDINGS.contains(&last.as_str()))
}

/// Whether this value, under this name, is a secret.
pub fn holds_secret(name: &str, value: &str) -> bool {
    let is_secret = match is_secret_name(name) {
        true => !is_lookup_key(name, value),
        false => is_pwd(name) && !value.starts_with('/'),
    };
    is_secret && !is_switch(value)
}

/// Whether any value under this name could be a secret.
pub fn may_hold_secret(name: &str) -> bool {
    is_secret_name(name) || is_pwd(name)
}

/// `PWD` is the shell's directory, but in a connection string or `MYSQL_PWD` it is a password.
fn is_pwd(name: &str) -> bool {
    words(name).last().is_some_and(|last| last == "pwd")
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
        [.., last] if PUBLIC_ENDINGS.contains(&last) => false,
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
pub fn is_switch(value: &str) -> bool {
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
