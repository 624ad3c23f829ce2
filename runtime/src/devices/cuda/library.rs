//! Finds the driver's library.

use std::env;
use std::ffi::{CStr, OsString};

/// The driver's own name for the library, then the link that cudarc prefers where there is one.
const NAMES: [&CStr; 2] = [c"libcuda.so.1", c"libcuda.so"];

/// Whether the dynamic loader can find a file by the library's name. None of its code runs.
pub(super) fn is_installed() -> bool {
    // With RTLD_NOLOAD the loader searches as usual but stops short of mapping what it finds.
    NAMES.iter().any(|name| open(name, libc::RTLD_NOLOAD).err().is_none_or(|e| !is_absence(&e)))
}

/// Loads the library, for the loader's reason when it cannot: cudarc would only panic.
pub(super) fn load() -> Result<(), String> {
    match open(NAMES[0], 0) {
        Err(reason) if is_absence(&reason) => open(NAMES[1], 0),
        result => result,
    }
}

/// `LD_LIBRARY_PATH` without the toolkit's `stubs` directory, if it is there.
///
/// That directory holds a `libcuda.so` for linkers. Frameworks ask for `libcuda.so.1` and so pass
/// it by, but cudarc would take it for the driver.
pub(super) fn search_path_without_stubs() -> Option<OsString> {
    let path = env::var_os("LD_LIBRARY_PATH")?;
    let (stubs, rest): (Vec<_>, Vec<_>) = env::split_paths(&path).partition(|directory| {
        directory.ends_with("stubs") && !directory.join("libcuda.so.1").exists()
    });
    if stubs.is_empty() { None } else { env::join_paths(rest).ok() }
}

/// Whether the loader's complaint is that the library itself, and not one it needs, is missing.
pub(super) fn is_absence(reason: &str) -> bool {
    reason.starts_with("libcuda.so") && reason.contains("cannot open shared object file")
}

fn open(name: &CStr, flags: libc::c_int) -> Result<(), String> {
    // SAFETY: `name` is a C string. `dlerror` returns null or a C string, which belongs to this
    // thread and is copied before the next call.
    unsafe {
        libc::dlerror();
        libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | flags);
        match libc::dlerror() {
            reason if reason.is_null() => Ok(()),
            reason => Err(CStr::from_ptr(reason).to_string_lossy().into_owned()),
        }
    }
}
