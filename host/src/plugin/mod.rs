//! Plugins as the rest of the host sees them: every call is sandboxed, held to the manifest in
//! both directions, and validated.

mod catalog;
mod manifest;
mod permit;
mod validate;

use std::fmt;
use std::rc::Rc;

pub use catalog::Catalog;
pub use manifest::{Kind, Manifest};
pub use permit::{Denial, Permit, expand_path};

use crate::contract::{Detection, Launch, Layout, Preferences, Request, Topology};
use crate::refusal::Refusal;
use crate::sandbox::{self, Code, Reply};
use crate::surroundings::Surroundings;
use validate::{Check, Fault};

pub struct Plugin {
    pub manifest: Rc<Manifest>,
    code: Code,
}

impl Plugin {
    fn new(manifest: Manifest, code: Code) -> Self {
        Self { manifest: Rc::new(manifest), code }
    }

    pub fn name(&self) -> &str {
        &self.manifest.name
    }

    pub fn detect(
        &self,
        node: &Rc<dyn Surroundings>,
        request: &Request,
    ) -> Result<Detection, Refusal> {
        let permit = self.permit(node, request);
        self.accept(&permit, sandbox::detect(&self.code, &permit, self.own_part(request)))
    }

    pub fn prefer(
        &self,
        node: &Rc<dyn Surroundings>,
        request: &Request,
        topology: &Topology,
    ) -> Result<Preferences, Refusal> {
        let permit = self.permit(node, request);
        self.accept(
            &permit,
            sandbox::prefer(&self.code, &permit, self.own_part(request), topology.clone()),
        )
    }

    pub fn plan(
        &self,
        node: &Rc<dyn Surroundings>,
        request: &Request,
        layout: Layout,
    ) -> Result<Launch, Refusal> {
        let permit =
            self.permit(node, request).with_directory("scratch", &layout.scratch_directory);
        let (slots, world_size) = (layout.slots.len(), layout.world_size);
        let launch = self
            .accept(&permit, sandbox::plan(&self.code, &permit, self.own_part(request), layout))?;
        validate::fits_layout(&launch, slots, world_size).map_err(|fault| self.blame(fault))?;
        Ok(launch)
    }

    fn permit(&self, node: &Rc<dyn Surroundings>, request: &Request) -> Permit {
        let permit = Permit::new(Rc::clone(&self.manifest), Rc::clone(node));
        match request.options.iter().find(|(name, _)| name == "log-dir") {
            Some((name, path)) => permit.with_directory(name, path),
            None => permit,
        }
    }

    fn own_part(&self, request: &Request) -> Request {
        let mut request = request.clone();
        request.settings.retain(|(key, _)| self.manifest.settings.contains_key(key));
        request
    }

    fn accept<T: Check>(&self, permit: &Permit, reply: Reply<T>) -> Result<T, Refusal> {
        let answer = reply.map_err(|trap| self.blame(trap))?;
        let checked: Result<(), Fault> = match &answer {
            Ok(answer) => answer.check(permit),
            Err(refusal) => refusal.files.check(permit),
        };
        checked.map_err(|fault| self.blame(fault))?;
        answer
    }

    /// For a fault of the plugin's, rather than of the user's.
    pub fn blame(&self, fault: impl ToString) -> Refusal {
        let Manifest { kind, version, .. } = &*self.manifest;
        let remedy =
            format!("Report this to the authors of version {version}, or choose another --{kind}.");
        Refusal::new(self.to_string(), fault, remedy)
    }
}

impl fmt::Display for Plugin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.manifest.kind, self.manifest.name)
    }
}
