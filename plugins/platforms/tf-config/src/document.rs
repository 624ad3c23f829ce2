//! The grammar: JSON text in, jobs and a task out.

use std::collections::BTreeMap;

use muster_sdk::{Endpoint, MAX_MEMBERS, Refusal, excerpt};
use serde_json::{Map, Value};

use crate::dialect::{Dialect, Duty};

pub struct Document {
    pub dialect: Dialect,
    /// The jobs that have tasks, ordered by duty.
    pub jobs: Vec<Job>,
    pub task: Task,
}

pub struct Job {
    pub name: String,
    pub duty: Duty,
    /// By task index. A job written as a map may skip some.
    pub addresses: BTreeMap<u32, Endpoint>,
}

pub struct Task {
    pub job: String,
    pub duty: Duty,
    pub index: u32,
    pub warning: Option<String>,
}

impl Document {
    /// Gives `None` for an object that speaks of no cluster and no task, such as `{}`.
    pub fn parse(dialect: Dialect, text: &str) -> Result<Option<Self>, Refusal> {
        let reader = Reader { dialect };
        let root = reader.root(text)?;
        let stated = |key| root.get(key).filter(|value| !is_blank(value));
        let (cluster, task) =
            match (stated("cluster"), stated("task")) {
                (Some(cluster), Some(task)) => (cluster, task),
                (Some(_), None) => {
                    return Err(reader
                        .misshapen("it has a `cluster`, but no `task` to say which one this is"));
                }
                (None, None) if !root.keys().any(|key| is_misspelt_key(key)) => return Ok(None),
                (None, _) => {
                    let keys = excerpt(&root.keys().cloned().collect::<Vec<_>>().join(", "));
                    return Err(reader
                        .misshapen(format!("no `cluster` lists any task; its keys are {keys}")));
                }
            };
        Ok(Some(Self { dialect, jobs: reader.jobs(cluster)?, task: reader.task(task)? }))
    }
}

fn is_blank(value: &Value) -> bool {
    value.is_null() || value.as_object().is_some_and(Map::is_empty)
}

/// Whether a top-level key shows that a cluster was meant, as `Cluster` or a bare `worker` do.
fn is_misspelt_key(key: &str) -> bool {
    let lower = key.to_ascii_lowercase();
    !matches!(key, "cluster" | "task")
        && (lower.contains("cluster") || lower.contains("task") || lower.contains("worker"))
}

fn shown(value: &Value) -> String {
    match value {
        // Never the contents: platforms put the job's whole specification into this document.
        Value::Object(_) => "an object".into(),
        Value::Array(_) => "a list".into(),
        _ => excerpt(&value.to_string()),
    }
}

struct Reader {
    dialect: Dialect,
}

impl Reader {
    fn misshapen(&self, cause: impl Into<String>) -> Refusal {
        let job = self.dialect.job_name(Duty::Worker);
        let example = format!(
            r#"{{"cluster": {{"{job}": ["a:2222", "b:2222"]}}, "task": {{"type": "{job}", "index": 0}}}}"#
        );
        self.dialect.refuse(cause, format!("Write it like {example}, or unset it to run alone."))
    }

    fn root(&self, text: &str) -> Result<Map<String, Value>, Refusal> {
        let cause = match serde_json::from_str(text) {
            Ok(Value::Object(root)) => return Ok(root),
            Ok(Value::String(_)) => "it is a JSON string, as if it had been encoded twice".into(),
            Ok(other) => format!("it is {}, not a JSON object", shown(&other)),
            Err(_) if text.is_empty() => "it is set but empty".into(),
            Err(error) => {
                let hint = match text.trim_start_matches(['{', ' ']).starts_with('\'') {
                    true => "; JSON needs double quotes",
                    false if error.is_eof() => "; it seems to be cut off",
                    false => "",
                };
                format!("{} is not JSON ({error}){hint}", excerpt(text))
            }
        };
        Err(self.misshapen(cause))
    }

    fn duty(&self, place: &str, job: &str) -> Result<Duty, Refusal> {
        self.dialect.duty(job).ok_or_else(|| {
            let names: Vec<_> = self.dialect.jobs().iter().map(|(name, _)| *name).collect();
            let cause = format!("{place} names the unknown job {}", excerpt(job));
            self.dialect.refuse(cause, format!("Use one of: {}.", names.join(", ")))
        })
    }

