//! Plugins as the rest of the host sees them: every call is sandboxed, held to the manifest and
//! the grant in both directions, and validated.

mod catalog;
mod claims;
mod extension;
mod file;
mod grant;
mod journal;
mod manifest;
mod outline;
mod permit;
mod source;
mod trust;
mod validate;

use std::fmt;
use std::path::PathBuf;
use std::rc::Rc;

pub use catalog::Catalog;
pub use claims::Claim;
pub use file::{MOST_BYTES, PluginFile};
pub use grant::{Digest, Grant, Permission};
pub use journal::{Journal, Misconduct};
pub use manifest::{Form, Kind, Manifest, Summary, Triggers};
pub use outline::MANIFEST_SECTION;
pub use permit::{Denial, Permit, expand_path};
pub use source::{Broken, Source};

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
    /// The framework that it extends, once a catalog has found that.
    base: Option<Rc<Plugin>>,
    has_reserved_name: bool,
    trust: Rc<Trust>,
    code: Rc<Code>,
}

impl Plugin {
    pub fn name(&self) -> &str {
        &self.manifest.name
    }

    /// Itself, and then the framework that it extends.
    pub fn lineage(&self) -> impl Iterator<Item = &Self> + Clone {
        [self].into_iter().chain(self.base.as_deref())
    }

    /// Patterns for the variables that tell a worker who it is.
    pub fn rank_variables(&self) -> Vec<String> {
        self.lineage().flat_map(|plugin| plugin.manifest.sets.rank_variables.clone()).collect()
    }

    /// Its name, and what tells this build of it from any other.
    pub fn describe_build(&self) -> String {
        format!("{} {} (sha256:{:.12})", self.name(), self.manifest.version, self.digest.hex())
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

    /// Compiles it now, and keeps the native code where all users of the machine find it.
    pub fn compile_for_all_users(&self) -> Result<(), Refusal> {
        self.code.share().map_err(|trap| self.blame(trap))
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
        let base = self.permitted_base(&permit)?.map(|base| base.prefer(node, request, topology));
        let (base, request) = (base.transpose()?, self.own_part(request, &permit)?);
        let own =
            self.accept(&permit, sandbox::prefer(&self.code, &permit, request, topology.clone()))?;
        Ok(match base {
            Some(base) => extension::preferences(base, own),
            None => own,
        })
    }

    pub fn plan(
        &self,
        node: &Rc<dyn Surroundings>,
        request: &Request,
        layout: Layout,
    ) -> Result<Launch, Refusal> {
        let permit =
            self.permit(node, request).with_directory("scratch", &layout.scratch_directory);
        let base = self.permitted_base(&permit)?.map(|it| it.plan(node, request, layout.clone()));
        let (base, request) = (base.transpose()?, self.own_part(request, &permit)?);
        let (slots, world_size) = (layout.slots.len(), layout.world_size);
        let launch = self.accept(&permit, sandbox::plan(&self.code, &permit, request, layout))?;
        validate::fits_layout(&launch, slots, world_size).map_err(|fault| self.blame(fault))?;
        Ok(match base {
            Some(base) => extension::launch(base, launch),
            None => launch,
        })
    }

    fn permitted_base(&self, permit: &Permit) -> Result<Option<&Self>, Refusal> {
        let Some(name) = &self.manifest.extends else { return Ok(None) };
        permit.check_extends(name).map_err(|denial| self.blame(Misconduct::Denied(denial)))?;
        self.base.as_deref().map(Some).ok_or_else(|| {
            let cause =
                format!("it extends {name}, which is not loaded, or itself extends another");
            Refusal::new(self.to_string(), cause, "`muster plugin list` shows what is loaded.")
        })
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
