//! Reading values so that every refusal names where the value came from.

use std::str::FromStr;

use muster_sdk::{Endpoint, MAX_MEMBERS, Refusal, Request, Surroundings, excerpt, parse_number};

/// A value that is not blank, and the variable, flag or file that holds it.
#[derive(Clone, Debug)]
pub struct Variable {
    /// As the user would spell it.
    pub name: String,
    /// Without the space around it.
    pub value: String,
}

impl Variable {
    /// A blank value counts as none: it is what `export A=$UNSET` leaves behind.
    pub fn new(name: impl Into<String>, value: &str) -> Option<Self> {
        let value = value.trim();
        (!value.is_empty()).then(|| Self { name: name.into(), value: value.into() })
    }

    /// An inherited variable.
    pub fn read(node: &dyn Surroundings, name: &str) -> Option<Self> {
        Self::new(name, &node.variable(name)?)
    }

    /// The first of these variables that has a value.
    pub fn first(node: &dyn Surroundings, names: &[&str]) -> Option<Self> {
        names.iter().find_map(|name| Self::read(node, name))
    }

    /// One of muster's options, by its long flag without the dashes.
    pub fn flag(request: &Request, name: &str) -> Option<Self> {
        Self::new(format!("--{name}"), request.option(name)?)
    }

    /// The variable `name`, which the scheduler always sets together with this one.
    pub fn companion(&self, node: &dyn Surroundings, name: &str) -> Result<Self, Refusal> {
        Self::read(node, name).ok_or_else(|| {
            Refusal::new(name, format!("it has no value, although {} has", self.name), PASS_ON)
        })
    }

    /// Refuses the value. `fault` continues a sentence that begins with it.
    pub fn refuse(&self, fault: &str, remedy: &str) -> Refusal {
        Refusal::new(&self.name, format!("{} {fault}", excerpt(&self.value)), remedy)
    }

    /// Refuses a value that the scheduler cannot have written.
    pub fn damaged(&self, fault: &str) -> Refusal {
        self.refuse(fault, PASS_ON)
    }

    /// The value as a whole number.
    pub fn number<T: FromStr>(&self) -> Result<T, Refusal> {
        parse_number(&self.name, &self.value)
    }

    /// The value as a number of members.
    pub fn count(&self) -> Result<u32, Refusal> {
        match self.value.parse() {
            Ok(count @ 1..=MAX_MEMBERS) => Ok(count),
            _ => Err(self.refuse(
                &format!("is not a count from 1 to {MAX_MEMBERS}"),
                "Check the size that the job asks for.",
            )),
        }
    }

    /// The value as an index among `count` things. `source` says where that count is from.
    pub fn index_below(&self, count: u32, source: &str) -> Result<u32, Refusal> {
        let index = self.number()?;
        if index >= count {
            return Err(self.refuse(
                &format!("is not below {count}, the size that {source} gives"),
                "Make the two describe the same job. Ranks count from 0.",
            ));
        }
        Ok(index)
    }

    /// The value as a host, with or without a port.
    pub fn endpoint(&self) -> Result<Endpoint, Refusal> {
        self.value.parse().map_err(|fault| {
            let remedy = "Give the host name or address of the node that runs rank 0.";
            self.refuse(&format!("is not an address: {fault}"), remedy)
        })
    }
}

const PASS_ON: &str = "Let the scheduler's variables reach muster unchanged, \
                       or pass --nnodes 1 to run on this node alone.";
