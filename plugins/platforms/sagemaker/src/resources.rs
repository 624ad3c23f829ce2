//! `resourceconfig.json`: the job's hosts, and the groups that they form.

use std::collections::{BTreeMap, BTreeSet};

use muster_sdk::{MAX_MEMBERS, Refusal, excerpt, is_host_name};
use python_values::{Dict, Value};

use crate::config::ConfigFile;

pub struct Resources {
    pub file: ConfigFile,
    pub current_host: String,
    /// In the file's order, which decides ranks.
    pub hosts: Vec<String>,
    pub interface: String,
    pub instance_type: String,
    pub current_group: String,
    /// Empty, or a partition of `hosts`.
    pub groups: Vec<Group>,
}

pub struct Group {
    pub name: String,
    pub hosts: Vec<String>,
    /// The whole entry, with any keys that muster does not know.
    pub entry: Dict,
}

impl Resources {
    pub fn parse(file: ConfigFile) -> Result<Self, Refusal> {
        let field = |name, default| text(&file, name, file.content.get(name), default);
        let resources = Self {
            current_host: field("current_host", None)?,
            hosts: host_list(&file, "hosts", file.content.get("hosts"))?,
            interface: field("network_interface_name", Some("eth0"))?,
            instance_type: field("current_instance_type", Some("local"))?,
            current_group: field("current_group_name", Some("homogeneousCluster"))?,
            groups: groups(&file)?,
            file,
        };
        resources.check_current_host()?;
        if !resources.groups.is_empty() {
            resources.check_partition()?;
            resources.check_current_group()?;
        }
        Ok(resources)
    }

    /// Empty if the file has no groups.
    pub fn current_group_hosts(&self) -> &[String] {
        let group = self.groups.iter().find(|group| group.name == self.current_group);
        group.map_or(&[], |group| &group.hosts)
    }

    fn check_current_host(&self) -> Result<(), Refusal> {
        if self.hosts.contains(&self.current_host) {
            return Ok(());
        }
        let problem = format!("is {}, which `hosts` does not list", excerpt(&self.current_host));
        Err(self.file.refuse("current_host", problem))
    }

    fn check_partition(&self) -> Result<(), Refusal> {
        let refuse = |problem| Err(self.file.refuse("instance_groups", problem));
        let mut homes: BTreeMap<_, _> = self.hosts.iter().map(|host| (host, None)).collect();
        let mut names = BTreeSet::new();
        for Group { name, hosts, .. } in &self.groups {
            if !names.insert(name) {
                return refuse(format!("has two groups named {}", excerpt(name)));
            }
            for host in hosts {
                let Some(home) = homes.get_mut(host) else {
                    return refuse(format!("puts {host} in {name}, but `hosts` does not list it"));
                };
                if let Some(other) = home.replace(name) {
                    return refuse(format!("puts {host} in both {other} and {name}"));
                }
            }
        }
        match homes.iter().find(|(_, home)| home.is_none()) {
            Some((host, _)) => refuse(format!("has no group for {host}, which `hosts` lists")),
            None => Ok(()),
        }
    }

    fn check_current_group(&self) -> Result<(), Refusal> {
        if self.current_group_hosts().contains(&self.current_host) {
            return Ok(());
        }
        let problem = format!(
            "is {}, but `instance_groups` puts {} in no group of that name",
            excerpt(&self.current_group),
            self.current_host
        );
        Err(self.file.refuse("current_group_name", problem))
    }
}

fn text(
    file: &ConfigFile,
    field: &str,
    value: Option<&Value>,
    default: Option<&str>,
) -> Result<String, Refusal> {
    let text = value.map_or(default, Value::as_str).filter(|text| !text.contains('\0'));
    text.map(Into::into).ok_or_else(|| file.refuse_kind(field, value, "a name"))
}

fn host_list(
    file: &ConfigFile,
    field: &str,
    value: Option<&Value>,
) -> Result<Vec<String>, Refusal> {
    let Some(Value::List(items)) = value else {
        return Err(file.refuse_kind(field, value, "a list of hosts"));
    };
    if items.len() > MAX_MEMBERS as usize {
        let problem = format!("lists {} hosts, and the limit is {MAX_MEMBERS}", items.len());
        return Err(file.refuse(field, problem));
    }
    let mut seen = BTreeSet::new();
    let host = |(index, item)| match Value::as_str(item).filter(|name| is_host_name(name)) {
        Some(name) if seen.insert(name) => Ok(name.into()),
        Some(name) => Err(file.refuse(field, format_args!("lists {name} twice"))),
        None => Err(file.refuse_kind(&format!("{field}[{index}]"), Some(item), "a host name")),
    };
    items.iter().enumerate().map(host).collect()
}

fn groups(file: &ConfigFile) -> Result<Vec<Group>, Refusal> {
    let entries = match file.content.get("instance_groups") {
        None => return Ok(Vec::new()),
        Some(Value::List(entries)) => entries,
        other => return Err(file.refuse_kind("instance_groups", other, "a list of groups")),
    };
    let group = |(index, entry): (usize, &Value)| {
        let field = format!("instance_groups[{index}]");
        let Value::Dict(entry) = entry else {
            return Err(file.refuse_kind(&field, Some(entry), "an object"));
        };
        let name = entry.get("instance_group_name");
        Ok(Group {
            name: text(file, &format!("{field}.instance_group_name"), name, None)?,
            hosts: host_list(file, &format!("{field}.hosts"), entry.get("hosts"))?,
            entry: entry.clone(),
        })
    };
    entries.iter().enumerate().map(group).collect()
}