    fn jobs(&self, cluster: &Value) -> Result<Vec<Job>, Refusal> {
        let Value::Object(cluster) = cluster else {
            return Err(self.misshapen(format!("`cluster` is {}, not an object", shown(cluster))));
        };
        let mut jobs = Vec::new();
        for (name, tasks) in cluster {
            let duty = self.duty("`cluster`", name)?;
            let addresses = self.addresses(name, tasks)?;
            if !addresses.is_empty() {
                jobs.push(Job { name: name.clone(), duty, addresses });
            }
        }
        jobs.sort_by_key(|job| job.duty);
        Ok(jobs)
    }

    fn addresses(&self, job: &str, tasks: &Value) -> Result<BTreeMap<u32, Endpoint>, Refusal> {
        let indexed: Vec<(u32, &Value)> = match tasks {
            Value::Array(list) => (0..).zip(list).collect(),
            Value::Object(map) => map
                .iter()
                .map(|(key, address)| Ok((self.map_key(job, key)?, address)))
                .collect::<Result<_, Refusal>>()?,
            other => {
                let cause = format!("cluster.{job} is {}, not a list of addresses", shown(other));
                return Err(self.misshapen(cause));
            }
        };
        let mut addresses = BTreeMap::new();
        for (index, address) in indexed {
            if addresses.insert(index, self.address(job, index, address)?).is_some() {
                let cause = format!("cluster.{job} gives index {index} twice");
                return Err(self.dialect.refuse(cause, "Give each task one address."));
            }
        }
        Ok(addresses)
    }

    fn map_key(&self, job: &str, key: &str) -> Result<u32, Refusal> {
        key.trim().parse().ok().filter(|index| *index < MAX_MEMBERS).ok_or_else(|| {
            let cause =
                format!("cluster.{job} has the key {}, which is no task index", excerpt(key));
            self.dialect
                .refuse(cause, format!("Use a list, or keys from 0 to {}.", MAX_MEMBERS - 1))
        })
    }

    fn address(&self, job: &str, index: u32, address: &Value) -> Result<Endpoint, Refusal> {
        let fault = match address.as_str().map(str::parse::<Endpoint>) {
            Some(Ok(endpoint)) if endpoint.port.is_some() => return Ok(endpoint),
            Some(Ok(endpoint)) if endpoint.host.contains(':') => "it lacks brackets or a port",
            Some(Ok(_)) => "it has no port",
            Some(Err(fault)) => fault,
            None => "it is not text",
        };
        Err(self.dialect.refuse(
            format!("cluster.{job}[{index}] is {}: {fault}", shown(address)),
            r#"Write each address as "host:2222", or "[fd00::1]:2222" for IPv6."#,
        ))
    }

    fn task(&self, task: &Value) -> Result<Task, Refusal> {
        if !task.is_object() {
            return Err(self.misshapen(format!("`task` is {}, not an object", shown(task))));
        }
        let field =
            |name| task.get(name).ok_or_else(|| self.misshapen(format!("`task` has no `{name}`")));
        let job = match field("type")? {
            Value::String(job) => job.clone(),
            other => {
                return Err(
                    self.misshapen(format!("task.type is {}, not a job's name", shown(other)))
                );
            }
        };
        let duty = self.duty("task.type", &job)?;
        let (index, warning) = self.index(field("index")?)?;
        Ok(Task { job, duty, index, warning })
    }

    /// TensorFlow passes the index through Python's `int`, and muster must find the same task.
    fn index(&self, value: &Value) -> Result<(u32, Option<String>), Refusal> {
        let number = match value {
            Value::Number(number) => number.as_f64(),
            Value::String(text) => text.trim().parse::<u32>().ok().map(f64::from),
            Value::Bool(flag) => Some(f64::from(u8::from(*flag))),
            _ => None,
        };
        let Some(number) = number.filter(|number| (0.0..f64::from(MAX_MEMBERS)).contains(number))
        else {
            return Err(self.dialect.refuse(
                format!("task.index is {}, not a whole number below {MAX_MEMBERS}", shown(value)),
                "Give this task's place in its job's list, counting from 0.",
            ));
        };
        let index = number as u32;
        let warning = (value.is_boolean() || number.fract() != 0.0).then(|| {
            format!(
                "{}: task.index is {}, which counts as {index}.",
                self.dialect.variable(),
                shown(value)
            )
        });
        Ok((index, warning))
    }
}
