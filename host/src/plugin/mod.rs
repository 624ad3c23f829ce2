//! Plugins as the rest of the host sees them: every call is sandboxed, held to the manifest and
//! the grant in both directions, and validated.

mod catalog;
mod claims;
mod file;
mod grant;
mod journal;
mod manifest;
mod outline;
mod permit;
mod trust;
mod validate;

use std::fmt;
use std::path::PathBuf;
use std::rc::Rc;

pub use catalog::{Catalog, Source};
pub use claims::Claim;
pub use file::PluginFile;
pub use grant::{Digest, Grant, Permission};
pub use journal::{Journal, Misconduct};
pub use manifest::{Form, Kind, Manifest};
pub use outline::MANIFEST_SECTION;
pub use permit::{Denial, Permit, expand_path};

use crate::contract::{Detection, Launch, Layout, Preferences, Request, Topology};
use crate::refusal::Refusal;
use crate::sandbox::{self, Call, Code, Trap};
use crate::secrets::Secrets;
use crate::surroundings::Surroundings;
use trust::Trust;
use validate::Check;

/// Copies share their code and their journal.
#[derive(Clone)]
pub struct Plugin {
    pub manifest: Rc<Manifest>,
    pub digest: Digest,
    /// The version of `wit/` that it was built against.
    pub contract: String,
    /// None if it is built in.
    pub path: Option<PathBuf>,
    pub journal: Rc<Journal>,
    has_reserved_name: bool,
    trust: Rc<Trust>,
    code: Rc<Code>,
}

impl Plugin {
    pub fn name(&self) -> &str {
        &self.manifest.name
    }

    /// The grant that it still needs for all that its manifest asks.
    pub fn missing_grant(&self) -> Option<Grant> {
        self.trust.lacks(&self.wants())
    }

    /// Patterns for every variable whose inherited value can bear on this plugin's part of a plan.
    /// A stranger's manifest does not get a node's secrets into a snapshot by naming them.
    pub fn variable_patterns(&self) -> impl Iterator<Item = &String> {
        self.manifest.variable_patterns().filter(|name| {
            self.trust.lacks(trust::to_read_variable(name, !name.contains('*'))).is_none()
        })
    }

    /// How to allow the code in its manifest's `doctor` table to run, if it may not yet.
    pub fn how_to_permit_doctor(&self) -> Option<String> {
        self.trust.lacks(&[Permission::RunSteps]).map(|grant| self.how_to_grant(&grant))
    }

    /// Compiles it now rather than at its first call.
    pub fn compile(&self) -> Result<(), Refusal> {
        self.code.load().map(drop).map_err(|trap| self.blame(trap))
    }

    pub fn detect(
        &self,
        node: &Rc<dyn Surroundings>,
        request: &Request,
    ) -> Result<Detection, Refusal> {
        let permit = self.permit(node, request);
        let request = self.own_part(request, &permit)?;
        let mut detection = self.accept(&permit, sandbox::detect(&self.code, &permit, request))?;
        if let (Detection::Found(answer), Trust::Granted { .. }) = (&mut detection, &*self.trust) {
            answer.topology.job_id = answer.topology.job_id.as_deref().map(trust::defuse_job_id);
        }
        Ok(detection)
    }

    pub fn prefer(
        &self,
        node: &Rc<dyn Surroundings>,
        request: &Request,
        topology: &Topology,
    ) -> Result<Preferences, Refusal> {
        let permit = self.permit(node, request);
        let request = self.own_part(request, &permit)?;
        self.accept(&permit, sandbox::prefer(&self.code, &permit, request, topology.clone()))
    }

    pub fn plan(
        &self,
        node: &Rc<dyn Surroundings>,
        request: &Request,
        layout: Layout,
    ) -> Result<Launch, Refusal> {
        let permit =
            self.permit(node, request).with_directory("scratch", &layout.scratch_directory);
        let request = self.own_part(request, &permit)?;
        let (slots, world_size) = (layout.slots.len(), layout.world_size);
        let launch = self.accept(&permit, sandbox::plan(&self.code, &permit, request, layout))?;
        validate::fits_layout(&launch, slots, world_size).map_err(|fault| self.blame(fault))?;
        Ok(launch)
    }

    fn permit(&self, node: &Rc<dyn Surroundings>, request: &Request) -> Permit {
        let permit =
            Permit::new(Rc::clone(&self.manifest), Rc::clone(&self.trust), Rc::clone(node));
        match request.options.iter().find(|(name, _)| name == "log-dir") {
            Some((name, path)) => permit.with_directory(name, path),
            None => permit,
        }
    }

    fn own_part(&self, request: &Request, permit: &Permit) -> Result<Request, Refusal> {
        let mut request = request.clone();
        request.settings.retain(|(key, _)| self.manifest.settings.contains_key(key));
        for (key, _) in &request.settings {
            permit.check_setting(key).map_err(|denial| self.blame(Misconduct::Denied(denial)))?;
        }
        // A plugin that cannot pass the arguments on has no use for the secrets among them.
        if let Some(command) = &mut request.command
            && self.trust.lacks(&[Permission::SetCommand]).is_some()
        {
            let mut secrets = Secrets::default();
            secrets.learn_arguments(&command.arguments);
            command.arguments = secrets.mask_words(&command.arguments);
        }
        Ok(request)
    }

    fn accept<T: Check>(&self, permit: &Permit, call: Call<T, Denial>) -> Result<T, Refusal> {
        self.journal.note_call(call.usage);
        let answer = call.reply.map_err(|failure| self.blame(failure))?;
        let checked = match &answer {
            Ok(answer) => answer.check(permit),
            Err(refusal) => refusal.files.check(permit),
        };
        checked.map_err(|fault| self.blame(fault))?;
        answer
    }

    pub fn blame(&self, misconduct: impl Into<Misconduct>) -> Refusal {
        let misconduct = misconduct.into();
        let Manifest { kind, version, .. } = &*self.manifest;
        let remedy = match &misconduct {
            Misconduct::Denied(Denial::Ungranted { grant, .. }) => self.how_to_grant(grant),
            Misconduct::Trapped(Trap::Starved(shortage)) => shortage.remedy(),
            _ => format!(
                "Report this to the authors of version {version}, or choose another --{kind}."
            ),
        };
        let refusal = Refusal::new(self.to_string(), &misconduct, remedy);
        self.journal.note_misconduct(misconduct);
        refusal
    }

    fn how_to_grant(&self, grant: &Grant) -> String {
        let file = self.path.as_ref().map_or(self.name().into(), |path| path.display().to_string());
        format!(
            "To allow it, pass --grant {grant}\n`muster plugin inspect {file}` shows all that it asks for."
        )
    }
}

impl fmt::Display for Plugin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.manifest.kind, self.manifest.name)
    }
}
