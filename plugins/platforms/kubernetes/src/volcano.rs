//! The hosts that Volcano's `svc` plug-in lists for each task of a job.

use muster_sdk::{Refusal, Surroundings, excerpt};
use scheduler::{Variable, hosts};

pub const SOURCE: &str = "Volcano's host lists";

/// Holds the same lists as the variables, which can be switched off.
const DIRECTORY: &str = "/etc/volcano";

pub struct Volcano {
    /// The master's, and then those of the other tasks by name.
    pub hosts: Vec<String>,
    /// The variable or file of each task that has pods.
    lists: Vec<String>,
}

impl Volcano {
    pub fn read(node: &dyn Surroundings) -> Result<Option<Self>, Refusal> {
        let mut tasks = from_variables(node);
        if tasks.is_empty() {
            tasks = from_files(node)?;
        }
        tasks.sort_by(|(a, _), (b, _)| (a != "master", a).cmp(&(b != "master", b)));
        let Some((_, last)) = tasks.last() else { return Ok(None) };
        check_complete(node, &tasks)?;

        let mut hosts = Vec::new();
        for (task, list) in &tasks {
            hosts.extend(task_hosts(node, task, list)?);
        }
        hosts::check(last, &hosts)?;
        Ok(Some(Self { hosts, lists: tasks.into_iter().map(|(_, list)| list.name).collect() }))
    }

    /// This pod's place in the list.
    pub fn rank(&self, node: &dyn Surroundings) -> Result<u32, Refusal> {
        let hostname = node.hostname();
        if let Some(place) = hosts::find(&self.hosts, &hostname) {
            return Ok(place as u32);
        }
        // On the host's network a pod has the host's name. The index counts within one task.
        match (Variable::read(node, "VC_TASK_INDEX"), &self.lists[..]) {
            (Some(index), [list]) => index.index_below(self.hosts.len() as u32, list),
            _ => Err(Refusal::new(
                self.lists.join(", "),
                format!("this pod, {}, is not listed", excerpt(&hostname)),
                "Add Volcano's pytorch plug-in, or give each pod its --node-rank.",
            )),
        }
    }
}

/// A task whose list is missing would leave a smaller job, or a lone pod.
fn check_complete(node: &dyn Surroundings, tasks: &[(String, Variable)]) -> Result<(), Refusal> {
    let is_listed = |name: &str| {
        tasks.iter().any(|(task, _)| name.eq_ignore_ascii_case(&format!("VC_{task}_NUM")))
    };
    let counts = node
        .variables("VC_*_NUM")
        .into_iter()
        .filter_map(|(name, value)| Variable::new(name, &value));
    let mut unlisted = counts.filter(|count| count.value != "0" && !is_listed(&count.name));
    unlisted
        .next()
        .map_or(Ok(()), |count| Err(count.damaged("counts pods whose hosts are not listed")))
}

fn from_variables(node: &dyn Surroundings) -> Vec<(String, Variable)> {
    let task = |(name, value): (String, String)| {
        let task = name.strip_prefix("VC_")?.strip_suffix("_HOSTS")?.to_ascii_lowercase();
        Some((task, Variable::new(name, &value)?))
    };
    node.variables("VC_*_HOSTS").into_iter().filter_map(task).collect()
}

fn from_files(node: &dyn Surroundings) -> Result<Vec<(String, Variable)>, Refusal> {
    let mut tasks = Vec::new();
    for name in node.list_directory(DIRECTORY)?.unwrap_or_default() {
        let Some(task) = name.strip_suffix(".host") else { continue };
        let path = format!("{DIRECTORY}/{name}");
        let text = node.read_file(&path)?.unwrap_or_default();
        tasks.extend(Variable::new(path, &text).map(|list| (task.into(), list)));
    }
    Ok(tasks)
}

fn task_hosts(
    node: &dyn Surroundings,
    task: &str,
    list: &Variable,
) -> Result<Vec<String>, Refusal> {
    let names = list.value.split([',', '\n']).map(str::trim).filter(|name| !name.is_empty());
    let hosts = hosts::distinct(list, names)?;
    match Variable::read(node, &format!("VC_{}_NUM", task.to_ascii_uppercase())) {
        Some(count) if count.number::<usize>()? != hosts.len() => Err(count.damaged(&format!(
            "disagrees with {}, which lists {}",
            list.name,
            hosts.len()
        ))),
        _ => Ok(hosts),
    }
}
