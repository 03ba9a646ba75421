//! A communicator, without its members, which are [`Run`](crate::Run)s.

use super::{Origin, Site, Text};

/// The standard's `MPI_MAX_OBJECT_NAME`, in words.
const NAME_WORDS: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Communicator {
    /// Equal on all members, and never used twice by one process.
    pub context: u64,
    pub collectives_entered: u64,
    /// How many runs hold its members.
    pub runs: u32,
    pub has_outsiders: bool,
    /// Empty if it has none.
    pub name: String,
    pub kind: ContextKind,
    /// Empty for a predefined communicator.
    pub origin: Origin,
}

/// Windows and files have collectives of their own, so each is listed as a communicator.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ContextKind {
    Communicator,
    Window,
    File,
    /// A persistent collective, whose starts need no order among other collectives. It has the
    /// name of its communicator, and each start is a collective here.
    PersistentCollective,
}

impl Communicator {
    pub(crate) const WORDS: usize = 7 + NAME_WORDS;
    pub(crate) const COLLECTIVES_WORD: usize = 1;

    pub(crate) fn encode(&self) -> [u64; Self::WORDS] {
        let mut words = [0; Self::WORDS];
        let (facts, name) = words.split_at_mut(Self::WORDS - NAME_WORDS);
        facts.copy_from_slice(&[
            self.context,
            self.collectives_entered,
            self.runs.into(),
            self.has_outsiders.into(),
            self.kind as u64,
            Text::encode(self.origin.call),
            Site::encode(self.origin.site),
        ]);
        for (at, byte) in self.name.bytes().take(NAME_WORDS * 8).enumerate() {
            name[at / 8] |= u64::from(byte) << (at % 8 * 8);
        }
        words
    }

    pub(crate) fn decode(words: [u64; Self::WORDS]) -> Option<Self> {
        use ContextKind::*;
        let [
            context,
            collectives_entered,
            runs,
            outsiders,
            kind,
            call,
            site,
            name @ ..,
        ] = words;
        let bytes = name.into_iter().flat_map(u64::to_le_bytes);
        let name: Vec<u8> = bytes.take_while(|&byte| byte != 0).collect();
        Some(Self {
            context,
            collectives_entered,
            runs: runs as u32,
            has_outsiders: outsiders != 0,
            name: String::from_utf8_lossy(&name).into_owned(),
            kind: *[Communicator, Window, File, PersistentCollective].get(kind as usize)?,
            origin: Origin {
                call: Text::decode(call),
                site: Site::new(site),
            },
        })
    }
}
