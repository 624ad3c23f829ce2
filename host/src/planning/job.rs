//! Settles the framework, the options and this member's share of the work.

use muster_engine::devices::Devices;

use super::reconcile::{explain_overruled, reconcile};
use super::{Interpreter, Membership, Planner, binding, own_host};
use crate::contract::{Answer, CommandKind, Effects, Place, Preferences, Request, Topology};
use crate::limits;
use crate::options::{Choices, WorkerCount};
use crate::plugin::{Kind, Plugin};
use crate::refusal::Refusal;
use crate::text::counted;

const UNRANKED_NOTE: &str =
    "The roll call will give this node its rank. Until then it is shown as node 0.";

/// All that this member can know before it meets the others.
#[derive(Clone)]
pub struct Job<'a> {
    pub planner: &'a Planner,
    pub platform: &'a Plugin,
    pub framework: &'a Plugin,
    /// The flags, then the framework's defaults, then the platform's.
    pub choices: Choices,
    /// In an elastic job, that of one round: at first, the one that all expected nodes would give.
    pub topology: Topology,
    /// `None` unless the job is elastic.
    pub membership: Option<Membership>,
    pub request: Request,
    pub working_directory: Option<String>,
    /// The platform's, and muster's own warnings.
    pub effects: Effects,
    /// What a plan of this job only assumes, because it has not been to the rendezvous.
    pub assumptions: Vec<String>,
    pub preferences: Preferences,
    /// Those that the workers share out, which can be more than one process is shown.
    pub devices: Devices,
    /// How many this member starts.
    pub workers: u32,
}

impl Job<'_> {
    /// Whether this member has no other to wait for, and never will.
    pub fn stands_alone(&self) -> bool {
        self.topology.stands_alone() && self.membership.is_none()
    }

    /// The platform, the framework, and the framework that it extends.
    pub fn plugins(&self) -> impl Iterator<Item = &Plugin> {
        [self.platform].into_iter().chain(self.framework.lineage())
    }

    /// Whether this is the plan of a spare, with the ranks of a node that it might replace.
    pub fn is_assumed_spare(&self) -> bool {
        !self.assumptions.is_empty()
            && self.membership.as_ref().is_some_and(Membership::starts_as_spare)
    }
}

impl Planner {
    pub fn job<'a>(&'a self, platform: &'a Plugin, answer: Answer) -> Result<Job<'a>, Refusal> {
        let Answer { topology, mut effects, options, command, arguments, working_directory } =
            answer;
        let command = self.command.clone().or(command).map(|mut command| {
            command.arguments.extend(arguments);
            command
        });
        let so_far = self.choices.with_defaults(&platform.to_string(), &options)?;
        let framework = self.catalog.find(Kind::Framework, &so_far.plugins.framework)?;
        effects.warnings.extend(own_host::mismatch(&topology, &*self.node).map(|mismatch| {
            format!(
                "By {}, {mismatch}. Check that the ranks follow the order of the hosts.",
                topology.source
            )
        }));
        let topology = reconcile(topology, &so_far, &self.node.hostname())?;
        explain_overruled(&topology, &so_far, &mut effects);
        let mut membership = self.membership(&topology, &so_far)?;

        let lasting = membership.as_ref().map(Membership::lasting);
        let request = self.request(&so_far, command.clone());
        let preferences =
            framework.prefer(&self.node, &request, lasting.as_ref().unwrap_or(&topology))?;
        if let Some(membership) = &mut membership {
            membership.heed(framework, &preferences.extra, &so_far)?;
            membership.warn(&mut effects);
        }
        let topology = membership.as_ref().map_or(topology, Membership::provisional);
        let choices = (self.choices.with_defaults(&framework.to_string(), &preferences.options)?)
            .with_defaults(&platform.to_string(), &options)?;
        let devices = self.node.devices().map_err(|cause| Refusal::new("devices", cause, ""))?;
        let (devices, preferences) = self.count_mig_instances(devices, preferences, &choices);
        let workers = self.worker_count(&choices, &topology, &preferences, &devices)?;
        let python = Interpreter::choose(&choices, &*self.node);
        let needs_python = command.as_ref().is_some_and(|it| it.kind != CommandKind::Program);
        if needs_python && python.is_activated_elsewhere {
            effects.notes.push(format!("The workers use {} {}.", python.program, python.reason));
        }
        let mut assumptions = membership.as_ref().map(Membership::notes).unwrap_or_default();
        assumptions.extend((topology.place == Place::Unranked).then(|| UNRANKED_NOTE.into()));
        effects.warnings.extend(self.unused_settings([platform, framework]));
        effects.warnings.extend(choices.rdzv_conf_warning());
        Ok(Job {
            planner: self,
            platform,
            framework,
            request: self.request(&choices, command),
            choices,
            topology,
            membership,
            working_directory,
            effects,
            assumptions,
            preferences,
            devices,
            workers,
        })
    }

