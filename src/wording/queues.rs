//! Pending operations, unreceived messages and communicators in words.

use std::collections::BTreeMap;

use analyzers::{Direction, Traffic};
use itertools::Itertools;
use snapshot::shared::MpiState;
use snapshot::{CommId, Operation, RankSet, Wait};

use super::gaps::PARTLY_READ;
use super::grammar::prefixed;
use super::names::Names;
use super::shapes::{List, Section};
use super::traffic::amount;

impl Names<'_> {
    /// A section for each kind of queue of `ranks`, with a line for those that may hold more.
    pub fn queues(
        self,
        traffic: &[Traffic],
        ranks: &RankSet,
        limit: usize,
    ) -> [(Section, Option<String>); 5] {
        let lines_of = |directions: &[Direction]| {
            let wanted = (traffic.iter()).filter(|it| directions.contains(&it.example.direction));
            let line = |it: &Traffic| format!("{}: {}", self.ranks(&it.ranks), self.queued(it));
            wanted.map(line).collect_vec()
        };
        let section = |heading: &str, lines: Vec<String>, is_whole: fn(&MpiState) -> bool| {
            let states = self.snapshot.ranks.iter();
            let read = states.filter(|it| it.mpi.as_ref().is_some_and(is_whole));
            let unread = ranks.difference(&read.map(|state| state.rank).collect());
            let unread =
                (unread.first()).map(|_| format!("{}: {PARTLY_READ}", self.ranks(&unread)));
            let (heading, lines) = (heading.into(), List::new(lines.into_iter(), limit, "line"));
            (Section { heading, lines }, unread)
        };
        let receives = lines_of(&[Direction::Receive, Direction::Probe]);
        let sends = lines_of(&[Direction::Send]);
        let held = lines_of(&[Direction::Unreceived]);
        [
            section("Pending receives", receives, |it| it.requests_complete),
            section("Pending sends", sends, |it| it.requests_complete),
            section("Unreceived messages", held, |it| it.unexpected.is_some()),
            section("Collectives", self.collectives(), |_| true),
            section("Communicators", self.communicators(), |_| true),
        ]
    }

    /// `a message from rank 1, tag 4, on MPI_COMM_WORLD; awaited; not sent`
    pub fn queued(self, traffic: &Traffic) -> String {
        let example = &traffic.example;
        let amount = match example.direction {
            Direction::Probe => amount(traffic, "a probe", "probes"),
            _ => amount(traffic, "a message", "messages"),
        };
        let awaited = if example.awaited { "; awaited" } else { "" };
        let remark = prefixed("; ", self.remark(traffic));
        format!("{amount} {}{awaited}{remark}", self.traffic(traffic))
    }

    /// The collectives that ranks are inside or have started.
    fn collectives(self) -> Vec<String> {
        let mut alike = BTreeMap::<_, RankSet>::new();
        for state in &self.snapshot.ranks {
            let calls = state.threads.iter().filter_map(|it| it.activity.call());
            let blocking = calls.filter_map(|call| match &call.wait {
                Wait::Collective(part) => Some((Some(call.name.as_str()), part)),
                _ => None,
            });
            let requests = state.mpi.iter().flat_map(|mpi| &mpi.requests);
            let started = requests.filter_map(|request| match &request.operation {
                Operation::Collective(name, part) => Some((name.as_deref(), &**part)),
                _ => None,
            });
            for (name, part) in blocking.chain(started) {
                let key = (part.comm, part.sequence, name.is_none(), name);
                alike.entry(key).or_default().insert(state.rank);
            }
        }
        let lines = alike.into_iter().map(|((comm, sequence, _, name), ranks)| {
            let number = prefixed(", collective ", sequence.map(|it| it.to_string()));
            let (ranks, comm) = (self.ranks(&ranks), self.communicator(comm));
            format!("{ranks}: {}{number} on {comm}", self.collective(name))
        });
        lines.collect()
    }

    /// Every rank has a communicator of its own, which is not worth a line.
    fn communicators(self) -> Vec<String> {
        let all = (0..).map(CommId).zip(&self.snapshot.communicators);
        let shared =
            all.filter(|(_, it)| !it.underlying && it.name.as_deref() != Some("MPI_COMM_SELF"));
        shared.map(|(id, _)| self.communicator(Some(id))).collect()
    }
}
