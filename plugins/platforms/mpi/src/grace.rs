//! Open MPI follows SIGTERM with SIGKILL within a second, before any worker can save its work.

use muster_sdk::{Request, Surroundings};
use scheduler::Variable;

/// The seconds between the two signals. Version 5 passes it on, but does not heed it.
const SIGKILL_TIMEOUT: &str = "OMPI_MCA_odls_base_sigkill_timeout";
const DEFAULT_SECONDS: u32 = 1;

const CURE_FOR_4: &str = "give mpirun `--mca odls_base_sigkill_timeout 30`";
const CURE_FOR_5: &str = "pass `--signals-to-handle SIGTERM,SIGUSR1` to muster, have the script \
                          save on SIGUSR1, and stop the job with SIGUSR1 to mpirun";

/// What to tell a user of Open MPI, unless a cure is in place.
pub fn warning(node: &dyn Surroundings, request: &Request) -> Option<String> {
    let is_version_5 = is_version_5(node);
    let timeout = Variable::read(node, SIGKILL_TIMEOUT).and_then(|it| it.number::<u32>().ok());
    let waits = !is_version_5 && timeout.is_some_and(|seconds| seconds > DEFAULT_SECONDS);
    // mpirun passes these two on, and kills nothing after them.
    let stop_signals = request.option("signals-to-handle").unwrap_or_default().to_uppercase();
    let stops_on_other_signal = ["USR1", "USR2"].iter().any(|name| stop_signals.contains(name));
    if waits || stops_on_other_signal {
        return None;
    }
    let cure = match is_version_5 {
        true => format!("With version 5, {CURE_FOR_5}"),
        false => format!("With version 4, {CURE_FOR_4}. With version 5, {CURE_FOR_5}"),
    };
    Some(format!(
        "Open MPI kills its ranks within a second of SIGTERM, whatever --shutdown-timeout says, \
         so the workers would have no time to save. {cure}."
    ))
}

/// Version 5 starts its ranks through PRRTE.
fn is_version_5(node: &dyn Surroundings) -> bool {
    Variable::read(node, "PRTE_LAUNCHED").is_some()
        || Variable::read(node, "PMIX_NAMESPACE").is_some_and(|name| name.value.starts_with("prte"))
}

#[cfg(test)]
mod tests {
    use muster_sdk::testing::Snapshot;

    use super::*;

    fn warning_for(namespace: &str, timeout: &str, signals: &str) -> Option<String> {
        let node = Snapshot::new("n")
            .with_variable("PMIX_NAMESPACE", namespace)
            .with_variable(SIGKILL_TIMEOUT, timeout);
        let options = vec![("signals-to-handle".into(), signals.into())];
        warning(&node, &Request { options, ..Request::default() })
    }

    #[test]
    fn version_4_is_cured_by_a_longer_timeout() {
        for timeout in ["", "0", "1", "soon"] {
            assert!(warning_for("3142582273", timeout, "SIGTERM").unwrap().contains(CURE_FOR_4));
        }
        assert_eq!(warning_for("3142582273", "10", "SIGTERM"), None);
    }

    #[test]
    fn version_5_is_cured_only_by_another_signal() {
        let warning = warning_for("prterun-head-91@1", "10", "SIGTERM").unwrap();
        assert!(warning.contains(CURE_FOR_5) && !warning.contains(CURE_FOR_4));
        assert_eq!(warning_for("prterun-head-91@1", "", "SIGTERM,SIGUSR1"), None);
    }
}
