//! What a worker has imported, so that the next can have it done ahead.

use serde::{Deserialize, Serialize};

/// One import of an installed module by anything but another such import.
///
/// `python/muster/_probe/imports.py` writes it, and a standby reads it, perhaps on a spare node. It
/// holds no variable's value, since a script may put a secret there.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ImportStep {
    /// The module's full name.
    pub module: String,
    /// Whether an import statement in the user's own code asked for it.
    pub is_direct: bool,
    /// The variables that the script had set or removed by then.
    pub changed_variables: Vec<String>,
    /// The entries of `sys.path` that no import had put there.
    pub paths: Vec<String>,
    /// Whether the worker opened its first accelerator during this import.
    pub opens_device: bool,
}
