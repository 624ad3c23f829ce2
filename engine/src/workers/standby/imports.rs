//! What is known of one worker's imports.

use std::collections::BTreeSet;

use muster_core::types::ImportStep;

#[derive(Clone, Default)]
pub(super) struct LearntImports {
    steps: Vec<ImportStep>,
    /// The modules that cannot be imported ahead.
    unfit: BTreeSet<String>,
}

impl LearntImports {
    /// The steps to do ahead. They end at the first that cannot be, since those after it may
    /// depend on what it does.
    pub(super) fn ahead(&self) -> &[ImportStep] {
        let is_unfit = |step: &ImportStep| step.opens_device || self.unfit.contains(&step.module);
        &self.steps[..self.steps.iter().position(is_unfit).unwrap_or(self.steps.len())]
    }

    /// A module that is known already keeps its place.
    pub(super) fn learn(&mut self, steps: &[ImportStep]) {
        for step in steps {
            match self.steps.iter_mut().find(|known| known.module == step.module) {
                Some(known) => known.clone_from(step),
                None => self.steps.push(step.clone()),
            }
        }
    }

    pub(super) fn rule_out(&mut self, module: String) {
        self.unfit.insert(module);
    }

    /// Forgets the known imports before a cold start, which will report them all again.
    pub(super) fn forget_steps(&mut self) {
        self.steps.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn step(module: &str) -> ImportStep {
        let (changed_variables, paths) = Default::default();
        ImportStep {
            module: module.into(),
            is_direct: true,
            changed_variables,
            paths,
            opens_device: module == "gpu",
        }
    }

    #[test]
    fn nothing_is_imported_ahead_from_the_first_module_that_cannot_be() {
        let mut imports = LearntImports::default();
        imports.learn(&["a", "b", "c", "a", "gpu", "d"].map(step));
        assert_eq!(imports.ahead(), ["a", "b", "c"].map(step));
        imports.rule_out("b".into());
        imports.forget_steps();
        imports.learn(&["c", "b", "a"].map(step));
        assert_eq!(imports.ahead(), [step("c")]);
    }
}
