//! What goes in a frame: a line of JSON, and after it a parcel's bytes.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::wire::{Nonce, Payload};
use super::{Card, Line, Meeting, Order, Paragraph, Place, Report, Table};

/// Raised by any change that an older muster would misread. [`Introduction`],
/// [`ToMember::TurnedAway`] and [`ToMember::Refused`] never change, so that both can say so.
pub(super) const PROTOCOL: u32 = 2;

/// The part of a dialler's first message that every version can read.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Introduction {
    pub(super) protocol: u32,
    pub(super) job: Option<Line>,
    pub(super) hostname: Line,
}

/// A dialler's first message.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Hello {
    #[serde(flatten)]
    pub(super) introduction: Introduction,
    /// Tells a member that dials again from a second one with its rank.
    pub(super) instance: Nonce,
    pub(super) members: u32,
    pub(super) terms: BTreeMap<Line, Line>,
    pub(super) card: Card,
    pub(super) excuse: Option<Paragraph>,
}

impl Hello {
    pub(super) fn new(meeting: &Meeting, instance: Nonce) -> Self {
        let Meeting { job, members, terms, card, excuse, .. } = meeting.clone();
        let introduction =
            Introduction { protocol: PROTOCOL, job, hostname: card.hostname.clone() };
        Self { introduction, instance, members, terms, card, excuse }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum ToHub {
    Beat,
    Report(Report),
    Parcel(#[serde(skip)] Vec<u8>),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum ToMember {
    /// This hub is not the dialler's, for this reason. Another may take its place.
    TurnedAway(Line),
    /// The members disagree, and there will be no job.
    Refused(Paragraph),
    Admitted {
        patience: Duration,
    },
    Missing(Line),
    /// Asks for a beat at once.
    Probe,
    /// Comes just before the table.
    Place(Place),
    Table(Table),
    Beat,
    Order(Order),
    Parcel(#[serde(skip)] Vec<u8>),
}

pub(super) trait Message: Serialize + DeserializeOwned {
    fn parcel(&mut self) -> Option<&mut Vec<u8>> {
        None
    }

    fn encode(mut self) -> Payload {
        let mut bytes = serde_json::to_vec(&self).expect("every message can be written as JSON");
        bytes.push(b'\n');
        bytes.extend_from_slice(self.parcel().map_or(&[], |parcel| parcel));
        Payload::new(bytes)
    }

    /// The error is a clause about the sender.
    fn decode(bytes: &[u8]) -> Result<Self, Line> {
        let (json, rest) = bytes.split_at(memchr::memchr(b'\n', bytes).map_or(0, |at| at + 1));
        let mut message: Self = serde_json::from_slice(json)
            .map_err(|error| format!("it sent a message that muster cannot read: {error}"))?;
        if let Some(parcel) = message.parcel() {
            *parcel = rest.to_vec();
        }
        Ok(message)
    }
}

impl Message for Introduction {}

impl Message for Hello {}

impl Message for ToHub {
    fn parcel(&mut self) -> Option<&mut Vec<u8>> {
        if let Self::Parcel(parcel) = self { Some(parcel) } else { None }
    }
}

impl Message for ToMember {
    fn parcel(&mut self) -> Option<&mut Vec<u8>> {
        if let Self::Parcel(parcel) = self { Some(parcel) } else { None }
    }
}
