//! `plan --json`. Later versions may add keys, but keep these.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;

use crate::contract::{Effects, Moment};
use crate::options::StartMethod;
use crate::planning::{Interpreter, Job, Plan, PlannedService, PlannedWorker, Variable, Verdict};
use crate::plugin::{Digest, Kind, Plugin};
use crate::secrets::Secrets;

/// What one muster would start.
#[derive(Debug, Default, Serialize, JsonSchema)]
pub struct PlanJson {
    /// The version of this format: 1.
    version: u32,
    platform: String,
    /// Null, like `start_method` and `topology`, while the platform still has to prepare.
    framework: Option<String>,
    start_method: Option<StartMethod>,
    topology: Option<TopologyJson>,
    /// Null for muster's own.
    working_directory: Option<String>,
    /// Run before the workers, in order.
    steps: Vec<StepJson>,
    /// Run beside the workers, in every round.
    services: Vec<ServiceJson>,
    files: Vec<FileJson>,
    workers: Vec<WorkerJson>,
    /// The plugins that made this plan.
    plugins: Vec<PluginJson>,
    notes: Vec<String>,
    warnings: Vec<String>,
    /// With `--explain`: every platform, in the order asked.
    #[serde(skip_serializing_if = "Option::is_none")]
    platforms: Option<Vec<VerdictJson>>,
    /// With `--explain`: the interpreter for scripts and modules.
    #[serde(skip_serializing_if = "Option::is_none")]
    python: Option<InterpreterJson>,
}

#[derive(Debug, Serialize, JsonSchema)]
struct InterpreterJson {
    /// A path, or a name to look for on `PATH`.
    program: String,
    reason: String,
}

#[derive(Debug, Serialize, JsonSchema)]
struct TopologyJson {
    /// Where the description came from.
    source: String,
    /// The known nodes, in order.
    hosts: Vec<String>,
    /// Null for a task outside the group, and for a node that starts as a spare.
    node_rank: Option<u32>,
    node_count: u32,
    /// The framework's count of ranks.
    world_size: u32,
    /// For a task outside the group, its job and index.
    role: Option<RoleJson>,
}

#[derive(Debug, Serialize, JsonSchema)]
struct RoleJson {
    name: String,
    index: u32,
}

#[derive(Debug, Serialize, JsonSchema)]
struct StepJson {
    description: String,
    argv: Vec<String>,
}

#[derive(Debug, Serialize, JsonSchema)]
struct ServiceJson {
    name: String,
    argv: Vec<String>,
    /// All that the plan sets for this service.
    env: BTreeMap<String, String>,
}

#[derive(Debug, Serialize, JsonSchema)]
struct PluginJson {
    kind: Kind,
    name: String,
    version: String,
    sha256: Digest,
}

#[derive(Debug, Serialize, JsonSchema)]
struct FileJson {
    path: String,
    when: Moment,
}

#[derive(Debug, Serialize, JsonSchema)]
struct WorkerJson {
    rank: u32,
    local_rank: u32,
    /// Indices among the devices that muster sees.
    devices: Vec<u32>,
    argv: Vec<String>,
    /// All that the plan sets for this worker.
    env: BTreeMap<String, String>,
    /// The inherited names that it removes.
    unset: Vec<String>,
    /// With `--explain`: the story of each variable.
    #[serde(skip_serializing_if = "Option::is_none")]
    explanations: Option<BTreeMap<String, ExplanationJson>>,
}

#[derive(Debug, Serialize, JsonSchema)]
struct ExplanationJson {
    origin: String,
    reason: String,
    /// The values that lost or were added to, strongest first.
    replaced: Vec<ReplacedJson>,
}

#[derive(Debug, Serialize, JsonSchema)]
struct ReplacedJson {
    origin: String,
    /// Null for a request to remove the variable.
    value: Option<String>,
}

#[derive(Debug, Serialize, JsonSchema)]
struct VerdictJson {
    name: String,
    chosen: bool,
    reason: String,
}

