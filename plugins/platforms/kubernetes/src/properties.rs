//! Volcano's lists of hosts, on generated text.

use muster_sdk::is_host_name;
use muster_sdk::testing::Snapshot;
use proptest::prelude::*;

use crate::volcano::Volcano;

proptest! {
    #[test]
    fn the_master_comes_first_in_variables_and_in_files(task in "[a-z]{1,5}", count in 1..9) {
        let workers: Vec<_> = (0..count).map(|number| format!("w-{number}.job")).collect();
        let variables = Snapshot::new("n")
            .with_variable("VC_MASTER_HOSTS", "m")
            .with_variable(&format!("VC_{}_HOSTS", task.to_uppercase()), &workers.join(","));
        let files = Snapshot::new("n")
            .with_file("/etc/volcano/master.host", "m\n")
            .with_file(&format!("/etc/volcano/{task}.host"), &workers.join("\n"));
        for node in [variables, files] {
            let hosts = Volcano::read(&node).unwrap().unwrap().hosts;
            prop_assert_eq!((&*hosts[0], &hosts[1..]), ("m", &workers[..]));
        }
    }

    #[test]
    fn any_list_is_refused_or_holds_only_host_names(text in "[ab,\n $é-]{0,8}") {
        let node = Snapshot::new("n").with_variable("VC_WORKER_HOSTS", &text);
        if let Ok(Some(Volcano { hosts, .. })) = Volcano::read(&node) {
            prop_assert!(!hosts.is_empty() && hosts.iter().all(|host| is_host_name(host)));
        }
    }
}
