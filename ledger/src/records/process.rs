//! What holds for the whole process.

use super::{Text, decode_optional, encode_optional};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Process {
    pub library: Text,
    pub library_version: Text,
    /// As the process itself sees it.
    pub pid: u32,
    pub phase: Phase,
    /// `None` until MPI is initialized.
    pub rank: Option<u32>,
    pub size: u32,
    pub thread_level: Option<ThreadLevel>,
    /// The address of a 32-bit counter that moves whenever the rank is given something to deal
    /// with. See [`Posture::Asleep`](crate::Posture::Asleep).
    pub doorbell: Option<u64>,
    /// The writer sees the messages that arrive before their receive.
    pub lists_messages: bool,
}

/// How to take the rest of the ledger.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Notes {
    /// Standard sends are synchronous, and collectives synchronize.
    pub strict: bool,
    /// The writer is the recorder. It keeps tallies, rounds, epochs and events, and sees only what
    /// MPI tells the program. So any listed request may have completed unseen, except that a call
    /// in progress lacks at least one of those that it awaits. A standard send that is awaited may
    /// yet be buffered, as in any MPI.
    pub from_outside: bool,
    /// The first call whose effect on the listed communicators could not be followed. From then
    /// on requests, tallies and counts of collectives may lack something, and prove nothing.
    ///
    /// Other calls that are not modelled leave this alone. They show as `Wait::Unknown` and
    /// `Operation::Other`, as does all use of a communicator that is not listed.
    pub unmodelled: Option<Text>,
}

impl Notes {
    pub(crate) const WORDS: usize = 3;

    pub(crate) fn encode(&self) -> [u64; Self::WORDS] {
        let unmodelled = Text::encode(self.unmodelled);
        [self.strict.into(), self.from_outside.into(), unmodelled]
    }

    pub(crate) fn decode([strict, outside, unmodelled]: [u64; Self::WORDS]) -> Self {
        Self {
            strict: strict != 0,
            from_outside: outside != 0,
            unmodelled: Text::decode(unmodelled),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    BeforeInit,
    Initializing,
    Running,
    Finalizing,
    Finalized,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ThreadLevel {
    Single,
    Funneled,
    Serialized,
    Multiple,
}

impl Process {
    pub(crate) const WORDS: usize = 9;

    pub(crate) fn encode(&self) -> [u64; Self::WORDS] {
        [
            self.library.0,
            self.library_version.0,
            self.pid.into(),
            self.phase as u64,
            encode_optional(self.rank),
            self.size.into(),
            encode_optional(self.thread_level.map(|level| level as u32)),
            self.doorbell.unwrap_or(0),
            self.lists_messages.into(),
        ]
    }

    pub(crate) fn decode(words: [u64; Self::WORDS]) -> Option<Self> {
        use Phase::*;
        use ThreadLevel::*;
        let [library, version, pid, phase, rank, size, level, bell, lists] = words;
        let phases = [BeforeInit, Initializing, Running, Finalizing, Finalized];
        let levels = [Single, Funneled, Serialized, Multiple];
        Some(Self {
            library: Text(library),
            library_version: Text(version),
            pid: pid as u32,
            phase: *phases.get(phase as usize)?,
            rank: decode_optional(rank),
            size: size as u32,
            thread_level: decode_optional(level).and_then(|at| levels.get(at as usize).copied()),
            doorbell: (bell != 0).then_some(bell),
            lists_messages: lists != 0,
        })
    }
}
