//! The two variables that describe a cluster, which differ only in what they call its jobs.

use muster_sdk::Refusal;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    TfConfig,
    ClusterSpec,
}

/// What a job's tasks do. The group is the chief, then the workers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Duty {
    Chief,
    Worker,
    ParameterServer,
    Evaluator,
}

impl Duty {
    pub fn trains(self) -> bool {
        matches!(self, Self::Chief | Self::Worker)
    }
}

impl Dialect {
    pub fn variable(self) -> &'static str {
        match self {
            Self::TfConfig => "TF_CONFIG",
            Self::ClusterSpec => "CLUSTER_SPEC",
        }
    }

    /// The job names that this variable may use. Each duty's usual name comes first.
    pub fn jobs(self) -> &'static [(&'static str, Duty)] {
        match self {
            Self::TfConfig => &[
                ("chief", Duty::Chief),
                ("master", Duty::Chief),
                ("worker", Duty::Worker),
                ("ps", Duty::ParameterServer),
                ("evaluator", Duty::Evaluator),
            ],
            Self::ClusterSpec => &[
                ("workerpool0", Duty::Chief),
                ("workerpool1", Duty::Worker),
                ("workerpool2", Duty::ParameterServer),
                ("workerpool3", Duty::Evaluator),
            ],
        }
    }

    pub fn duty(self, job: &str) -> Option<Duty> {
        self.jobs().iter().find(|(name, _)| *name == job).map(|&(_, duty)| duty)
    }

    pub fn job_name(self, duty: Duty) -> &'static str {
        self.jobs().iter().find(|(_, other)| *other == duty).map_or("", |(name, _)| name)
    }

    pub fn refuse(self, cause: impl Into<String>, remedy: impl Into<String>) -> Refusal {
        Refusal::new(self.variable(), cause, remedy)
    }
}
