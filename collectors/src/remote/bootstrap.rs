//! Our side of `bootstrap.sh`, which gets an agent running on a host.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use itertools::Itertools;

const SCRIPT: &str = include_str!("bootstrap.sh");

/// It leads to the running binary even after that was replaced or removed.
const OWN_BINARY: &str = "/proc/self/exe";

/// The binary that is to run as the agent.
pub(crate) struct Program {
    /// Where a host that shares our file system has it.
    pub path: String,
    pub owner: u32,
    pub build: String,
    pub bytes: Arc<[u8]>,
}

/// What the script says, as opposed to the agent.
pub(super) enum ScriptMessage<'a> {
    /// The name is the host's in Slurm, and empty elsewhere.
    Greeting {
        has_agent: bool,
        name: &'a str,
    },
    Ended,
}

impl Program {
    pub fn own() -> io::Result<Self> {
        let bytes = std::fs::read(OWN_BINARY)?;
        let (length, checksum) = (bytes.len(), crc32fast::hash(&bytes));
        Ok(Self {
            path: std::env::current_exe()?.to_string_lossy().into_owned(),
            owner: std::fs::metadata(OWN_BINARY)?.uid(),
            build: format!("{}+{length}.{checksum:08x}", env!("CARGO_PKG_VERSION")),
            bytes: bytes.into(),
        })
    }

    /// One compound command, so that `sh` reads all of it and nothing after it.
    pub fn script(&self) -> String {
        let (owner, length) = (self.owner.to_string(), self.bytes.len().to_string());
        let machine = std::env::consts::ARCH;
        let arguments = [&self.path, &owner, &self.build, &length, machine];
        let arguments = arguments.into_iter().map(quote).join(" ");
        format!("{{ set -- {arguments}\n{SCRIPT}exit; }}\n")
    }

    /// What to send once every host on a connection has greeted.
    pub fn order(&self, is_needed: bool) -> Vec<Arc<[u8]>> {
        match is_needed {
            true => vec![b"receive\n"[..].into(), self.bytes.clone()],
            false => vec![b"start\n"[..].into()],
        }
    }
}

fn quote(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}

impl<'a> ScriptMessage<'a> {
    pub fn parse(body: &'a [u8]) -> Option<Self> {
        let greeting = |has_agent, name| Some(Self::Greeting { has_agent, name });
        let text = str::from_utf8(body).ok()?;
        match text.split_once(' ') {
            Some(("has", name)) => greeting(true, name),
            Some(("lacks", name)) => greeting(false, name),
            _ => (text == "ended").then_some(Self::Ended),
        }
    }
}
