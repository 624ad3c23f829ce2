//! Works out each variable from the changes that everyone asked for.

use std::collections::BTreeMap;
use std::fmt;

use crate::contract::{EnvAction, EnvChange};

/// Who gave a variable a value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    Inherited,
    /// As in "framework torch".
    Plugin(String),
    Muster,
    Flag,
}

/// Changes with their origins, weakest first.
pub type Changes<'a> = Vec<(&'a Origin, &'a EnvChange)>;

/// The variables that some change names, whether or not it prevailed.
pub type Environment = BTreeMap<String, Variable>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Variable {
    /// None if the workers do not get it.
    pub value: Option<String>,
    pub origin: Origin,
    pub reason: String,
    /// The values that lost or were added to, strongest first. None is a request to unset.
    pub replaced: Vec<(Origin, Option<String>)>,
}

impl Variable {
    fn new(origin: &Origin, value: Option<&String>, reason: &str) -> Self {
        Self {
            value: value.cloned(),
            origin: origin.clone(),
            reason: reason.into(),
            replaced: Vec::new(),
        }
    }

    fn over(mut self, weaker: Option<Self>) -> Self {
        if let Some(weaker) = weaker {
            self.replaced.push((weaker.origin, weaker.value));
            self.replaced.extend(weaker.replaced);
        }
        self
    }

    /// The value, if muster has to set it.
    pub fn to_set(&self) -> Option<&str> {
        self.value.as_deref().filter(|_| self.origin != Origin::Inherited)
    }

    /// Whether muster has to remove an inherited value.
    pub fn to_unset(&self) -> bool {
        self.value.is_none() && self.replaced.iter().any(|(origin, _)| *origin == Origin::Inherited)
    }
}

/// Strongest first: `set` and `unset`, the later over the earlier; inherited; `default`.
/// `prepend` applies last, to whichever won.
pub fn resolve(changes: &Changes, inherited: impl Fn(&str) -> Option<String>) -> Environment {
    let mut by_name: BTreeMap<&str, Changes> = BTreeMap::new();
    for &(origin, change) in changes {
        by_name.entry(&change.name).or_default().push((origin, change));
    }
    let resolved = by_name
        .into_iter()
        .filter_map(|(name, changes)| Some((name.into(), resolve_one(&changes, inherited(name))?)));
    resolved.collect()
}

fn resolve_one(changes: &Changes, inherited: Option<String>) -> Option<Variable> {
    let defaults = changes.iter().filter_map(|(origin, change)| match &change.action {
        EnvAction::Default(value) => Some(Variable::new(origin, Some(value), &change.reason)),
        _ => None,
    });
    let inherited = inherited
        .map(|value| Variable::new(&Origin::Inherited, Some(&value), "a default gives way to it"));
    let settings = changes.iter().filter_map(|(origin, change)| match &change.action {
        EnvAction::Set(value) => Some(Variable::new(origin, Some(value), &change.reason)),
        EnvAction::Unset => Some(Variable::new(origin, None, &change.reason)),
        _ => None,
    });
    let winner = defaults
        .chain(inherited)
        .chain(settings)
        .fold(None, |weaker, next| Some(next.over(weaker)));

    changes.iter().fold(winner, |winner, (origin, change)| {
        let EnvAction::Prepend { value, separator } = &change.action else { return winner };
        let joined = match winner.as_ref().and_then(|winner| winner.value.as_deref()) {
            // A trailing separator would put the working directory on a search path.
            None | Some("") => value.clone(),
            Some(rest) => format!("{value}{separator}{rest}"),
        };
        Some(Variable::new(origin, Some(&joined), &change.reason).over(winner))
    })
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Inherited => "inherited",
            Self::Plugin(name) => name,
            Self::Muster => "muster",
            Self::Flag => "--env",
        })
    }
}

#[cfg(test)]
mod tests {
    use EnvAction::{Default, Set, Unset};

    use super::*;

    fn resolved(inherited: Option<&str>, actions: &[EnvAction]) -> Variable {
        let change = |action: &EnvAction| EnvChange {
            name: "A".into(),
            action: action.clone(),
            reason: String::new(),
        };
        let changes: Vec<_> = actions.iter().map(change).collect();
        let changes = changes.iter().map(|change| (&Origin::Muster, change)).collect();
        resolve(&changes, |_| inherited.map(String::from)).remove("A").unwrap()
    }

    fn prepend(value: &str) -> EnvAction {
        EnvAction::Prepend { value: value.into(), separator: ":".into() }
    }

    #[test]
    fn a_default_yields_to_everything() {
        assert_eq!(resolved(None, &[Default("a".into()), Default("b".into())]).to_set(), Some("b"));
        assert_eq!(resolved(None, &[Set("a".into()), Default("b".into())]).to_set(), Some("a"));
        assert_eq!(resolved(None, &[Unset, Default("b".into())]).value, None);
        let kept = resolved(Some(""), &[Default("b".into())]);
        assert_eq!((kept.value.as_deref(), kept.to_set()), (Some(""), None));
    }

    #[test]
    fn the_later_of_set_and_unset_wins() {
        assert_eq!(resolved(Some("i"), &[Unset, Set("a".into())]).to_set(), Some("a"));
        assert!(resolved(Some("i"), &[Set("a".into()), Unset]).to_unset());
        assert!(!resolved(None, &[Unset]).to_unset());
    }

    #[test]
    fn prepending_comes_last() {
        assert_eq!(
            resolved(Some("i"), &[prepend("p"), Set("a".into()), prepend("q")]).to_set(),
            Some("q:p:a")
        );
        assert_eq!(resolved(Some("i"), &[prepend("p")]).to_set(), Some("p:i"));
        assert_eq!(resolved(Some(""), &[prepend("p")]).to_set(), Some("p"));
        assert_eq!(resolved(Some("i"), &[prepend("p"), Unset]).to_set(), Some("p"));
    }
}
