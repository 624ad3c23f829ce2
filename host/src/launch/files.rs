//! Writes the files that plugins ask for.

use std::{fs, io};

use crate::contract::{File, Moment};
use crate::refusal::Refusal;
use crate::text;

/// How the job ended, for a failure file.
#[derive(Clone, Copy)]
pub struct Failure<'a> {
    pub cause: &'a str,
    pub status: u8,
}

/// Writes the files for this moment, all that it can, and reports the first that it cannot.
pub fn write(files: &[File], moment: Moment, failure: Option<Failure>) -> Result<(), Refusal> {
    let due = files.iter().filter(|file| file.when == moment);
    due.map(|file| {
        write_one(file, &content(file, failure)).map_err(|error| {
            let remedy = "Check that its directory is writable and that the disk has room.";
            Refusal::new(&file.path, format!("it cannot be written: {error}"), remedy)
        })
    })
    .fold(Ok(()), Result::and)
}

fn content(file: &File, failure: Option<Failure>) -> String {
    let text = match failure {
        // The cause goes in last, so that nothing inside it is taken for a placeholder.
        Some(Failure { cause, status }) => {
            file.content.replace("{status}", &status.to_string()).replace("{cause}", cause)
        }
        None => file.content.clone(),
    };
    text.chars().take(file.max_chars.map_or(usize::MAX, |most| most as usize)).collect()
}

fn write_one(file: &File, content: &str) -> io::Result<()> {
    let path = text::to_path(&file.path);
    if file.path.ends_with('/') {
        return fs::create_dir_all(path);
    }
    if file.keep_existing && path.is_file() {
        return Ok(());
    }
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::write(path, content)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_file_is_filled_in_cut_and_kept() {
        let directory = tempfile::tempdir().unwrap();
        let path = text::from_os(directory.path().join("out/failure"));
        let content = "{status}: {cause}".into();
        let files = [File {
            path: path.clone(),
            content,
            when: Moment::Failure,
            keep_existing: true,
            max_chars: Some(12),
        }];
        write(&files, Moment::Success, None).unwrap();
        write(&files, Moment::Failure, Some(Failure { cause: "é{status} and more", status: 7 }))
            .unwrap();
        write(&files, Moment::Failure, Some(Failure { cause: "later", status: 8 })).unwrap();
        assert_eq!(fs::read_to_string(path).unwrap(), "7: é{status}");
    }
}
