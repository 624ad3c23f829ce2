//! Making text from a worker or a peer safe to print.

/// Text that is safe to print: no colours, no cursor movement, no invalid UTF-8.
pub(crate) fn printable(line: &[u8]) -> String {
    let line = String::from_utf8_lossy(line);
    let mut text = String::new();
    let mut characters = line.chars().peekable();
    while let Some(character) = characters.next() {
        if character == '\x1b' && characters.next_if_eq(&'[').is_some() {
            characters.find(|last| ('@'..='~').contains(last));
        } else if character == '\t' || !character.is_control() {
            text.push(character);
        }
    }
    text.trim_end().to_owned()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn no_bytes_leave_anything_that_steers_a_terminal(bytes: Vec<u8>, text in "[\x1b\\[1;m\u{9b}a]*") {
            let shown = printable(&[bytes, text.into()].concat());
            prop_assert!(shown.chars().all(|letter| letter == '\t' || !letter.is_control()));
        }
    }
}
