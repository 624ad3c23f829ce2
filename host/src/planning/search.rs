//! Finds the platform.

use muster_engine::devices::DeviceKind;

use super::Planner;
use crate::contract::{Answer, Detection, Effects, Request};
use crate::plugin::{Kind, Plugin, Triggers, expand_path};
use crate::refusal::Refusal;

/// A key of a topology's `extra`: a later platform that finds a group takes this one's place.
const YIELDS_TO_GROUP: &str = "yields-to-group";

pub struct Search<'a> {
    /// One for each platform, in the order of their priority.
    pub verdicts: Vec<Verdict<'a>>,
    /// From platforms that were passed over.
    pub warnings: Vec<String>,
    pub outcome: Result<(&'a Plugin, Finding), Refusal>,
}

pub enum Finding {
    Prepare(Effects),
    Answer(Box<Answer>),
}

pub struct Verdict<'a> {
    pub platform: &'a str,
    pub chosen: bool,
    pub reason: String,
}

impl Search<'_> {
    /// The answer so far, if it is a job of one member.
    fn lone_answer(&mut self) -> Option<&mut Answer> {
        match &mut self.outcome {
            Ok((_, Finding::Answer(answer)))
                if answer.topology.member_count == 1 && answer.topology.role().is_none() =>
            {
                Some(answer)
            }
            _ => None,
        }
    }

    /// Whether the answer so far rests on evidence so weak that a group would outrank it.
    pub(super) fn yields_to_group(&mut self) -> bool {
        let has_key = |(key, _): &(String, String)| key == YIELDS_TO_GROUP;
        self.lone_answer().is_some_and(|answer| answer.topology.extra.iter().any(has_key))
    }
}

