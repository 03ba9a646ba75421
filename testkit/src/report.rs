//! The JSON report, as a user's script would read it.

use std::collections::HashMap;
use std::fs;
use std::sync::OnceLock;

use serde::Deserialize;
use snapshot::{Call, Communicator, Envelope, Gap, MpiState, Operation, Pid, Rank, RankSet};
use snapshot::{Motion, RankState, Snapshot, Wait};

use super::{Outcome, Program, limited, mpiwhy_path};

#[derive(Debug, Deserialize)]
pub struct Report {
    pub verdict: Verdict,
    pub groups: Vec<Group>,
    pub gaps: Vec<Gap>,
    pub snapshot: Snapshot,
    /// The same diagnosis as text.
    #[serde(skip)]
    pub text: String,
    /// The file as it was saved.
    #[serde(skip)]
    pub json: String,
    /// What [`Self::mpi`] lends.
    #[serde(skip)]
    pub own_states: OnceLock<HashMap<Rank, MpiState>>,
}

#[derive(Debug, Deserialize)]
pub struct Verdict {
    pub kind: String,
    pub culprits: RankSet,
    pub summary: String,
}

#[derive(Debug, Deserialize)]
pub struct Group {
    pub ranks: RankSet,
    pub call: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
}

/// Parses a set such as `0,2-3`.
pub fn ranks(text: &str) -> RankSet {
    text.parse().unwrap()
}

impl Report {
    /// Attaches once, and checks the exit status against the verdict. Fails if there is no job yet.
    #[track_caller]
    pub fn attach(target: Pid) -> Result<Self, String> {
        Self::attach_with(target, &[])
    }

    #[track_caller]
    pub fn attach_with(target: Pid, options: &[&str]) -> Result<Self, String> {
        Self::attach_behind(&[], target, options)
    }

    /// Runs `WRAPPER… mpiwhy attach`.
    #[track_caller]
    pub fn attach_behind(
        wrapper: &[String],
        target: Pid,
        options: &[&str],
    ) -> Result<Self, String> {
        let folder = tempfile::tempdir().unwrap();
        let (json, text) = (folder.path().join("r.json"), folder.path().join("r.txt"));
        let mut command = limited("env");
        command.args(wrapper).arg(mpiwhy_path());
        command.args(["attach", &target.to_string()]).args(options);
        let outcome = Outcome::of(command.arg("-o").arg(&json).arg("-o").arg(&text));
        if outcome.status == Some(125) {
            return Err(outcome.stderr);
        }
        let json = fs::read_to_string(json).unwrap_or_else(|_| panic!("no report: {outcome:?}"));
        let mut report: Self = serde_json::from_str(&json).unwrap();
        report.json = json;
        report.text = fs::read_to_string(text).unwrap();
        let expected = match report.verdict.kind.as_str() {
            "progressing" => 0,
            "deadlock" => 123,
            "stalled" => 124,
            other => panic!("attach gave the verdict {other}"),
        };
        assert_eq!(outcome.status, Some(expected), "{}", report.text);
        Ok(report)
    }

    pub fn is_deadlock(&self) -> bool {
        self.verdict.kind == "deadlock"
    }

    pub fn groups_of(&self, rank: Rank) -> impl Iterator<Item = &Group> {
        let groups = self.groups.iter();
        groups.filter(move |group| group.ranks.contains(rank))
    }

    /// Whether each set of ranks, such as `("1-2", "MPI_Send")`, is in that call.
    pub fn shows(&self, calls: &[(&str, &str)]) -> bool {
        calls.iter().all(|&(set, call)| {
            let is_in = |rank| {
                self.groups_of(rank)
                    .any(|it| it.call.as_deref() == Some(call))
            };
            ranks(set).iter().all(is_in)
        })
    }

    /// Whether each of these ranks has a thread that stayed in one call.
    pub fn is_settled(&self, set: &str) -> bool {
        let has_settled = |it: &RankState| it.threads.iter().any(|it| it.motion == Motion::Settled);
        ranks(set)
            .iter()
            .all(|rank| self.snapshot.rank(rank).is_some_and(has_settled))
    }

    /// Checks that these ranks, and no others, are at the program's line that holds `marker`.
    #[track_caller]
    pub fn assert_at(&self, set: &str, program: &Program, marker: &str) {
        let place = (program.source.to_str(), Some(program.line_of(marker)));
        let groups = self.groups.iter();
        let there = groups.filter(|group| (group.file.as_deref(), group.line) == place);
        let there: RankSet = there.flat_map(|group| group.ranks.iter()).collect();
        assert_eq!(there, ranks(set), "at {place:?}:\n{}", self.text);
    }

    #[track_caller]
    pub fn assert_culprits(&self, set: &str) {
        assert_eq!(self.verdict.culprits, ranks(set), "{}", self.text);
    }

    #[track_caller]
    pub fn rank(&self, rank: u32) -> &RankState {
        let state = self.snapshot.rank(Rank(rank));
        state.unwrap_or_else(|| panic!("no rank {rank}:\n{}", self.text))
    }

    #[track_caller]
    pub fn mpi(&self, rank: u32) -> &MpiState {
        let own = |it: &RankState| Some((it.rank, it.own_record().mpi?.of(it.rank)));
        let all =
            (self.own_states).get_or_init(|| self.snapshot.ranks.iter().filter_map(own).collect());
        let state = all.get(&Rank(rank));
        state.unwrap_or_else(|| panic!("rank {rank} has no MPI state:\n{}", self.text))
    }

    /// The call of the rank's first thread that is in MPI.
    #[track_caller]
    pub fn call(&self, rank: u32) -> &Call {
        let mut threads = self.rank(rank).threads.iter();
        let call = threads.find_map(|thread| thread.activity.call());
        call.unwrap_or_else(|| panic!("rank {rank} is not in MPI:\n{}", self.text))
    }

    /// The operations that the rank's point-to-point call still needs.
    #[track_caller]
    pub fn awaited(&self, rank: u32) -> Vec<&Operation> {
        let (Wait::All(ids) | Wait::Any(ids)) = &self.call(rank).wait else {
            panic!("rank {rank} awaits no requests: {:?}", self.call(rank));
        };
        let requests = ids.iter().map(|&id| self.mpi(rank).request(id).unwrap());
        requests.map(|request| &request.operation).collect()
    }

    /// The envelopes of the program's messages that lie unreceived at the rank.
    #[track_caller]
    pub fn unexpected(&self, rank: u32) -> Vec<Envelope> {
        let messages = self
            .mpi(rank)
            .unexpected
            .as_ref()
            .expect("a readable queue");
        let users = messages.iter().filter(|message| !message.internal);
        users.map(|message| message.envelope).collect()
    }

    /// The communicator of the collective that the rank is in.
    #[track_caller]
    pub fn collective_comm(&self, rank: u32) -> &Communicator {
        let Wait::Collective(collective) = &self.call(rank).wait else {
            panic!("rank {rank} is in no collective: {:?}", self.call(rank));
        };
        let comm = collective.comm.expect("a known communicator");
        self.snapshot.communicator(comm).unwrap()
    }
}
