//! Where the report goes. No reader may take an old report for this run's, and no node's report
//! may replace another's on a shared disk.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{FallocateFlags, fallocate};
use tempfile::NamedTempFile;

/// The room that is set aside at the start, since checkpoints may fill the disk.
const RESERVED_BYTES: u64 = 128 << 10;
/// As many links in a row as Linux follows.
const MAX_LINKS: usize = 40;

pub enum ReportFile {
    /// The likes of `/dev/stdout` and a FIFO.
    Stream(PathBuf),
    Regular {
        path: PathBuf,
        /// Where to write if another node has written `path` meanwhile.
        fallback: PathBuf,
        reserve: Option<File>,
        /// Where the reports that were in the way have been moved to.
        earlier: Vec<PathBuf>,
    },
}

impl ReportFile {
    /// Removes an earlier run's report, and finds out now whether this run's can be written, not
    /// after days of training. `owner` tells this muster from the job's others.
    ///
    /// To a node that `may_be_late`, a report may be that of a node which has left this very job.
    /// It is only moved aside, until [`Self::remove_earlier`].
    pub fn claim(path: &Path, owner: &str, may_be_late: bool) -> io::Result<Self> {
        if path.is_dir() {
            return Err(ErrorKind::IsADirectory.into());
        }
        let Some(path) = regular_file(path) else { return Ok(Self::Stream(path.to_owned())) };
        let fallback = with_infix(&path, owner);
        let mut earlier = Vec::new();
        for old in [&path, &fallback] {
            let cleared = match may_be_late {
                true => move_aside(old).map(|name| earlier.push(name)),
                false => fs::remove_file(old),
            };
            cleared.or_else(|error| match error.kind() {
                ErrorKind::NotFound => Ok(()),
                _ => Err(error),
            })?;
        }
        let reserve = draft_beside(&path)?.into_file();
        // Where the file system cannot set room aside, the report takes its chance.
        let is_reserved = fallocate(&reserve, FallocateFlags::empty(), 0, RESERVED_BYTES).is_ok();
        Ok(Self::Regular { path, fallback, reserve: is_reserved.then_some(reserve), earlier })
    }

    /// Removes what was moved aside, once this node is known to be among the job's first.
    pub fn remove_earlier(&mut self) {
        if let Self::Regular { earlier, .. } = self {
            // A report that cannot be removed has been renamed, and so misleads nobody.
            earlier.drain(..).for_each(|file| drop(fs::remove_file(file)));
        }
    }

    /// A reader sees no file or the whole of it, even if the node loses power.
    pub fn write(self, text: &str) -> io::Result<()> {
        let (path, fallback, reserve) = match self {
            Self::Stream(path) => {
                return File::options().append(true).open(path)?.write_all(text.as_bytes());
            }
            Self::Regular { path, fallback, reserve, .. } => (path, fallback, reserve),
        };
        let mut draft = draft_beside(&path)?;
        drop(reserve);
        draft.write_all(text.as_bytes())?;
        draft.as_file().sync_data()?;
        let numbered = (2..).map(|number: u32| with_infix(&fallback, &number.to_string()));
        for name in [path.clone(), fallback.clone()].into_iter().chain(numbered) {
            match draft.persist_noclobber(&name) {
                Err(taken) if taken.error.kind() == ErrorKind::AlreadyExists => {
                    draft = taken.file;
                    continue;
                }
                // Object stores that are mounted as disks can only rename.
                Err(failed) => drop(failed.file.persist(&name)?),
                Ok(_) => {}
            }
            if name != path {
                let [path, name] = [&path, &name].map(|path| path.display());
                tracing::warn!(
                    "another muster has written {path}, so this node's report is in {name}\n\
                     Put ${{node_rank}} or ${{hostname}} in --report, in single quotes."
                );
            }
            break;
        }
        Ok(())
    }
}

/// `report.json` becomes `report.earlier-1.json`, or the first such name that is free.
fn move_aside(path: &Path) -> io::Result<PathBuf> {
    let mut names = (1..).map(|number: u32| with_infix(path, &format!("earlier-{number}")));
    let name = names.find(|name| !name.exists()).ok_or(ErrorKind::AlreadyExists)?;
    fs::rename(path, &name).map(|()| name)
}

/// `report.json` becomes `report.INFIX.json`.
fn with_infix(path: &Path, infix: &str) -> PathBuf {
    let mut name = path.file_stem().unwrap_or_default().to_owned();
    name.push(format!(".{infix}"));
    path.with_file_name(name).with_added_extension(path.extension().unwrap_or_default())
}

/// The file to write, after any links. It need not exist.
fn regular_file(path: &Path) -> Option<PathBuf> {
    let mut file = path.to_owned();
    for _ in 0..MAX_LINKS {
        if ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc"].iter().any(|it| file.starts_with(it))
        {
            return None;
        }
        let Ok(target) = file.read_link() else { break };
        file = file.parent()?.join(target);
    }
    (file.is_file() || !file.exists()).then_some(file)
}

fn draft_beside(file: &Path) -> io::Result<NamedTempFile> {
    let directory = file.parent().unwrap_or(file);
    fs::create_dir_all(directory)?;
    let before_umask = Permissions::from_mode(0o666);
    tempfile::Builder::new().prefix(".muster-").permissions(before_umask).tempfile_in(directory)
}
