//! The plan for one attempt: each worker's argv and variables.

use std::collections::BTreeSet;

use muster_engine::workers::fork::SEED_VARIABLE;

use super::binding::{self, Binding};
use super::environment::{self, Changes, Environment, Origin, Variable};
use super::{Assignment, Job, Planner};
use crate::contract::{Effects, EnvChange, Layout, Worker};
use crate::plugin::Plugin;
use crate::refusal::Refusal;
use crate::{limits, wildcard};

/// What `run` makes for itself on this node.
pub struct RunContext {
    pub scratch_directory: String,
    /// Tells this run from others, where the platform has no name for it.
    pub nonce: String,
}

impl RunContext {
    /// Stands in where nothing will be started, so that a snapshot gives the same plan anywhere.
    pub fn example() -> Self {
        Self { scratch_directory: "/tmp/muster-XXXXXX".into(), nonce: "muster-XXXXXX".into() }
    }
}

pub struct Plan<'a> {
    pub job: &'a Job<'a>,
    pub assignment: &'a Assignment,
    /// The framework's count of ranks.
    pub world_size: u32,
    /// The framework's effects; the platform's are in `job`.
    pub effects: Effects,
    pub shared: Environment,
    pub workers: Vec<PlannedWorker>,
    pub services: Vec<PlannedService>,
}

pub struct PlannedService {
    pub name: String,
    pub argv: Vec<String>,
    pub working_directory: Option<String>,
    /// All of its variables.
    pub env: Environment,
}

pub struct PlannedWorker {
    pub binding: Binding,
    /// Empty if there is no command.
    pub argv: Vec<String>,
    /// Over the plan's shared variables.
    pub own: Environment,
    pub error_file: Option<String>,
    pub stack_signal: Option<String>,
}

impl Job<'_> {
    pub fn plan<'a>(
        &'a self,
        assignment: &'a Assignment,
        context: &RunContext,
        attempt: u32,
    ) -> Result<Plan<'a>, Refusal> {
        self.check_env_flags()?;
        let bindings = binding::bind(self, assignment.first_rank)?;
        let layout = self.layout(assignment, &bindings, context, attempt);
        let filter_warnings = self.filter_warnings(&layout);
        let mut launch = self.framework.plan(&self.planner.node, &self.request, layout)?;
        launch.effects.warnings.extend(binding::warnings(self, &bindings));
        launch.effects.warnings.extend(filter_warnings);

        let by_muster = [
            EnvChange::set(
                "MUSTER_WORLD_SIZE",
                assignment.world_size,
                "the workers of the whole job",
            ),
            EnvChange::set("MUSTER_ATTEMPT", attempt, "the restarts so far"),
        ];
        let seed = self.choices.job.seed.map(|seed| {
            EnvChange::set(SEED_VARIABLE, seed, "the random seed that all workers share")
        });
        let origins =
            [self.platform, self.framework].map(|plugin| Origin::Plugin(plugin.to_string()));
        let mut shared = from(&origins[0], &self.effects.env);
        shared.extend(from(&origins[1], &launch.effects.env));
        shared.extend(from(&Origin::Muster, &by_muster));
        shared.extend(from(&Origin::Muster, seed.as_slice()));

        // Of several members on one node, the first runs the node's services.
        let wanted = origins.iter().zip([&self.effects, &launch.effects]);
        let services = (wanted.filter(|_| self.topology.position().local_index == 0))
            .flat_map(|(origin, effects)| effects.services.iter().map(move |it| (origin, it)))
            .map(|(origin, service)| PlannedService {
                name: service.name.clone(),
                argv: service.argv.clone(),
                working_directory: service.working_directory.clone(),
                env: self
                    .planner
                    .resolve([&shared[..], &from(origin, &service.env)].concat(), |_| true),
            });
        let workers = bindings.into_iter().zip(launch.workers);
        let plan = Plan {
            job: self,
            assignment,
            services: services.collect(),
            world_size: launch.world_size.unwrap_or(assignment.world_size),
            workers: workers
                .map(|(binding, worker)| {
                    self.worker(binding, worker, &origins[1], &shared, attempt)
                })
                .collect(),
            shared: self.planner.resolve(shared, |_| true),
            effects: launch.effects,
        };
        plan.check_sizes()?;
        Ok(plan)
    }

    fn layout(
        &self,
        assignment: &Assignment,
        bindings: &[Binding],
        context: &RunContext,
        attempt: u32,
    ) -> Layout {
        Layout {
            topology: self.topology.clone(),
            run_id: self.run_id(assignment, context),
            attempt,
            node_rank: assignment.node_rank,
            node_count: assignment.node_count,
            world_size: assignment.world_size,
            local_world_size: self.topology.position().local_count * self.workers,
            slots: bindings.iter().map(|binding| binding.slot.clone()).collect(),
            coordinator_host: assignment.coordinator_host.clone(),
            coordinator_port: assignment.coordinator_port,
            peers: assignment.peers.clone(),
            spare_ports: assignment.spare_ports.clone(),
            imbalance: assignment.imbalance.clone(),
            scratch_directory: context.scratch_directory.clone(),
        }
    }

    /// The same on all nodes and in all rounds, although the framework's address may move.
    fn run_id(&self, assignment: &Assignment, context: &RunContext) -> String {
        let meeting = match &self.membership {
            Some(membership) => membership.coordinator(),
            None if self.topology.stands_alone() => None,
            None => Some((assignment.coordinator_host.as_str(), assignment.coordinator_port)),
        };
        (self.topology.job_id.clone())
            .or(meeting.map(|(host, port)| format!("{host}-{port}")))
            .unwrap_or_else(|| context.nonce.clone())
    }

    fn filter_warnings(&self, layout: &Layout) -> Vec<String> {
        let output = &self.choices.output;
        let mut warnings = output.filter_warnings(layout.world_size, layout.local_world_size);
        // On one node a worker's two ranks are equal. Other nodes' local ranks are not known here.
        let shows_any = || (0..layout.world_size).any(|rank| output.shows(rank, rank));
        if warnings.is_empty() && layout.node_count == 1 && !shows_any() {
            let warning = "--ranks-filter and --local-ranks-filter have no rank in common, so \
                they hide all output. Leave one out.";
            warnings.push(warning.into());
        }
        warnings
    }

    fn worker(
        &self,
        binding: Binding,
        worker: Worker,
        framework: &Origin,
        shared: &Changes,
        attempt: u32,
    ) -> PlannedWorker {
        let ranks = [
            EnvChange::set("MUSTER_RANK", binding.slot.rank, "this worker's place in the job"),
            EnvChange::set(
                "MUSTER_LOCAL_RANK",
                binding.slot.local_rank,
                "this worker's place on its node",
            ),
        ];
        let own = [
            from(framework, &worker.env),
            from(&Origin::Muster, &binding.env),
            from(&Origin::Muster, &ranks),
        ]
        .concat();
        let names: BTreeSet<_> = own.iter().map(|(_, change)| change.name.as_str()).collect();
        let own =
            self.planner.resolve([shared.as_slice(), &own].concat(), |name| names.contains(name));
        let as_given =
            || self.request.command.as_ref().map(|command| command.argv(&self.request.python));
        let callers_file = (self.choices.output.caller_errors.as_ref())
            .map(|directory| format!("{directory}/error-{attempt}-{}.json", binding.slot.rank));
        PlannedWorker {
            binding,
            argv: worker.argv.or_else(as_given).unwrap_or_default(),
            own,
            error_file: callers_file.or(worker.error_file),
            stack_signal: worker.stack_signal,
        }
    }

    /// Refuses an `--env` that sets a rank variable. With one rank for all workers the job would
    /// hang or, worse, seem to work.
    fn check_env_flags(&self) -> Result<(), Refusal> {
        const OWN: [&str; 4] =
            ["MUSTER_RANK", "MUSTER_LOCAL_RANK", "MUSTER_WORLD_SIZE", "MUSTER_ATTEMPT"];
        let is_rank = |name: &str| {
            let claims = |plugin: &Plugin| wildcard::matches_any(&plugin.rank_variables(), name);
            OWN.contains(&name) || claims(self.framework) || claims(self.platform)
        };
        match self.choices.job.env.iter().find(|(name, _)| is_rank(name)) {
            Some((name, _)) => Err(Refusal::new(
                format!("--env {name}"),
                "this variable tells each worker who it is, so it cannot be overridden",
                "Shape the job with --nproc-per-node, --nnodes and --node-rank instead.",
            )),
            None => Ok(()),
        }
    }
}

