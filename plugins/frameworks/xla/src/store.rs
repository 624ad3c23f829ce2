//! The store that `init_method="xla://"` meets in.
//!
//! Its server is whichever process the XLA runtime numbers 0, and the others dial `MASTER_ADDR`.
//! On a TPU slice that process may be on any host, and on the CPU every process is number 0.
//! torchrun escapes both by serving the store itself, which muster does not.

use muster_sdk::{Effects, EnvChange, Surroundings};

/// With both of these, torch_xla opens no store. The `xla` backend needs none.
const NO_STORE: [(&str, &str); 2] =
    [("TORCH_DIST_INIT_BARRIER", "0"), ("XLA_USE_DUMMY_STORE", "1")];

/// Leaves it to torch_xla to ask the runtime where process 0 is.
pub fn search(effects: &mut Effects) {
    let reason = "the runtime's process 0 may be on any host, and torch_xla finds it";
    effects.env.push(EnvChange::unset("MASTER_ADDR", reason));
}

/// Does without a store, since `hazard` is true of one, unless the user's variables ask for it.
pub fn omit(node: &dyn Surroundings, hazard: &str, effects: &mut Effects) {
    let reason = "xla:// then needs no store";
    effects.env.extend(NO_STORE.map(|(name, value)| EnvChange::default(name, value, reason)));
    let inherited = NO_STORE
        .iter()
        .find(|(name, wanted)| node.variable(name).is_some_and(|value| value.trim() != *wanted));
    effects.warnings.push(match inherited {
        Some((name, _)) => format!("{name} makes xla:// open a store, but {hazard}. Unset it."),
        None => format!(
            "xla:// opens no store here, since {hazard}. The gloo backend needs one, so a script \
             that uses gloo must call init_process_group(\"gloo\") without xla://."
        ),
    });
}
