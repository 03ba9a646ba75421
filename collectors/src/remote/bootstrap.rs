//! Our side of `bootstrap.sh`, which gets an agent running on a host.

use std::io;
use std::os::unix::fs::MetadataExt;

use itertools::Itertools;

use crate::binary;

const SCRIPT: &str = include_str!("bootstrap.sh");

/// It leads to the running binary even after that was replaced or removed.
const OWN_BINARY: &str = "/proc/self/exe";

/// The binary that is to run as the agent.
pub(crate) struct Program {
    /// Where a host that shares our file system has it.
    pub path: String,
    pub owner: u32,
    pub build: String,
    pub bytes: &'static [u8],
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
        let (bytes, _) = binary::map_version(OWN_BINARY.as_ref())
            .ok_or_else(|| io::Error::other("mpiwhy cannot read its own file"))?;
        Ok(Self {
            path: std::env::current_exe()?.to_string_lossy().into_owned(),
            owner: std::fs::metadata(OWN_BINARY)?.uid(),
            build: build_of(bytes),
            bytes,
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
    pub fn order(&self, is_needed: bool) -> Vec<&'static [u8]> {
        match is_needed {
            true => vec![b"receive\n", self.bytes],
            false => vec![b"start\n"],
        }
    }
}

/// With the linker's ID, no node has to read the whole file from a shared file system.
fn build_of(file: &'static [u8]) -> String {
    let checksum = crc32fast::hash(binary::build_id_of(file).unwrap_or(file));
    let version = env!("CARGO_PKG_VERSION");
    format!("{version}+{}.{checksum:08x}", file.len())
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_build_is_told_by_its_id_and_length_or_else_by_all_of_it() {
        let file: &[u8] = std::fs::read("/bin/sh").unwrap().leak();
        let id = binary::build_id_of(file).unwrap();
        let changed_at = |file: &[u8], place: usize| {
            let copy = file.to_vec().leak();
            copy[place] ^= 1;
            build_of(copy)
        };
        let place_of_id = id.as_ptr().addr() - file.as_ptr().addr();
        assert_ne!(changed_at(file, place_of_id), build_of(file));
        assert_eq!(changed_at(file, file.len() / 2), build_of(file));
        assert_ne!(build_of([file, b"\0"].concat().leak()), build_of(file));
        assert_ne!(changed_at(b"no ID", 2), build_of(b"no ID"));
    }
}