fn from<'a>(origin: &'a Origin, changes: &'a [EnvChange]) -> Changes<'a> {
    changes.iter().map(|change| (origin, change)).collect()
}

impl Planner {
    /// The variables for a platform's own steps.
    pub fn environment(&self, platform: &Plugin, effects: &Effects) -> Environment {
        self.resolve(from(&Origin::Plugin(platform.to_string()), &effects.env), |_| true)
    }

    /// Adds `--env` to the changes, and works out the variables with the wanted names.
    fn resolve(&self, changes: Changes, wanted: impl Fn(&str) -> bool) -> Environment {
        let flags = self
            .choices
            .job
            .env
            .iter()
            .map(|(name, value)| EnvChange::set(name, value, "the user asked for it"));
        let flags: Vec<_> = flags.collect();
        let mut changes = [changes, from(&Origin::Flag, &flags)].concat();
        changes.retain(|(_, change)| wanted(&change.name));
        environment::resolve(&changes, |name| self.node.variable(name))
    }
}

impl Plan<'_> {
    /// Every variable that the plan names for this worker, sorted by name.
    pub fn variables<'a>(&'a self, worker: &'a PlannedWorker) -> Vec<(&'a str, &'a Variable)> {
        let shared = self.shared.iter().filter(|(name, _)| !worker.own.contains_key(*name));
        let mut all: Vec<_> =
            shared.chain(&worker.own).map(|(name, variable)| (name.as_str(), variable)).collect();
        all.sort_by_key(|(name, _)| *name);
        all
    }

    /// The platform's effects, then the framework's.
    pub fn all_effects(&self) -> [&Effects; 2] {
        [&self.job.effects, &self.effects]
    }

    pub(super) fn each_variable(&self) -> impl Iterator<Item = (&String, &Variable)> {
        let services = self.services.iter().flat_map(|service| &service.env);
        self.shared.iter().chain(self.workers.iter().flat_map(|worker| &worker.own)).chain(services)
    }

    fn check_sizes(&self) -> Result<(), Refusal> {
        let variables = self.each_variable().filter_map(|(name, variable)| {
            Some((name.as_str(), name.len() + 1 + variable.to_set()?.len()))
        });
        let arguments = self
            .workers
            .iter()
            .flat_map(|worker| &worker.argv)
            .map(|word| ("an argument", word.len()));
        match variables.chain(arguments).find(|(_, bytes)| *bytes >= limits::WORD_BYTES) {
            Some((name, bytes)) => Err(Refusal::new(
                name,
                format!(
                    "it would take {bytes} bytes, over the kernel's limit of {}",
                    limits::describe(limits::WORD_BYTES)
                ),
                "Make it shorter. If it lists the workers, use fewer or give their hosts shorter names.",
            )),
            None => Ok(()),
        }
    }
}
