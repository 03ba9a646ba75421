//! What the user calls ranks, places and communicators.

use analyzers::Place;
use itertools::Itertools;
use snapshot::{CommId, RankSet, Snapshot, StackId};

use super::grammar::{agree, file_name};
use crate::escape::escape;

/// How many runs of consecutive ranks a set shows.
const RANGES: usize = 8;
/// C++ templates make names that fill a screen.
const NAME_LENGTH: usize = 60;

/// Words what needs only a snapshot, and escapes the names that it finds there.
#[derive(Clone, Copy)]
pub struct Names<'a> {
    pub snapshot: &'a Snapshot,
    /// Nothing is cut short.
    pub full: bool,
}

impl<'a> Names<'a> {
    pub fn new(snapshot: &'a Snapshot, full: bool) -> Self {
        Self { snapshot, full }
    }

    /// How many items of a list to show.
    pub fn limit(self, usual: usize) -> usize {
        if self.full { usize::MAX } else { usual }
    }

    /// `0,2-3`
    pub fn set(self, ranks: &RankSet) -> String {
        if self.full || ranks.ranges().nth(RANGES).is_none() {
            return ranks.to_string();
        }
        let mut shown = ranks
            .ranges()
            .take(RANGES / 2)
            .map(|range| match range.into_inner() {
                (first, last) if first == last => first.to_string(),
                (first, last) => format!("{first}-{last}"),
            });
        format!("{},… ({} in all)", shown.join(","), ranks.len())
    }

    /// Whether [`Self::set`] leaves the reader to add up many runs of ranks.
    pub fn is_hard_to_count(self, ranks: &RankSet) -> bool {
        let runs = ranks.ranges().take(RANGES + 1).count();
        runs > 3 && (runs <= RANGES || self.full)
    }

    /// `rank 0` or `ranks 0,2-3`
    pub fn ranks(self, ranks: &RankSet) -> String {
        format!("{} {}", agree(ranks, "rank", "ranks"), self.set(ranks))
    }

    /// The ranks with a verb: `rank 0 waits` or `ranks 1-2 wait`.
    pub fn subject(self, ranks: &RankSet, singular: &str, plural: &str) -> String {
        format!("{} {}", self.ranks(ranks), agree(ranks, singular, plural))
    }

    pub fn name(self, name: &str) -> String {
        match name.char_indices().nth(NAME_LENGTH) {
            Some((end, _)) if !self.full => format!("{}…", escape(&name[..end])),
            _ => escape(name),
        }
    }

    /// `solver.c:14`, or `solver+0x11a9` without line numbers.
    pub fn location(self, place: &Place) -> Option<String> {
        match (&place.file, place.line, &place.module, &place.address) {
            (Some(file), Some(line), ..) => Some(format!("{}:{line}", self.name(file_name(file)))),
            (.., Some(module), Some(address)) => {
                let module = self.name(file_name(module));
                Some(format!("{module}+{}", self.name(address)))
            }
            _ => None,
        }
    }

    /// `solver.c:14`, or the function if there is no line.
    pub fn landmark(self, place: &Place) -> Option<String> {
        match (place.line, &place.function) {
            (None, Some(function)) => Some(self.name(function)),
            _ => self.location(place),
        }
    }

    /// Where the program made the MPI call that a recorded stack ends in.
    pub fn call_site(self, stack: Option<StackId>) -> Option<String> {
        self.landmark(&Place::of_call(self.snapshot, stack?)?)
    }

    pub fn collective(self, name: Option<&str>) -> String {
        self.name(name.unwrap_or("a nonblocking collective"))
    }

    pub fn communicator(self, id: Option<CommId>) -> String {
        let Some(comm) = id.and_then(|id| self.snapshot.communicator(id)) else {
            return "an unknown communicator".into();
        };
        let name = match comm.name.as_deref() {
            Some(name @ ("MPI_COMM_WORLD" | "MPI_COMM_SELF")) => return name.into(),
            Some(name @ ("a window" | "a file")) => name.into(),
            Some(name) => format!("\"{}\"", self.name(name)),
            // A recorder's contexts are hashes, which tell the user nothing.
            None if comm.context > u32::MAX.into() => {
                format!("communicator #{}", id.map_or(0, |id| id.0))
            }
            None => format!("communicator #{}", comm.context),
        };
        let whole_job = comm.members.len() == self.snapshot.job.size as usize;
        let members = match (whole_job, &comm.name) {
            (true, Some(_)) => None,
            (true, None) => Some("all ranks".into()),
            (false, _) => Some(self.ranks(&comm.members)),
        };
        let made = self.call_site(comm.created_at);
        let origin = made.map(|at| format!("made at {at}"));
        match members.into_iter().chain(origin).join(", ") {
            notes if notes.is_empty() => name,
            notes => format!("{name} ({notes})"),
        }
    }
}
