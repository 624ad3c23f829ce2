//! What a plugin wants done on this node.

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Effects {
    pub env: Vec<EnvChange>,
    pub steps: Vec<Step>,
    pub services: Vec<Service>,
    pub files: Vec<File>,
    pub notes: Vec<String>,
    pub warnings: Vec<String>,
}

impl Effects {
    /// Adds effects that outrank these.
    pub fn extend(&mut self, Self { env, steps, services, files, notes, warnings }: Self) {
        self.env.extend(env);
        self.steps.extend(steps);
        self.services.retain(|old| services.iter().all(|new| new.name != old.name));
        self.services.extend(services);
        self.files.extend(files);
        self.notes.extend(notes);
        self.warnings.extend(warnings);
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum EnvAction {
    Set(String),
    Default(String),
    Unset,
    Prepend { value: String, separator: String },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EnvChange {
    pub name: String,
    pub action: EnvAction,
    pub reason: String,
}

impl EnvChange {
    pub fn set(name: &str, value: impl ToString, reason: &str) -> Self {
        Self { name: name.into(), action: EnvAction::Set(value.to_string()), reason: reason.into() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Step {
    pub description: String,
    pub argv: Vec<String>,
    pub working_directory: Option<String>,
    pub failure: String,
}

/// A program that runs beside the workers, and has no rank.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Service {
    pub name: String,
    pub argv: Vec<String>,
    pub working_directory: Option<String>,
    /// Over the variables that all workers share.
    pub env: Vec<EnvChange>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Moment {
    Start,
    Success,
    Failure,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct File {
    pub path: String,
    pub content: String,
    pub when: Moment,
    pub keep_existing: bool,
    pub max_chars: Option<u32>,
}
