//! Finds and loads the driver's library.

use std::error::Error as _;
use std::sync::LazyLock;

use libloading::Error;
use libloading::os::unix::{Library, RTLD_LAZY};

/// The name that frameworks ask for. A plain `libcuda.so` is for linkers, and is often a stub.
const NAME: &str = "libcuda.so.1";

/// Whether the dynamic loader can find a file by the library's name. None of its code runs.
pub(in crate::devices) fn is_installed() -> bool {
    // SAFETY: with RTLD_NOLOAD the loader searches as usual, but maps and runs nothing.
    let search = unsafe { Library::open(Some(NAME), RTLD_LAZY | libc::RTLD_NOLOAD) };
    !search.is_err_and(|error| is_absence(&reason(&error)))
}

/// The library, which stays loaded until the process ends, or why it does not load.
pub(super) fn load() -> Result<&'static Library, String> {
    static LIBRARY: LazyLock<Result<Library, Error>> = LazyLock::new(|| {
        // SAFETY: the driver's initialisers ask nothing of their caller, and no finaliser runs
        // early, since a static is never dropped.
        unsafe { Library::new(NAME) }
    });
    LIBRARY.as_ref().map_err(reason)
}

/// Whether the loader's complaint is that the library itself, and not one it needs, is missing.
pub(super) fn is_absence(reason: &str) -> bool {
    reason.starts_with(NAME) && reason.contains("cannot open shared object file")
}

/// The loader's own words, which name the file.
fn reason(error: &Error) -> String {
    error.source().map_or_else(|| error.to_string(), ToString::to_string)
}
