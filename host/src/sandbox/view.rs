//! What the sandbox needs from its caller to answer a plugin's questions.

use std::error::Error;
use std::net::IpAddr;

use crate::contract::Pairs;
use crate::surroundings::{Lookup, Surroundings};

/// The node as one plugin may see it. The sandbox asks, and the implementer decides.
pub trait View: Clone + 'static {
    /// The reason for refusing a question. A refusal ends the call.
    type Denial: Error + Send + Sync + 'static;

    fn plugin_name(&self) -> &str;

    /// For the facts that every plugin may know: the host name, CPUs and devices.
    fn node(&self) -> &dyn Surroundings;

    fn addresses(&self) -> Result<Vec<IpAddr>, Self::Denial>;

    fn variable(&self, name: &str) -> Result<Option<String>, Self::Denial>;

    fn variables(&self, pattern: &str) -> Result<Pairs, Self::Denial>;

    fn read_file(&self, path: &str) -> Result<Lookup<String>, Self::Denial>;

    fn list_directory(&self, path: &str) -> Result<Lookup<Vec<String>>, Self::Denial>;

    fn metadata(&self, key: &str) -> Result<Lookup<String>, Self::Denial>;
}
