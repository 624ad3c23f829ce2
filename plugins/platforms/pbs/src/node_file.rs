//! The file that lists a job's hosts. PBS names it to the job script, and not to pbsdsh's tasks.

use muster_sdk::{Refusal, Surroundings};
use scheduler::allocation::Scheduler;
use scheduler::{Variable, hosts};

pub const VARIABLE: &str = "PBS_NODEFILE";

/// The hosts in the file that the variable names, or else in the one that PBS keeps on this host.
pub fn hosts(node: &dyn Surroundings) -> Result<Option<Vec<String>>, Refusal> {
    if Variable::read(node, VARIABLE).is_some() {
        return Scheduler::Pbs.hosts(node);
    }
    let Some(path) = spooled_path(node) else { return Ok(None) };
    // Nobody named this file, so it is no fault if this user may not read it.
    let Ok(Some(text)) = node.read_file(&path) else { return Ok(None) };
    let file = Variable { name: "the node file".into(), value: path };
    hosts::distinct(&file, text.split_ascii_whitespace()).map(Some)
}

fn spooled_path(node: &dyn Surroundings) -> Option<String> {
    let job = Variable::read(node, "PBS_JOBID").filter(|id| !id.value.contains('/'))?;
    let home = setting(node, "PBS_MOM_HOME").or_else(|| setting(node, "PBS_HOME"));
    let home = home.as_deref().unwrap_or("/var/spool/pbs").trim_end_matches('/');
    Some(format!("{home}/aux/{}", job.value)).filter(|path| is_plain_path(path))
}

/// One of PBS's settings, which a variable gives or else a `NAME=VALUE` line of `pbs.conf`.
fn setting(node: &dyn Surroundings, name: &str) -> Option<String> {
    Variable::read(node, name).map(|given| given.value).or_else(|| {
        let moved = Variable::read(node, "PBS_CONF_FILE").filter(|path| is_plain_path(&path.value));
        let path = moved.as_ref().map_or("/etc/pbs.conf", |path| &path.value);
        let text = node.read_file(path).ok()??;
        let mut entries = text.lines().filter_map(|line| line.trim().split_once('='));
        entries.rfind(|(key, _)| *key == name).map(|(_, value)| value.into())
    })
}

fn is_plain_path(path: &str) -> bool {
    let is_name = |part: &str| !matches!(part, "" | "." | "..") && !part.contains('\0');
    path.strip_prefix('/').is_some_and(|rest| rest.split('/').all(is_name))
}

#[cfg(test)]
mod tests {
    use muster_sdk::testing::Snapshot;
    use proptest::prelude::*;

    use super::*;

    fn configured(text: &str) -> Snapshot {
        Snapshot::new("n").with_variable("PBS_JOBID", "8[1].s").with_file("/etc/pbs.conf", text)
    }

    #[test]
    fn the_daemons_own_directory_outranks_that_of_pbs() {
        let node = configured("PBS_MOM_HOME=/mom\nPBS_HOME=/pbs\n");
        assert_eq!(spooled_path(&node).unwrap(), "/mom/aux/8[1].s");
        let moved = node.with_variable("PBS_CONF_FILE", "/c").with_file("/c", "#PBS_HOME=/old");
        assert_eq!(spooled_path(&moved).unwrap(), "/var/spool/pbs/aux/8[1].s");
    }

    proptest! {
        #[test]
        fn the_last_home_is_found_among_other_lines(
            home in "(/[a-z]{1,4}){1,3}", other in "[a-z#= \né]{0,20}",
        ) {
            let node = configured(&format!("PBS_HOME=/old\n{other}\nPBS_HOME={home}/\r\n{other}"));
            prop_assert_eq!(spooled_path(&node), Some(format!("{home}/aux/8[1].s")));
        }

        #[test]
        fn no_home_leads_out_of_a_directory_of_node_files(home in "[a./ ]{0,8}") {
            if let Some(path) = spooled_path(&configured(&format!("PBS_HOME={home}"))) {
                prop_assert!(path.starts_with('/') && !path.contains("/../"), "{path}");
            }
        }
    }
}
