//! The page that `queues` prints: communicators, pending operations and unreceived messages.

use std::io::{self, Write};

use analyzers::{Direction, Traffic};
use snapshot::{CommId, GapKind, MpiState, Operation, RankSet, Snapshot};

use super::names::{Terms, count};
use super::page::{self, STRONG};
use super::traffic::amount;
use super::{Options, narrowed};

const LINES: usize = 24;

pub fn queues(snapshot: &Snapshot, options: &Options, out: &mut dyn Write) -> io::Result<()> {
    queues_of(snapshot, None, options, out)
}

/// The queues of some ranks, matched against those of all.
pub fn queues_of(
    whole: &Snapshot,
    ranks: Option<&RankSet>,
    options: &Options,
    out: &mut dyn Write,
) -> io::Result<()> {
    let snapshot = &*narrowed(whole, ranks);
    let terms = Terms {
        snapshot,
        full: options.full,
    };
    let limit = options.limit(LINES);
    let world = RankSet::world(snapshot.job.size);
    let shown = ranks.map_or(world.clone(), |ranks| ranks.intersection(&world));
    let traffic = analyzers::queues_among(whole, ranks, limit);
    let lines_of = |directions: &[Direction]| -> Vec<String> {
        let wanted = traffic
            .iter()
            .filter(|t| directions.contains(&t.example.direction));
        wanted
            .map(|traffic| {
                line(
                    Terms {
                        snapshot: whole,
                        ..terms
                    },
                    traffic,
                )
            })
            .collect()
    };
    let unread = |read: fn(&MpiState) -> bool| {
        let states = snapshot
            .ranks
            .iter()
            .filter(|s| s.mpi.as_ref().is_some_and(read));
        shown.difference(&states.map(|state| state.rank).collect())
    };
    let no_requests = unread(|mpi| mpi.requests_complete);
    let receives = lines_of(&[Direction::Receive, Direction::Probe]);
    let sections = [
        ("Pending receives", receives, no_requests.clone()),
        ("Pending sends", lines_of(&[Direction::Send]), no_requests),
        (
            "Unreceived messages",
            lines_of(&[Direction::Unreceived]),
            unread(|mpi| mpi.unexpected.is_some()),
        ),
        ("Collectives", collectives(terms), unread(|_| true)),
        ("Communicators", communicators(terms), unread(|_| true)),
    ];
    for (heading, lines, unread) in sections {
        let none = if lines.is_empty() && unread.is_empty() {
            ": none"
        } else {
            ""
        };
        writeln!(out, "{STRONG}{heading}{STRONG:#}{none}")?;
        for line in lines.iter().take(limit) {
            writeln!(out, "  {line}")?;
        }
        if lines.len() > limit {
            page::omitted(out, "  ", &count(lines.len() - limit, "more line"))?;
        }
        if !unread.is_empty() {
            writeln!(out, "  {}: could not be read in full", terms.ranks(&unread))?;
        }
    }
    page::footer(out, terms, |gap| {
        matches!(gap, GapKind::Rank | GapKind::MpiState)
    })
}

pub(crate) fn line(terms: Terms, traffic: &Traffic) -> String {
    let example = &traffic.example;
    let amount = match example.direction {
        Direction::Probe => amount(traffic, "a probe", "probes"),
        _ => amount(traffic, "a message", "messages"),
    };
    let mut text = format!(
        "{}: {amount} {}",
        terms.ranks(&traffic.ranks),
        terms.traffic(traffic)
    );
    if example.awaited {
        text += "; awaited";
    }
    text.extend(terms.remark(traffic).map(|remark| format!("; {remark}")));
    text
}

/// The collectives that ranks are inside or have started.
fn collectives(terms: Terms) -> Vec<String> {
    let mut alike = std::collections::BTreeMap::<_, RankSet>::new();
    for state in &terms.snapshot.ranks {
        let calls = state
            .threads
            .iter()
            .filter_map(|thread| thread.activity.call());
        let blocking = calls.filter_map(|call| match &call.wait {
            snapshot::Wait::Collective(part) => Some((call.name.as_str(), part)),
            _ => None,
        });
        let requests = state.mpi.iter().flat_map(|mpi| &mpi.requests);
        let started = requests.filter_map(|request| match &request.operation {
            Operation::Collective(name, part) => Some((
                name.as_deref().unwrap_or("a nonblocking collective"),
                &**part,
            )),
            _ => None,
        });
        for (name, part) in blocking.chain(started) {
            let ranks = alike.entry((part.comm, part.sequence, name)).or_default();
            ranks.insert(state.rank);
        }
    }
    let describe = |((comm, sequence, name), ranks): ((_, Option<u64>, _), RankSet)| {
        let place = sequence
            .map(|n| format!(", collective {n}"))
            .unwrap_or_default();
        let (ranks, comm) = (terms.ranks(&ranks), terms.communicator(comm));
        format!("{ranks}: {}{place} on {comm}", terms.name(name))
    };
    alike.into_iter().map(describe).collect()
}

/// Every rank has a communicator of its own, which is not worth a line.
fn communicators(terms: Terms) -> Vec<String> {
    let all = (0..).zip(&terms.snapshot.communicators);
    let shared = all.filter(|(_, comm)| comm.name.as_deref() != Some("MPI_COMM_SELF"));
    shared
        .filter(|(_, comm)| !comm.underlying)
        .map(|(id, _)| terms.communicator(Some(CommId(id))))
        .collect()
}
