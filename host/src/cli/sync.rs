//! `muster sync`: the exchange, for workers that are not Python.

use std::env;
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStringExt;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use muster_core::collective::MAX_BYTES;
use muster_engine::control::{self, SOCKET_VARIABLE};

use crate::text;

/// The first byte of a value tells the Python package that it is plain bytes, not JSON.
const PLAIN_BYTES: u8 = b'b';

#[derive(clap::Args)]
pub struct SyncArgs {
    #[command(subcommand)]
    operation: Operation,
}

#[derive(clap::Subcommand)]
enum Operation {
    /// Wait until every worker has come here
    Barrier {
        /// The same word on every worker
        name: String,
    },
    /// Print one worker's value
    Broadcast {
        /// The rank whose value it is
        #[arg(long, value_name = "RANK", default_value_t = 0)]
        from: u32,
        #[command(flatten)]
        offer: Offer,
    },
    /// Print every worker's value, by rank, each ending in a newline
    Gather(Offer),
}

#[derive(clap::Args)]
struct Offer {
    /// The same word on every worker
    name: String,
    /// One line of text [default: all of standard input]
    #[arg(allow_negative_numbers = true)]
    value: Option<String>,
}

/// This process's place in the job. Outside a job it is the only worker.
struct Place {
    rank: u32,
    world_size: u32,
}

impl SyncArgs {
    pub fn execute(self) -> Result<ExitCode> {
        let place = Place::from_env()?;
        let output = match self.operation {
            Operation::Barrier { name } => {
                place.exchange(&format!("barrier {name}"), None)?.concat()
            }
            Operation::Broadcast { from, offer } => {
                let last = place.world_size - 1;
                ensure!(from <= last, "--from {from}: the job's ranks are 0 to {last}");
                let value = (place.rank == from).then(|| offer.read()).transpose()?;
                place.exchange(&format!("broadcast {} from {from}", offer.name), value)?.concat()
            }
            Operation::Gather(offer) => {
                let values = place.exchange(&format!("gather {}", offer.name), Some(offer.read()?));
                values?.into_iter().flat_map(as_line).collect()
            }
        };
        let mut stdout = io::stdout().lock();
        stdout
            .write_all(&output)
            .and_then(|()| stdout.flush())
            .context("cannot write to stdout")?;
        Ok(ExitCode::SUCCESS)
    }
}

impl Offer {
    fn read(&self) -> Result<Vec<u8>> {
        if let Some(value) = &self.value {
            return Ok(as_line(text::to_os(value).into_vec()));
        }
        let mut value = Vec::new();
        let mut stdin = io::stdin().take(MAX_BYTES as u64 + 1);
        stdin.read_to_end(&mut value).context("cannot read the value from standard input")?;
        ensure!(value.len() <= MAX_BYTES, control::ExchangeError::TooLarge);
        Ok(value)
    }
}

impl Place {
    fn from_env() -> Result<Self> {
        let number = |name, default| match env::var_os(name).map(text::from_os) {
            Some(value) => value.parse().with_context(|| format!("{name} is `{value}`")),
            None => Ok(default),
        };
        let (rank, world_size) = (number("MUSTER_RANK", 0)?, number("MUSTER_WORLD_SIZE", 1)?);
        ensure!(rank < world_size, "MUSTER_RANK is {rank}, but MUSTER_WORLD_SIZE is {world_size}");
        Ok(Self { rank, world_size })
    }

    /// Returns the values of the workers that gave one, by rank.
    fn exchange(&self, label: &str, value: Option<Vec<u8>>) -> Result<Vec<Vec<u8>>> {
        let checked = label.parse()?;
        if self.world_size == 1 {
            return Ok(value.into_iter().collect());
        }
        let address = env::var(SOCKET_VARIABLE).with_context(|| {
            format!("{SOCKET_VARIABLE} must keep the value that muster gave it")
        })?;
        let value = value.map(|value| [&[PLAIN_BYTES], &*value].concat()).unwrap_or_default();
        let values = control::exchange(&address, self.rank, checked, value)
            .with_context(|| format!("`{label}` failed"))?;
        Ok(values.into_iter().map(|(_, value)| value.into_iter().skip(1).collect()).collect())
    }
}

fn as_line(mut value: Vec<u8>) -> Vec<u8> {
    if value.last() != Some(&b'\n') {
        value.push(b'\n');
    }
    value
}
