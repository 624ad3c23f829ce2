//! What a case expects, and how a plan differs from it.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::sample::Outcome;
use crate::plugin::Kind;
use crate::surroundings::Snapshot;
use crate::text;

/// What must hold. A key that is left out is not checked.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Expectation {
    /// The platform that is chosen.
    #[serde(skip_serializing_if = "Option::is_none")]
    platform: Option<String>,
    /// The framework that is chosen.
    #[serde(skip_serializing_if = "Option::is_none")]
    framework: Option<String>,
    /// `spawn` or `fork`.
    #[serde(skip_serializing_if = "Option::is_none")]
    start_method: Option<String>,
    /// The known nodes in order, without ports or brackets.
    #[serde(skip_serializing_if = "Option::is_none")]
    hosts: Option<Vec<String>>,
    /// This node's rank; null for a task outside the group.
    #[serde(deserialize_with = "even_null", skip_serializing_if = "Option::is_none")]
    node_rank: Option<Option<u32>>,
    /// The framework's count of ranks.
    #[serde(skip_serializing_if = "Option::is_none")]
    world_size: Option<u32>,
    /// The number of processes that this muster starts.
    #[serde(skip_serializing_if = "Option::is_none")]
    workers: Option<usize>,
    /// Every worker's argv ends with this.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    argv_tail: Vec<String>,
    /// Every worker sees these values, whether set or inherited.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    env: BTreeMap<String, String>,
    /// The same, compared as parsed JSON.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    env_json: BTreeMap<String, Value>,
    /// Values for one worker, by its position from 0. Null means absent.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    worker_env: BTreeMap<usize, BTreeMap<String, Option<String>>>,
    /// No worker sees these names.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    absent: Vec<String>,
    /// Instead of all the others: muster refuses, with each of these words in any letter case.
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<Vec<String>>,
}

fn even_null<'de, D: serde::Deserializer<'de>>(value: D) -> Result<Option<Option<u32>>, D::Error> {
    Deserialize::deserialize(value).map(Some)
}

/// The parts of a planned worker that a case can speak of.
#[derive(Deserialize)]
pub struct Worker {
    pub rank: u64,
    pub local_rank: u64,
    pub argv: Vec<String>,
    pub env: BTreeMap<String, String>,
    unset: Vec<String>,
}

impl Worker {
    pub fn all_of(plan: &Value) -> Vec<Self> {
        Vec::deserialize(&plan["workers"]).unwrap_or_default()
    }

    fn sees<'a>(&'a self, name: &String, node: &'a Snapshot) -> Option<&'a String> {
        self.env.get(name).or_else(|| node.env.get(name).filter(|_| !self.unset.contains(name)))
    }
}

impl Expectation {
    /// The plugin of this kind that it expects to be chosen, if it says.
    pub fn chosen(&self, kind: Kind) -> Option<&str> {
        match kind {
            Kind::Platform => self.platform.as_deref(),
            Kind::Framework => self.framework.as_deref(),
        }
    }

    /// An expectation that states everything about this outcome.
    pub fn of(outcome: &Outcome) -> Self {
        let plan = match outcome {
            Ok(plan) => plan,
            Err(refusal) => {
                let error = Some(vec![refusal.location.clone(), refusal.cause.clone()]);
                return Self { error, ..Self::default() };
            }
        };
        fn field<T: serde::de::DeserializeOwned>(value: &Value) -> Option<T> {
            T::deserialize(value).ok()
        }
        let (topology, workers) = (&plan["topology"], Worker::all_of(plan));
        let mut expectation = Self {
            platform: field(&plan["platform"]),
            framework: field(&plan["framework"]),
            start_method: field(&plan["start_method"]),
            hosts: field(&topology["hosts"]),
            node_rank: field(&topology["node_rank"]),
            world_size: field(&topology["world_size"]),
            workers: Some(workers.len()),
            ..Self::default()
        };
        if let [first, ..] = &workers[..] {
            if workers.iter().all(|worker| worker.argv == first.argv) {
                expectation.argv_tail = first.argv.clone();
            }
            let is_gone = |name: &&String| workers.iter().all(|worker| worker.unset.contains(name));
            expectation.absent = first.unset.iter().filter(is_gone).cloned().collect();
        }
        for (at, worker) in workers.iter().enumerate() {
            for (name, value) in worker.env.clone() {
                if workers.iter().all(|other| other.env.get(&name) == Some(&value)) {
                    expectation.env.insert(name, value);
                } else {
                    expectation.worker_env.entry(at).or_default().insert(name, Some(value));
                }
            }
        }
        expectation
    }