impl PlanJson {
    pub fn new(plan: &Plan, secrets: &Secrets) -> Self {
        let job = plan.job;
        let role = job.topology.role();
        let topology = TopologyJson {
            source: job.topology.source.clone(),
            hosts: job.topology.nodes.iter().map(|node| node.address.host.clone()).collect(),
            node_rank: (role.is_none() && !job.is_assumed_spare())
                .then_some(plan.assignment.node_rank),
            node_count: job.topology.likely_node_count(),
            world_size: plan.world_size,
            role: role.map(|role| RoleJson { name: role.name.clone(), index: role.index }),
        };
        let mut json = Self {
            framework: Some(job.framework.name().into()),
            start_method: Some(job.choices.job.start_method),
            topology: Some(topology),
            working_directory: job.working_directory.clone(),
            workers: plan
                .workers
                .iter()
                .map(|worker| WorkerJson::new(plan, worker, secrets))
                .collect(),
            services: plan.services.iter().map(|it| ServiceJson::new(it, secrets)).collect(),
            plugins: job.plugins().map(PluginJson::new).collect(),
            ..Self::preparation(job.platform, &job.effects, secrets)
        };
        json.notes.extend_from_slice(&job.assumptions);
        json.add(&plan.effects, secrets);
        json
    }

    /// For a platform that must prepare before it can answer.
    pub fn preparation(platform: &Plugin, effects: &Effects, secrets: &Secrets) -> Self {
        let mut json = Self { version: 1, platform: platform.name().into(), ..Self::default() };
        json.plugins.push(PluginJson::new(platform));
        json.add(effects, secrets);
        json
    }

    fn add(&mut self, effects: &Effects, secrets: &Secrets) {
        self.steps.extend(effects.steps.iter().map(|step| StepJson {
            description: secrets.mask(&step.description).into(),
            argv: secrets.mask_words(&step.argv),
        }));
        self.files.extend(
            effects.files.iter().map(|file| FileJson { path: file.path.clone(), when: file.when }),
        );
        self.notes.extend(secrets.mask_words(&effects.notes));
        self.warnings.extend(secrets.mask_words(&effects.warnings));
    }

    pub fn explain_platforms(&mut self, verdicts: &[Verdict]) {
        let json = |verdict: &Verdict| VerdictJson {
            name: verdict.platform.into(),
            chosen: verdict.chosen,
            reason: verdict.reason.clone(),
        };
        self.platforms = Some(verdicts.iter().map(json).collect());
    }

    pub fn explain_interpreter(&mut self, job: &Job) {
        let Interpreter { program, reason, .. } =
            Interpreter::choose(&job.choices, &*job.planner.node);
        self.python = Some(InterpreterJson { program, reason });
    }

    pub fn explain_variables(&mut self, plan: &Plan, secrets: &Secrets) {
        for (json, worker) in self.workers.iter_mut().zip(&plan.workers) {
            let explain = |(name, variable): (&str, _)| {
                (name.into(), ExplanationJson::new(name, variable, secrets))
            };
            json.explanations = Some(plan.variables(worker).into_iter().map(explain).collect());
        }
    }
}

impl PluginJson {
    fn new(Plugin { manifest, digest, .. }: &Plugin) -> Self {
        let (name, version) = (manifest.name.clone(), manifest.version.clone());
        Self { kind: manifest.kind, name, version, sha256: digest.clone() }
    }
}

impl ServiceJson {
    fn new(service: &PlannedService, secrets: &Secrets) -> Self {
        let set = service.env.iter().filter_map(|(name, variable)| {
            Some((name.clone(), secrets.mask_variable(name, variable.to_set()?).into()))
        });
        let (name, argv) = (service.name.clone(), secrets.mask_words(&service.argv));
        Self { name, argv, env: set.collect() }
    }
}

impl WorkerJson {
    fn new(plan: &Plan, worker: &PlannedWorker, secrets: &Secrets) -> Self {
        let variables = plan.variables(worker);
        let set = variables.iter().filter_map(|&(name, variable)| Some((name, variable.to_set()?)));
        Self {
            rank: worker.binding.slot.rank,
            local_rank: worker.binding.slot.local_rank,
            devices: worker.binding.devices.clone().collect(),
            argv: secrets.mask_words(&worker.argv),
            env: set
                .map(|(name, value)| (name.into(), secrets.mask_variable(name, value).into()))
                .collect(),
            unset: variables
                .iter()
                .filter(|(_, variable)| variable.to_unset())
                .map(|&(name, _)| name.into())
                .collect(),
            explanations: None,
        }
    }
}

impl ExplanationJson {
    fn new(name: &str, variable: &Variable, secrets: &Secrets) -> Self {
        let replaced = variable.replaced.iter().map(|(origin, value)| ReplacedJson {
            origin: origin.to_string(),
            value: value.as_ref().map(|value| secrets.mask_variable(name, value).into()),
        });
        Self {
            origin: variable.origin.to_string(),
            reason: secrets.mask(&variable.reason).into(),
            replaced: replaced.collect(),
        }
    }
}
