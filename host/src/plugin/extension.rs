//! Lays the answers of a framework over those of the framework that it extends.

use crate::contract::{Launch, Preferences};

pub fn preferences(base: Preferences, own: Preferences) -> Preferences {
    let is_overruled = |(name, _): &(String, String)| own.options.iter().any(|it| it.0 == *name);
    let inherited = base.options.into_iter().filter(|option| !is_overruled(option));
    let (workers, devices_per_worker) = match own.workers {
        0 => (base.workers, own.devices_per_worker.or(base.devices_per_worker)),
        workers => (workers, own.devices_per_worker),
    };
    Preferences {
        workers,
        devices_per_worker,
        isolate_devices: base.isolate_devices || own.isolate_devices,
        needs_peers: base.needs_peers || own.needs_peers,
        spare_ports: base.spare_ports.max(own.spare_ports),
        options: inherited.chain(own.options.iter().cloned()).collect(),
        extra: [base.extra, own.extra].concat(),
    }
}

/// Both must have a worker for each slot of one layout.
pub fn launch(mut base: Launch, own: Launch) -> Launch {
    for (worker, own) in base.workers.iter_mut().zip(own.workers) {
        worker.env.extend(own.env);
        worker.argv = own.argv.or(worker.argv.take());
        worker.error_file = own.error_file.or(worker.error_file.take());
        worker.stack_signal = own.stack_signal.or(worker.stack_signal.take());
    }
    base.effects.extend(own.effects);
    Launch { world_size: own.world_size.or(base.world_size), ..base }
}
