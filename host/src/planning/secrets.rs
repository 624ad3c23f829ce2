//! The secrets that each stage of planning knows, and the addresses that masking must leave whole.

use super::{Job, Plan, Planner};
use crate::contract::{CommandKind, Effects, EnvAction, Topology};
use crate::secrets::Secrets;

impl Planner {
    /// The secrets that muster inherited, or was given in its options and the command.
    pub fn secrets(&self) -> Secrets {
        let mut secrets = self.node.secrets();
        for (name, value) in self.choices.job.env.iter().chain(&self.choices.plugins.set) {
            secrets.learn(name, value);
        }
        self.command.iter().for_each(|command| secrets.learn_arguments(&command.arguments));
        secrets
    }

    /// The same, and those in what a platform wants done.
    pub fn secrets_with(&self, effects: &Effects) -> Secrets {
        let mut secrets = self.secrets();
        learn_effects(&mut secrets, effects);
        secrets
    }
}

impl Job<'_> {
    /// The hosts, ports and paths that this job cannot be understood without.
    fn needed(&self) -> impl Iterator<Item = String> {
        let script = self.request.command.iter().filter(|it| it.kind == CommandKind::Script);
        let paths = (script.map(|script| &script.target))
            .chain([&self.request.python])
            .chain(&self.working_directory);
        addresses(&self.topology).chain([self.planner.node.hostname()]).chain(paths.cloned())
    }
}

impl Plan<'_> {
    /// What must be masked wherever this plan, or a run of it, is shown.
    pub fn secrets(&self) -> Secrets {
        let mut secrets = self.job.planner.secrets_with(&self.job.effects);
        learn_effects(&mut secrets, &self.effects);
        for (name, variable) in self.each_variable() {
            let earlier = variable.replaced.iter().flat_map(|(_, value)| value);
            variable.value.iter().chain(earlier).for_each(|value| secrets.learn(name, value));
        }
        self.workers.iter().for_each(|worker| secrets.learn_arguments(&worker.argv));

        let assignment = self.assignment;
        let ports = (assignment.peers.iter().filter_map(|peer| peer.port))
            .chain(assignment.spare_ports.iter().copied())
            .chain([assignment.coordinator_port]);
        let hosts =
            assignment.peers.iter().map(|peer| &peer.host).chain([&assignment.coordinator_host]);
        let files = self.all_effects().into_iter().flat_map(|effects| &effects.files);
        secrets.spare(self.job.needed().chain(ports.map(|port| port.to_string())));
        secrets.spare(hosts.chain(files.map(|file| &file.path)));
        secrets
    }
}

/// Every host and port of a topology.
pub fn addresses(topology: &Topology) -> impl Iterator<Item = String> {
    let nodes = topology.nodes.iter().map(|node| &node.address);
    let remote = topology.accelerator.iter().flat_map(|accelerator| &accelerator.remote);
    let endpoints = nodes.chain(&topology.coordinator).chain(remote);
    endpoints
        .flat_map(|it| it.port.map(|port| port.to_string()).into_iter().chain([it.host.clone()]))
}

fn learn_effects(secrets: &mut Secrets, effects: &Effects) {
    for change in &effects.env {
        if let EnvAction::Set(value) | EnvAction::Default(value) = &change.action {
            secrets.learn(&change.name, value);
        }
    }
    effects.steps.iter().for_each(|step| secrets.learn_arguments(&step.argv));
    effects.services.iter().for_each(|service| secrets.learn_arguments(&service.argv));
}
