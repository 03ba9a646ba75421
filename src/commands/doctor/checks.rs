//! Compares the diagnosis of `fixtures/doctor.c` with its known answers.

use analyzers::{Situation, VerdictKind};
use itertools::Itertools;
use serde::Serialize;
use snapshot::shared::MpiState;
use snapshot::{Call, Certainty, Envelope, Owner, Peer, Rank, Tag, Wait};

use crate::commands::hung_job::Bundled;
use crate::report::Report;

pub const PROGRAM: Bundled = Bundled {
    file: "doctor.c",
    source: include_str!("../../../fixtures/doctor.c"),
    ranks: 3,
};

const CALLS: [&str; 3] = ["MPI_Recv", "MPI_Waitall", "MPI_Barrier"];

/// From best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    Yes,
    No,
    /// Something was read that is not so.
    Wrong,
}

#[derive(Debug, Serialize)]
pub struct Check {
    pub name: &'static str,
    pub answer: Answer,
}

fn compare<T: PartialEq>(read: Option<T>, truth: T) -> Answer {
    match read {
        None => Answer::No,
        Some(read) if read == truth => Answer::Yes,
        Some(_) => Answer::Wrong,
    }
}

fn worst(answers: impl IntoIterator<Item = Answer>) -> Answer {
    answers.into_iter().max().unwrap_or(Answer::No)
}

pub fn of(report: &Report) -> Vec<Check> {
    let ranks = || (0..).map(Rank).zip(CALLS);
    let group = |rank| (report.diagnosis.groups.iter()).find(|it| it.ranks.contains(rank));
    let site = |rank| group(rank)?.path.last();
    let call_of = |rank| match &group(rank)?.situation {
        Situation::Mpi(name) => Some(name.as_str()),
        _ => None,
    };
    let lines = || (1..).zip(PROGRAM.source.lines());
    let line_of = |call| lines().find(|it| it.1.contains(call)).map_or(0, |it| it.0);
    let is_there = |(rank, _)| compare(report.snapshot.rank(rank).map(|_| ()), ());
    // A ledger gives one frame too, but not those of the library.
    let is_unwound = |rank| {
        let stack = report.snapshot.rank(rank)?.threads.first()?.stack?;
        report
            .snapshot
            .frames_of(stack)
            .any(|it| it.owner == Owner::Mpi)
            .then_some(())
    };
    let name = |rank| is_unwound(rank).and(site(rank)?.function.as_deref());
    let function = |(rank, _)| compare(name(rank), "main");
    let call = |(rank, name)| compare(call_of(rank), name);
    let line = |(rank, name)| compare(site(rank).and_then(|it| it.line), line_of(name));
    let receive = envelopes(awaited(report, Rank(0)), &[(1, 7)]);
    let requests = envelopes(awaited(report, Rank(1)), &[(0, 8), (2, 9)]);
    let members = compare(barrier_members(report).as_deref(), "0,2");
    let messages = envelopes(unreceived(report), &[(0, 11)]);
    let is_proved = report.diagnosis.kind == VerdictKind::Deadlock;
    let checks = [
        ("ranks", worst(ranks().map(is_there))),
        ("stacks", worst(ranks().map(function))),
        ("source lines", worst(ranks().map(line))),
        ("blocked calls", worst(ranks().map(call))),
        ("peer and tag of a Recv", receive),
        ("requests of a Waitall", requests),
        ("communicator members", members),
        ("unreceived messages", messages),
        ("proof of a deadlock", compare(is_proved.then_some(()), ())),
    ];
    checks.map(|(name, answer)| Check { name, answer }).into()
}

fn exact_call(report: &Report, rank: Rank) -> Option<(&Call, &MpiState)> {
    let state = report.snapshot.rank(rank)?;
    let call = state.threads.first()?.activity.call()?;
    (call.certainty == Certainty::Exact).then_some((call, state.mpi.as_ref()?))
}

fn awaited(report: &Report, rank: Rank) -> Option<Vec<Envelope>> {
    let (call, mpi) = exact_call(report, rank)?;
    let Wait::All(ids) = &call.wait else {
        return None;
    };
    let envelope = |&id| mpi.request(id)?.envelope_of(rank);
    ids.iter().map(envelope).collect()
}

fn unreceived(report: &Report) -> Option<Vec<Envelope>> {
    let mpi = report.snapshot.rank(Rank(1))?.mpi.as_ref()?;
    let users = mpi.unexpected.as_ref()?.iter().filter(|it| !it.internal);
    Some(users.map(|message| message.envelope.of(Rank(1))).collect())
}

fn barrier_members(report: &Report) -> Option<String> {
    let Wait::Collective(collective) = &exact_call(report, Rank(2))?.0.wait else {
        return None;
    };
    let communicator = report.snapshot.communicator(collective.comm?)?;
    Some(communicator.members.to_string())
}

/// `truth` has each one's peer and tag, by tag.
fn envelopes(read: Option<Vec<Envelope>>, truth: &[(u32, i32)]) -> Answer {
    let Some(read) = read else {
        return Answer::No;
    };
    let count = compare(Some(read.len()), truth.len());
    let read = read.iter().sorted_by_key(|it| (it.tag, it.peer));
    let fields = read.zip(truth).flat_map(|(envelope, &(peer, tag))| {
        let read_peer = Some(envelope.peer).filter(|&it| it != Peer::Unknown);
        let read_tag = Some(envelope.tag).filter(|&it| it != Tag::Unknown);
        let peer = compare(read_peer, Peer::Rank(Rank(peer)));
        [peer, compare(read_tag, Tag::Value(tag))]
    });
    worst(fields.chain([count]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unknown_is_no_and_a_false_fact_is_wrong() {
        let read = |peer, tag| {
            Some(vec![Envelope {
                comm: None,
                peer,
                tag,
                bytes: None,
            }])
        };
        let one = Peer::Rank(Rank(1));
        assert_eq!(envelopes(read(one, Tag::Value(7)), &[(1, 7)]), Answer::Yes);
        assert_eq!(envelopes(read(one, Tag::Unknown), &[(1, 7)]), Answer::No);
        assert_eq!(
            envelopes(read(Peer::Unknown, Tag::Any), &[(1, 7)]),
            Answer::Wrong
        );
        assert_eq!(envelopes(Some(Vec::new()), &[(1, 7)]), Answer::Wrong);
    }
}
