//! Putting `replicate.py` between Python and the user's script.

use muster_sdk::{CommandKind, Effects, File, Layout, Moment, Request};

use crate::cores::SERVER_PORT;

const SOURCE: &str = include_str!("replicate.py");

/// Has the wrapper written and returns the workers' argv, unless the command cannot be wrapped.
pub fn install(
    request: &Request,
    layout: &Layout,
    starts_server: bool,
    effects: &mut Effects,
) -> Option<Vec<String>> {
    let command = request.command.as_ref()?;
    if command.kind == CommandKind::Program {
        effects.warnings.extend((layout.world_size > 1).then(|| unwrapped(&command.target)));
        return None;
    }
    let path = format!("{}/xrt/replicate.py", layout.scratch_directory);
    effects.files.push(File::new(Moment::Start, &path, SOURCE));
    let options = [
        starts_server.then(|| format!("--serve={SERVER_PORT}")),
        (layout.world_size as usize > layout.slots.len()).then(|| "--linger".into()),
        (command.kind == CommandKind::Module).then(|| "--module".into()),
    ];
    let mut argv = vec![request.python.clone(), "-u".into(), path];
    argv.extend(options.into_iter().flatten());
    argv.extend(["--".into(), command.target.clone()]);
    argv.extend(command.arguments.iter().cloned());
    Some(argv)
}

fn unwrapped(program: &str) -> String {
    format!(
        "muster turns replication on only for a .py script or -m MODULE. Unless {program} calls \
         xm.set_replication(device, [device]) itself, its collectives silently do nothing."
    )
}
