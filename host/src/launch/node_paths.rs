//! `${hostname}` and `${node_rank}` in `--report` and `--log-dir`, which give each node a path of
//! its own on a shared disk.

use std::path::{Path, PathBuf};

use crate::text;

const HOSTNAME: &str = "${hostname}";
const NODE_RANK: &str = "${node_rank}";

/// What is known so far of which node this is.
#[derive(Clone, Debug)]
pub struct NodeName {
    pub hostname: String,
    pub node_rank: Option<u32>,
    /// Its number among all the job's musters, of which a node may have several.
    pub index: Option<u32>,
    /// Whether it has been to the rendezvous. It keeps its name from then on, though ranks may move.
    pub is_settled: bool,
}

impl NodeName {
    /// A spare without a rank, or a node that ends before it has one, goes by its host name.
    pub fn expand(&self, path: &Path) -> PathBuf {
        let rank = self.node_rank.map_or(self.hostname.clone(), |rank| rank.to_string());
        let path = text::from_os(path).replace(NODE_RANK, &rank);
        text::to_path(&path.replace(HOSTNAME, &self.hostname))
    }

    pub fn can_expand(&self, path: &Path) -> bool {
        self.is_settled || self.node_rank.is_some() || !text::from_os(path).contains(NODE_RANK)
    }

    /// A word for a file name that no other muster of the job has.
    pub fn label(&self) -> String {
        self.index.map_or(self.hostname.clone(), |index| format!("node-{index}"))
    }
}

pub fn differs_by_node(path: &Path) -> bool {
    [HOSTNAME, NODE_RANK].iter().any(|field| text::from_os(path).contains(field))
}
