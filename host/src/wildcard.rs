//! Patterns for variable names and paths.

/// Whether `name` fits `pattern`, in which `*` stands for any text.
pub fn matches(pattern: &str, name: &str) -> bool {
    fits(pattern.as_bytes(), name.as_bytes(), |byte| *byte == b'*', |want, got| want == got)
}

pub fn matches_any(patterns: &[String], name: &str) -> bool {
    patterns.iter().any(|pattern| matches(pattern, name))
}

/// Whether `path` is what `pattern` names, or lies below it. `*` stands for any text within one
/// name, and `**` for any number of directories.
pub fn covers_path(pattern: &str, path: &str) -> bool {
    let pattern: Vec<_> = segments(pattern).chain(["**"]).collect();
    let path: Vec<_> = segments(path).collect();
    fits(&pattern, &path, |name| *name == "**", |want, got| matches(want, got))
}

pub fn segments(path: &str) -> impl Iterator<Item = &str> {
    path.split('/').filter(|name| !matches!(*name, "" | "."))
}

/// Retries only from the latest star, which is enough and rules out exponential time.
fn fits<T>(
    pattern: &[T],
    text: &[T],
    is_star: impl Fn(&T) -> bool,
    same: impl Fn(&T, &T) -> bool,
) -> bool {
    let (mut want, mut got, mut retry) = (0, 0, None);
    while got < text.len() {
        match (pattern.get(want), retry) {
            (Some(item), _) if is_star(item) => {
                want += 1;
                retry = Some((want, got));
            }
            (Some(item), _) if same(item, &text[got]) => (want, got) = (want + 1, got + 1),
            (_, Some((after_star, swallowed))) => {
                (want, got) = (after_star, swallowed + 1);
                retry = Some((want, got));
            }
            (_, None) => return false,
        }
    }
    pattern[want..].iter().all(is_star)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn agrees_with_a_regular_expression(pattern in "[ab*]{0,6}", name in "[ab]{0,8}") {
            let expression = regex::Regex::new(&format!("^{}$", pattern.replace('*', ".*"))).unwrap();
            prop_assert_eq!(matches(&pattern, &name), expression.is_match(&name));
        }
    }

    #[test]
    fn a_path_covers_what_is_below_it_and_no_neighbour() {
        assert!(covers_path("/opt/x", "/opt/x"));
        assert!(covers_path("/opt/x/", "/opt/x/a/b"));
        assert!(!covers_path("/opt/x", "/opt/xy"));
        assert!(!covers_path("/opt/x", "/opt"));
        assert!(covers_path("/**/lib/py*", "/a/b/lib/python3/site"));
        assert!(!covers_path("/*/lib", "/a/b/lib"));
    }
}
