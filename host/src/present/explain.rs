//! `plan --explain`: why this platform and this interpreter, and who set each variable.

use std::fmt::{self, Write};

use super::variables::{Row, partition, series};
use super::{Table, WIDTH};
use crate::planning::{Interpreter, Plan, Verdict};
use crate::secrets::Secrets;
use crate::text;

pub fn explain_platforms(out: &mut String, verdicts: &[Verdict]) -> fmt::Result {
    let mut table = Table::indented();
    for Verdict { platform, chosen, reason } in verdicts {
        table.row([*platform, if *chosen { "chosen" } else { "passed over" }, reason]);
    }
    writeln!(out, "Platforms, in the order asked\n{table}")
}

pub fn explain_variables(out: &mut String, plan: &Plan, secrets: &Secrets) -> fmt::Result {
    let choices = &plan.job.choices;
    let mut options = Table::indented();
    options.row(["framework", plan.job.framework.name(), &choices.origin("framework")]);
    options.row(["", "", &plan.job.framework.manifest.description]);
    let workers = match choices.job.nproc_per_node {
        _ if plan.job.topology.role().is_some() => "a task outside the group runs once".into(),
        _ if plan.job.topology.shares_nodes() => {
            "the platform starts a muster for each worker".into()
        }
        Some(_) => choices.origin("nproc-per-node"),
        None => format!("{}'s choice for these devices", plan.job.framework),
    };
    options.row(["workers", &plan.job.workers.to_string(), &workers]);
    let python = Interpreter::choose(choices, &*plan.job.planner.node);
    options.row(["python", &python.program, &python.reason]);
    write!(out, "\nChoices\n{options}")?;

    let (shared, own) = partition(plan);
    writeln!(out, "\nEvery worker")?;
    for (name, variable) in shared {
        explain_row(out, &(name, vec![Some(variable)]), secrets)?;
    }
    writeln!(out, "\nEach worker of this muster")?;
    own.iter().try_for_each(|row| explain_row(out, row, secrets))
}

fn explain_row(out: &mut String, row: &Row, secrets: &Secrets) -> fmt::Result {
    let (name, variables) = row;
    writeln!(out, "  {}", text::printable(&format!("{name}={}", series(row, secrets, 4 * WIDTH))))?;
    let mut told = Vec::new();
    for variable in variables.iter().flatten() {
        let replaced = variable.replaced.iter().map(|(origin, value)| match value {
            Some(value) => format!(
                "in place of `{}` ({origin})",
                text::shorten(&secrets.mask_variable(name, value), WIDTH)
            ),
            None => format!("in place of removing it ({origin})"),
        });
        for line in [format!("{}: {}", variable.origin, secrets.mask(&variable.reason))]
            .into_iter()
            .chain(replaced)
        {
            if !told.contains(&line) {
                writeln!(out, "      {}", text::printable(&line))?;
                told.push(line);
            }
        }
    }
    Ok(())
}
