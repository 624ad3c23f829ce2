//! The doctor's report, for a person to read.

use muster_engine::devices::{Checkup, Device, Measurements, Route};

use super::finding::{Finding, Status, size};
use crate::present::Table;

/// The host, the GPUs, their peer matrix, the findings and the verdict.
pub fn render(host: &str, checkup: &Checkup, findings: &[Finding], status: Status) -> String {
    let gpus = (!checkup.gpus.is_empty()).then(|| gpu_rows(checkup));
    let peers = (checkup.gpus.len() > 1).then(|| peer_rows(&checkup.devices.details));
    let heading = Some(vec![vec![format!("Checking {host}")]]);
    let tables =
        [heading, gpus, peers, Some(finding_rows(findings))].into_iter().flatten().map(aligned);
    let verdict = match status {
        Status::Ok => "This node is fit to train.\n",
        Status::Warning => "This node is fit to train, with warnings.\n",
        Status::Failure => "This node is not fit to train.\n",
    };
    tables.chain([verdict.to_owned()]).collect::<Vec<_>>().join("\n")
}

fn aligned(rows: Vec<Vec<String>>) -> String {
    let mut table = Table::default();
    rows.iter().for_each(|row| table.row(row.iter().map(String::as_str)));
    table.to_string()
}

fn gpu_rows(checkup: &Checkup) -> Vec<Vec<String>> {
    let heading = [
        "GPU",
        "Name",
        "Memory",
        "In use",
        "PCI address",
        "NUMA",
        "To GPU",
        "To host",
        "Within GPU",
    ];
    let gpus = checkup.devices.details.iter().zip(&checkup.gpus).enumerate();
    let rows = gpus.map(|(index, (gpu, result))| gpu_row(index, gpu, result.as_ref().ok()));
    [heading.map(str::to_owned).to_vec()].into_iter().chain(rows).collect()
}

fn gpu_row(index: usize, gpu: &Device, measured: Option<&Measurements>) -> Vec<String> {
    let facts = [
        Some(index.to_string()),
        gpu.name.clone(),
        gpu.memory_bytes.map(size),
        measured.map(|measured| size(measured.used_bytes)),
        gpu.pci_address.clone(),
        gpu.numa_node.map(|node| node.to_string()),
    ];
    let speeds =
        Route::ALL.map(|route| Some(format!("{:.1} GB/s", measured?.gigabytes_per_second(route))));
    facts.into_iter().chain(speeds).map(|cell| cell.unwrap_or_else(|| "-".to_owned())).collect()
}

/// Whether the GPU of each row can address the memory of the GPU of each column.
fn peer_rows(gpus: &[Device]) -> Vec<Vec<String>> {
    let indices = || (0..).take(gpus.len());
    let heading = ["Peers".to_owned()].into_iter().chain(indices().map(|to: u32| to.to_string()));
    let rows = indices().zip(gpus).map(|(from, gpu)| {
        let cell = |to| match gpu.peers.contains(&to) {
            _ if to == from => "-",
            true => "yes",
            false => "no",
        };
        [from.to_string()].into_iter().chain(indices().map(cell).map(str::to_owned)).collect()
    });
    [heading.collect()].into_iter().chain(rows).collect()
}

fn finding_rows(findings: &[Finding]) -> Vec<Vec<String>> {
    let mut rows = Vec::new();
    for finding in findings {
        rows.push(vec![
            finding.status.name().to_owned(),
            finding.subject(),
            finding.message.clone(),
        ]);
        let advice = finding.remedy.iter().flat_map(|remedy| remedy.lines());
        rows.extend(advice.map(|line| ["", "", line].map(str::to_owned).to_vec()));
    }
    rows
}