    /// A line for each way in which the outcome falls short.
    pub fn differences(&self, outcome: &Outcome, node: &Snapshot) -> Vec<String> {
        let mut found = Differences::default();
        let keys = json!(self).as_object().map_or(0, serde_json::Map::len);
        match (&self.error, outcome) {
            _ if keys == 0 => found.0.push("it expects nothing; --update fills `expect` in".into()),
            (Some(_), _) if keys > 1 => found.0.push("it expects both an error and a plan".into()),
            (Some(words), Err(refusal)) => {
                let message = refusal.to_string().to_lowercase();
                let lacks = words.iter().filter(|word| !message.contains(&word.to_lowercase()));
                found.0.extend(
                    lacks.map(|word| format!("expected {word:?} in the refusal: {refusal}")),
                );
            }
            (Some(_), Ok(plan)) => {
                found.0.push(format!("expected a refusal, got a plan from {}", plan["platform"]));
            }
            (None, Err(refusal)) => found.0.push(format!("expected a plan, got: {refusal}")),
            (None, Ok(plan)) => self.compare(plan, node, &mut found),
        }
        found.0
    }

    fn compare(&self, plan: &Value, node: &Snapshot, found: &mut Differences) {
        let (topology, workers) = (&plan["topology"], Worker::all_of(plan));
        found.fact("platform", &self.platform, &plan["platform"]);
        found.fact("framework", &self.framework, &plan["framework"]);
        found.fact("start_method", &self.start_method, &plan["start_method"]);
        found.fact("hosts", &self.hosts, &topology["hosts"]);
        found.fact("node_rank", &self.node_rank, &topology["node_rank"]);
        found.fact("world_size", &self.world_size, &topology["world_size"]);
        found.fact("workers", &self.workers, &json!(workers.len()));

        if !self.argv_tail.is_empty() {
            found.everywhere("the end of argv", &json!(self.argv_tail), &workers, |worker| {
                json!(worker.argv[worker.argv.len().saturating_sub(self.argv_tail.len())..])
            });
        }
        let absent = self.absent.iter().map(|name| (name, Value::Null));
        for (name, wanted) in self.env.iter().map(|(name, text)| (name, json!(text))).chain(absent)
        {
            found.everywhere(name, &wanted, &workers, |worker| json!(worker.sees(name, node)));
        }
        for (name, wanted) in &self.env_json {
            found.everywhere(name, wanted, &workers, |worker| {
                let text = worker.sees(name, node);
                text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_else(|| json!(text))
            });
        }
        for (at, variables) in &self.worker_env {
            let Some(worker) = workers.get(*at) else {
                found.0.push(format!("there is no worker {at}"));
                continue;
            };
            for (name, wanted) in variables {
                found.fact(
                    &format!("{name} of worker {at}"),
                    &Some(wanted),
                    &json!(worker.sees(name, node)),
                );
            }
        }
    }
}

#[derive(Default)]
struct Differences(Vec<String>);

impl Differences {
    fn fact(&mut self, what: &str, wanted: &Option<impl Serialize>, got: &Value) {
        let shown = |value: &Value| match value {
            Value::Null => "nothing".into(),
            _ => text::shorten(&value.to_string(), 400).into_owned(),
        };
        if let Some(wanted) = wanted.as_ref().map(|wanted| json!(wanted)).filter(|it| it != got) {
            self.0.push(format!("{what}: expected {}, got {}", shown(&wanted), shown(got)));
        }
    }

    /// Names only the first worker that differs.
    fn everywhere(
        &mut self,
        what: &str,
        wanted: &Value,
        workers: &[Worker],
        get: impl Fn(&Worker) -> Value,
    ) {
        match workers.iter().map(get).enumerate().find(|(_, got)| got != wanted) {
            Some((at, got)) => self.fact(&format!("{what} of worker {at}"), &Some(wanted), &got),
            None if workers.is_empty() => self.0.push(format!("{what}: there are no workers")),
            None => {}
        }
    }
}
