//! Between the generated types and the host's own.

use super::wit;
use crate::contract as host;

mod refusal {
    pub use crate::refusal::Refusal;
}

pub trait Convert<T> {
    fn convert(self) -> T;
}

macro_rules! unchanged {
    ($($type:ty),*) => {$(
        impl Convert<$type> for $type {
            fn convert(self) -> Self {
                self
            }
        }
    )*};
}

/// A record whose fields have the same names on both sides. Fields after `;` start empty.
macro_rules! record {
    ($from:ident => $to:ident: $name:ident { $($field:ident),* $(; $empty:ident)? }) => {
        impl Convert<$to::$name> for $from::$name {
            fn convert(self) -> $to::$name {
                $to::$name { $($field: self.$field.convert(),)* $($empty: Vec::new())? }
            }
        }
    };
    (both: $name:ident $fields:tt) => {
        record!(wit => host: $name $fields);
        record!(host => wit: $name $fields);
    };
}

/// A variant or an enum whose cases have the same names on both sides.
macro_rules! cases {
    ($from:ident => $to:ident: $name:ident { $($case:ident $(($value:ident))?),* }) => {
        impl Convert<$to::$name> for $from::$name {
            fn convert(self) -> $to::$name {
                match self {
                    $(Self::$case $(($value))? => $to::$name::$case $(($value.convert()))?,)*
                }
            }
        }
    };
    (both: $name:ident $cases:tt) => {
        cases!(wit => host: $name $cases);
        cases!(host => wit: $name $cases);
    };
}

unchanged!(bool, u16, u32, String, (String, String));

impl<A: Convert<B>, B> Convert<Option<B>> for Option<A> {
    fn convert(self) -> Option<B> {
        self.map(A::convert)
    }
}

impl<A: Convert<B>, B> Convert<Vec<B>> for Vec<A> {
    fn convert(self) -> Vec<B> {
        self.into_iter().map(A::convert).collect()
    }
}

impl<A: Convert<B>, B> Convert<Result<B, refusal::Refusal>> for Result<A, wit::Refusal> {
    fn convert(self) -> Result<B, refusal::Refusal> {
        self.map(A::convert).map_err(Convert::convert)
    }
}

record!(both: Topology {
    source, job_id, member_count, node_count, nodes, coordinator, place, accelerator, native, extra
});
record!(both: Endpoint { host, port, extra });
record!(both: Node { rank, address, member_count, extra });
record!(both: Position { index, node_rank, local_index, local_count, private_devices, extra });
record!(both: Role { name, index, reason, extra });
record!(both: Accelerator {
    generation, chips, cores, host_bounds, chip_bounds, slice_hosts, host_index, slice_index,
    slice_count, remote, extra
});
cases!(both: Place { Member(position), Unranked, Outsider(role) });
cases!(both: CommandKind { Script, Module, Program });

record!(host => wit: Command { kind, target, arguments; extra });
record!(host => wit: Request { command, needs_command, python, options, settings; extra });
record!(host => wit: Slot { rank, local_rank, devices, isolated; extra });
record!(host => wit: Layout {
    topology, run_id, attempt, node_rank, node_count, world_size, local_world_size, slots,
    coordinator_host, coordinator_port, peers, spare_ports, imbalance, scratch_directory; extra
});

record!(wit => refusal: Refusal { location, cause, remedy, files });
record!(wit => host: Command { kind, target, arguments });
record!(wit => host: EnvChange { name, action, reason });
record!(wit => host: Step { description, argv, working_directory, failure });
record!(wit => host: File { path, content, when, keep_existing, max_chars });
record!(wit => host: Absence { reason, warnings });
record!(wit => host: Answer { topology, effects, options, command, arguments, working_directory });
record!(wit => host: Preferences {
    workers, devices_per_worker, isolate_devices, needs_peers, spare_ports, options, extra
});
record!(wit => host: Worker { env, argv, error_file, stack_signal });
record!(wit => host: Launch { workers, effects, world_size });
cases!(wit => host: Moment { Start, Success, Failure });

impl Convert<host::Effects> for wit::Effects {
    fn convert(self) -> host::Effects {
        let (mut steps, mut services) = (Vec::new(), Vec::new());
        for step in self.steps {
            let Some((_, name)) = step.extra.iter().rfind(|(key, _)| key == "service") else {
                steps.push(step.convert());
                continue;
            };
            let env = step.extra.iter().filter_map(|(key, value)| {
                Some(host::EnvChange::set(key.strip_prefix("env.")?, value, "the service needs it"))
            });
            services.push(host::Service {
                name: name.clone(),
                env: env.collect(),
                argv: step.argv,
                working_directory: step.working_directory,
            });
        }
        let Self { env, files, notes, warnings, .. } = self;
        host::Effects {
            env: env.convert(),
            steps,
            services,
            files: files.convert(),
            notes,
            warnings,
        }
    }
}

impl Convert<host::EnvAction> for wit::EnvAction {
    fn convert(self) -> host::EnvAction {
        match self {
            Self::Set(value) => host::EnvAction::Set(value),
            Self::Default(value) => host::EnvAction::Default(value),
            Self::Unset => host::EnvAction::Unset,
            Self::Prepend((value, separator)) => host::EnvAction::Prepend { value, separator },
        }
    }
}

impl Convert<host::Detection> for wit::Detection {
    fn convert(self) -> host::Detection {
        match self {
            Self::Absent(absence) => host::Detection::Absent(absence.convert()),
            Self::Prepare(effects) => host::Detection::Prepare(effects.convert()),
            Self::Found(answer) => host::Detection::Found(Box::new(answer.convert())),
        }
    }
}