    /// A driver may show a process only one of the MIG instances in its list. Workers that are each
    /// given a list of their own can use them all.
    fn count_mig_instances(
        &self,
        mut devices: Devices,
        mut preferences: Preferences,
        choices: &Choices,
    ) -> (Devices, Preferences) {
        let listed = binding::listed_mig_instances(self, &devices);
        let is_narrowed = choices.devices.virtual_local_rank || preferences.isolate_devices;
        if is_narrowed && listed > devices.count {
            if preferences.devices_per_worker == Some(1) && preferences.workers == devices.count {
                preferences.workers = listed;
            }
            devices.count = listed;
        }
        (devices, preferences)
    }

    fn worker_count(
        &self,
        choices: &Choices,
        topology: &Topology,
        preferences: &Preferences,
        devices: &Devices,
    ) -> Result<u32, Refusal> {
        let refuse = |cause: String, remedy: &str| {
            Err(Refusal::new(choices.origin("nproc-per-node"), cause, remedy))
        };
        let members_here = topology.position().local_count;
        let count = match choices.job.nproc_per_node {
            _ if topology.role().is_some() => 1,
            Some(WorkerCount::Exactly(count))
                if topology.shares_nodes() && count != 1 && count != members_here =>
            {
                let cause = format!(
                    "it is {count}, but {} starts a muster for each worker, {members_here} on this node",
                    topology.source
                );
                return refuse(cause, "Leave it out, or start one muster a node.");
            }
            _ if topology.shares_nodes() => 1,
            None => preferences.workers,
            Some(WorkerCount::Exactly(count)) => count,
            Some(WorkerCount::PerGpu) if !devices.kind.is_gpu() || devices.count == 0 => {
                return refuse(
                    "it is `gpu`, but this node has none".into(),
                    "Check the driver and CUDA_VISIBLE_DEVICES, or give a number.",
                );
            }
            Some(WorkerCount::PerGpu | WorkerCount::Auto) if devices.count > 0 => devices.count,
            Some(_) => self.node.cpu_count().max(1),
        };
        let on_node = u64::from(count) * u64::from(members_here);
        if on_node > limits::WORKERS_PER_NODE.into() {
            let cause = format!(
                "{} on one node are over the limit of {}",
                counted(on_node, "worker"),
                limits::WORKERS_PER_NODE
            );
            return Err(Refusal::new("--nproc-per-node", cause, "Start fewer."));
        }
        Ok(count)
    }

    fn unused_settings(&self, in_use: [&Plugin; 2]) -> impl Iterator<Item = String> {
        let unused = move |key: &&String| {
            !in_use
                .iter()
                .flat_map(|plugin| plugin.lineage())
                .any(|plugin| plugin.manifest.settings.contains_key(*key))
        };
        self.choices.plugins.set.iter().map(|(key, _)| key).filter(unused).map(move |key| {
            let [platform, framework] = in_use;
            format!("--set {key} has no effect: neither {platform} nor {framework} takes it.")
        })
    }
}