impl Planner {
    /// Asks the platforms in turn. The first that is present decides, even by refusing, unless
    /// it yields to a group that a later one finds.
    pub fn search(&self) -> Search<'_> {
        let nowhere = Refusal::new(
            "--platform",
            "no platform recognises this node",
            "Pass --platform local.",
        );
        let mut search =
            Search { verdicts: Vec::new(), warnings: Vec::new(), outcome: Err(nowhere) };
        if let Err(mistyped) = self.check_names() {
            return Search { outcome: Err(mistyped), ..search };
        }
        let request = self.request(&self.choices, self.command.clone());
        let mut winner = None;
        for platform in self.catalog.of_kind(Kind::Platform) {
            let (chosen, reason) = match winner {
                Some(winner) if search.yields_to_group() => {
                    self.challenge(winner, platform, &request, &mut search)
                }
                Some(winner) => {
                    let warning = self.overruled_group(winner, platform, &request, &mut search);
                    let lone = search.lone_answer().zip(warning);
                    lone.into_iter()
                        .for_each(|(ours, warning)| ours.effects.warnings.push(warning));
                    (false, format!("not asked, because {winner} comes first"))
                }
                None => self.ask(platform, &request, &mut search),
            };
            if chosen {
                for earlier in search.verdicts.iter_mut().filter(|earlier| earlier.chosen) {
                    earlier.chosen = false;
                    earlier.reason += &format!(", but {} has stronger evidence", platform.name());
                }
                winner = Some(platform.name());
            }
            search.verdicts.push(Verdict { platform: platform.name(), chosen, reason });
        }
        self.heed_broken_entries(&mut search);
        search
    }

    /// Checks the plugins' names first, so that a typing mistake is reported before anything slow,
    /// such as a driver or a download.
    pub fn check_names(&self) -> Result<(), Refusal> {
        let options = &self.choices.plugins;
        let named = options.platform.iter().map(|name| (Kind::Platform, name));
        for (kind, name) in named.chain([(Kind::Framework, &options.framework)]) {
            let location = self.choices.origin(&kind.to_string());
            self.catalog.find(kind, name).map_err(|refusal| Refusal { location, ..refusal })?;
        }
        options.set.iter().try_for_each(|(key, _)| self.catalog.takers_of(key).map(drop))
    }

    /// Returns whether this platform decides the search, and why or why not.
    fn ask<'a>(
        &self,
        platform: &'a Plugin,
        request: &Request,
        search: &mut Search<'a>,
    ) -> (bool, String) {
        let named = self.choices.plugins.platform.as_deref();
        let occasion = match named {
            Some(name) if name == platform.name() => {
                format!("named by {}", self.choices.origin("platform"))
            }
            Some(name) => return (false, format!("not asked, because --platform names {name}")),
            None => match self.trigger(&platform.manifest.detection) {
                Ok(trigger) => trigger,
                Err(missing) => return (false, missing),
            },
        };
        search.outcome = match platform.detect(&self.node, request) {
            Ok(Detection::Found(answer)) => Ok((platform, Finding::Answer(answer))),
            Ok(Detection::Prepare(effects)) => Ok((platform, Finding::Prepare(effects))),
            Ok(Detection::Absent(absence)) if named.is_none() => {
                search.warnings.extend(absence.warnings);
                return (false, absence.reason);
            }
            Ok(Detection::Absent(absence)) => Err(Refusal::new(
                format!("--platform {}", platform.name()),
                format!("this is not that platform: {}", absence.reason),
                "Leave --platform out to have it detected.",
            )),
            Err(refusal) if named.is_none() && self.may_ignore(platform, &refusal) => {
                let cause = format!("{}: {}", refusal.location, refusal.cause);
                search.warnings.push(format!("running alone, as --nnodes 1 asks, despite {cause}"));
                return (
                    false,
                    format!("it refused, but --nnodes 1 runs alone anywhere ({cause})"),
                );
            }
            Err(refusal) => Err(refusal),
        };
        (true, occasion)
    }

    /// Asks `platform` whether it knows of a group, which would outrank the lone job of `winner`.
    fn challenge<'a>(
        &self,
        winner: &str,
        platform: &'a Plugin,
        request: &Request,
        search: &mut Search<'a>,
    ) -> (bool, String) {
        let outcome = Err(Refusal::new(platform.name(), "it is absent", ""));
        let mut rival = Search { verdicts: Vec::new(), warnings: Vec::new(), outcome };
        let (decides, reason) = self.ask(platform, request, &mut rival);
        search.warnings.append(&mut rival.warnings);
        if let (Some(theirs), Some(ours)) = (rival.lone_answer(), search.lone_answer()) {
            // The other platform's warnings may tell of a group that the node cannot join.
            ours.effects.warnings.append(&mut theirs.effects.warnings);
            return (false, format!("it finds no group, and {winner} comes first"));
        }
        if decides {
            search.outcome = rival.outcome;
        }
        (decides, reason)
    }

    /// A warning, if `winner` runs this node alone although `platform` knows of a group. The last
    /// resort is not asked, since its variables are often left over from another job.
    fn overruled_group<'a>(
        &self,
        winner: &str,
        platform: &'a Plugin,
        request: &Request,
        search: &mut Search<'a>,
    ) -> Option<String> {
        search.lone_answer()?;
        let is_chosen =
            self.choices.plugins.platform.is_some() || self.choices.job.nnodes.is_some();
        if is_chosen
            || self.is_last_resort(platform)
            || self.trigger(&platform.manifest.detection).is_err()
        {
            return None;
        }
        let Ok(Detection::Found(theirs)) = platform.detect(&self.node, request) else {
            return None;
        };
        let (topology, name) = (theirs.topology, platform.name());
        (topology.member_count > 1).then(|| {
            format!(
                "This node runs alone, as {winner} says, although {} describes a group of {}. To join \
                 it, pass --platform {name}. If it is meant to run alone, pass --nnodes 1.",
                topology.source, topology.member_count
            )
        })
    }

    pub(super) fn is_last_resort(&self, platform: &Plugin) -> bool {
        self.catalog.of_kind(Kind::Platform).last().is_some_and(|last| std::ptr::eq(last, platform))
    }

    /// `--nnodes 1` needs no topology. A platform that gives more than that, or is the last resort,
    /// is still needed.
    fn may_ignore(&self, platform: &Plugin, refusal: &Refusal) -> bool {
        self.choices.job.node_count() == Some(1)
            && !self.is_last_resort(platform)
            && !platform.manifest.sets.command
            && platform.manifest.detection.devices.is_empty()
            && !refusal.location.starts_with("--")
    }

    /// The sign that makes a platform worth loading, or the signs that are missing.
    pub fn trigger(&self, triggers: &Triggers) -> Result<String, String> {
        let node = &*self.node;
        let variable = || {
            triggers.variables.iter().find_map(|pattern| node.variables(pattern).into_iter().next())
        };
        let path = || {
            triggers
                .paths
                .iter()
                .filter_map(|path| expand_path(path, node))
                .find(|path| node.exists(path))
        };
        // A failing driver is reported later, by whoever needs the devices.
        let device = || {
            triggers.devices.iter().find(|kind| {
                node.devices().is_ok_and(|found| {
                    found.kind == **kind || **kind == DeviceKind::Cuda && found.kind.is_gpu()
                })
            })
        };
        let sign = (variable().map(|(name, _)| format!("{name} is set")))
            .or_else(|| path().map(|path| format!("{path} exists")))
            .or_else(|| device().map(|kind| format!("there are {kind} devices")));

        let devices = triggers.devices.iter().map(|kind| format!("{kind} devices"));
        let wanted: Vec<_> =
            triggers.variables.iter().chain(&triggers.paths).cloned().chain(devices).collect();
        match sign {
            Some(sign) => Ok(sign),
            None if wanted.is_empty() => Ok("it fits any node".into()),
            None => Err(format!("no {}", wanted.join(" or "))),
        }
    }
}
