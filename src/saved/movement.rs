//! What differs, rank by rank, between two snapshots of one job.

use std::collections::{BTreeMap, HashMap};

use itertools::Itertools;
use serde::Serialize;
use snapshot::shared::MpiState;
use snapshot::{
    Activity, CommId, Condition, Frame, Motion, Operation, Owner, Peer, Rank, RankSet, RankState,
    Role, Snapshot, Tag, Wait,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Aspect {
    Condition,
    Call,
    Stack,
    Counts,
    Requests,
    Variable,
    /// It moved while the later report was being taken.
    Watched,
}

/// One difference, with the ranks that show it. Its texts are raw.
#[derive(Debug, Serialize)]
pub struct Change {
    pub ranks: RankSet,
    pub kind: Aspect,
    pub before: String,
    pub after: String,
}

#[derive(Debug, Default, Serialize)]
pub struct Movement {
    pub moved: RankSet,
    /// No difference shows, which does not prove that they stood still.
    pub unchanged: RankSet,
    /// Missing from either snapshot.
    pub unread: RankSet,
    pub changes: Vec<Change>,
}

/// A rank, with the tables that its indices refer to.
#[derive(Clone, Copy)]
struct Side<'a>(&'a Snapshot, &'a RankState);

/// What is counted, on which context and with which peer.
type Counter = (&'static str, u64, Option<Rank>);

/// Only what both snapshots know is compared. `later` is one of the two.
pub fn compare(before: &Snapshot, after: &Snapshot, later: Option<&Snapshot>) -> Movement {
    let mut changes = BTreeMap::<_, RankSet>::new();
    let mut note = |rank, kind, (old, new): (String, String)| {
        changes.entry((kind, old, new)).or_default().insert(rank);
    };
    let mut compared = RankSet::new();
    for first in &before.ranks {
        let Some(second) = after.rank(first.rank) else {
            continue;
        };
        let (rank, old, new) = (first.rank, Side(before, first), Side(after, second));
        compared.insert(rank);
        let differing = |describe: &dyn Fn(Side) -> Option<String>| {
            describe(old).zip(describe(new)).filter(|(a, b)| a != b)
        };
        let found = [
            (Aspect::Condition, differing(&|it| Some(it.condition()))),
            (Aspect::Call, differing(&|it| it.calls())),
            (Aspect::Stack, differing(&|it| it.paths())),
            (Aspect::Counts, counts(old, new)),
            (Aspect::Requests, differing(&|it| it.requests())),
        ];
        let mut found = found
            .into_iter()
            .filter_map(|(kind, it)| Some((kind, it?)))
            .peekable();
        if found.peek().is_none() && later.and_then(|it| it.rank(rank)).is_some_and(has_moved) {
            note(rank, Aspect::Watched, Default::default());
        }
        found.for_each(|(kind, texts)| note(rank, kind, texts));
    }
    let (old, new) = (values(before), values(after));
    for (key @ (_, _, name), values) in &old {
        let Some(others) = new.get(key) else { continue };
        for (rank, value) in values {
            if let Some(other) = others.get(rank).filter(|other| *other != value) {
                let texts = (format!("{name} = {value}"), format!("{name} = {other}"));
                note(*rank, Aspect::Variable, texts);
            }
        }
    }
    let mut moved = RankSet::new();
    // Being paused or resumed is worth a line, but is no movement.
    let movements = changes
        .iter()
        .filter(|((kind, ..), _)| *kind != Aspect::Condition);
    movements.for_each(|(_, ranks)| moved.insert_all(ranks));
    let has_ended =
        |it: &&RankState| !matches!(it.condition, Condition::Alive | Condition::Stopped);
    let ended = |it: &Snapshot| -> RankSet {
        it.ranks
            .iter()
            .filter(has_ended)
            .map(|it| it.rank)
            .collect()
    };
    let (early, late) = (ended(before), ended(after));
    moved.insert_all(
        &early
            .union(&late)
            .difference(&early.intersection(&late))
            .intersection(&compared),
    );
    let change = |((kind, before, after), ranks)| Change {
        ranks,
        kind,
        before,
        after,
    };
    Movement {
        unchanged: compared.difference(&moved),
        unread: RankSet::world(after.job.size).difference(&compared),
        changes: (changes.into_iter().map(change))
            .sorted_by_key(|it| (it.kind, it.ranks.first()))
            .collect(),
        moved,
    }
}

fn has_moved(state: &RankState) -> bool {
    state.progressed || state.threads.iter().any(|it| it.motion == Motion::Moved)
}

/// The totals of the counters that both sides have, for each sort in which one differs.
fn counts(old: Side, new: Side) -> Option<(String, String)> {
    let (old, new) = (old.counters(), new.counters());
    let mut sorts = BTreeMap::<_, (u64, u64, bool)>::new();
    for (key, &first) in &old {
        let Some(&second) = new.get(key) else {
            continue;
        };
        let (before, after, differs) = sorts.entry(key.0).or_default();
        (*before, *after) = (before.wrapping_add(first), after.wrapping_add(second));
        *differs |= first != second;
    }
    sorts.retain(|_, (.., differs)| *differs);
    let before = sorts
        .iter()
        .map(|(sort, it)| format!("{} {sort}", it.0))
        .join(", ");
    let after = sorts
        .iter()
        .map(|(sort, it)| format!("{} {sort}", it.1))
        .join(", ");
    (!sorts.is_empty()).then_some((before, after))
}

/// Each rank's value, by the frame's depth and function and the variable's name. Where its threads
/// differ in one, none is compared.
fn values(snapshot: &Snapshot) -> HashMap<(u32, &str, &str), HashMap<Rank, &str>> {
    let mut all = HashMap::<_, HashMap<Rank, Option<&str>>>::new();
    for variable in &snapshot.variables {
        let frame = snapshot
            .frames_of(variable.stack)
            .nth(variable.depth as usize);
        let function = frame
            .and_then(|it| it.function.as_deref())
            .unwrap_or_default();
        let values = all
            .entry((variable.depth, function, &*variable.name))
            .or_default();
        let value = variable.value.as_deref();
        for rank in variable
            .ranks
            .iter()
            .filter(|&rank| snapshot.rank(rank).is_some())
        {
            let known = values.entry(rank).or_insert(value);
            known.take_if(|known| Some(*known) != value);
        }
    }
    let certain = |values: HashMap<_, Option<_>>| {
        values
            .into_iter()
            .filter_map(|(rank, it)| Some((rank, it?)))
            .collect()
    };
    all.into_iter()
        .map(|(key, it)| (key, certain(it)))
        .collect()
}

impl Side<'_> {
    fn condition(self) -> String {
        match self.1.condition {
            Condition::Alive => "alive".into(),
            Condition::Stopped => "stopped".into(),
            Condition::Exited { status } => format!("exited with status {status}"),
            Condition::Killed { signal } => format!("killed by signal {signal}"),
            Condition::Gone => "ended".into(),
            Condition::OutOfReach => "out of reach".into(),
        }
    }

    /// The main thread, and any other that is in MPI. Which threads of a pool are at work changes
    /// all the time, and says nothing.
    fn threads(&self) -> impl Iterator<Item = &snapshot::Thread> {
        let threads = self.1.threads.iter();
        threads.filter(|it| it.role == Role::Main || it.activity.call().is_some())
    }

    fn calls(self) -> Option<String> {
        let has_several = self.threads().count() > 1;
        let names = self.threads().map(|thread| match &thread.activity {
            Activity::Mpi(call) => Some(call.name.as_str()),
            Activity::Computing | Activity::System(_) if has_several => {
                Some("a thread outside MPI")
            }
            Activity::Computing | Activity::System(_) => Some("outside MPI"),
            Activity::Unknown => None,
        });
        let names: Vec<_> = names.collect::<Option<_>>()?;
        (!names.is_empty()).then(|| names.join(" and "))
    }

    /// The program's own frames: a library that waits runs through many of its own.
    fn paths(self) -> Option<String> {
        let paths = self.threads().map(|thread| {
            let stack = thread.stack?;
            self.0.stack(stack).filter(|it| !it.truncated)?;
            let outside = self
                .0
                .frames_of(stack)
                .take_while(|it| it.owner != Owner::Mpi);
            let own = outside.filter(|it| it.owner == Owner::User).collect_vec();
            let main = own
                .iter()
                .position(|it| it.function.as_deref() == Some("main"));
            Some(
                own[main.unwrap_or(0)..]
                    .iter()
                    .map(|it| place(it))
                    .join(" > "),
            )
        });
        let paths: Vec<_> = paths.collect::<Option<_>>()?;
        (!paths.is_empty()).then(|| paths.join(" and "))
    }

    fn context(self, comm: CommId) -> Option<u64> {
        self.0.communicator(comm).map(|comm| comm.context)
    }

    fn counters(self) -> HashMap<Counter, u64> {
        let mut counters = HashMap::new();
        let mut add = |sort, comm, peer, count: u64| {
            if let Some(context) = self.context(comm) {
                let total: &mut u64 = counters.entry((sort, context, peer)).or_default();
                *total = total.wrapping_add(count);
            }
        };
        let blank = MpiState::default();
        let mpi = self.1.mpi.as_ref().unwrap_or(&blank);
        for &(comm, count) in mpi.collectives_entered.iter().flatten() {
            add("collectives entered", comm, None, count);
        }
        for call in self.threads().filter_map(|thread| thread.activity.call()) {
            if let (Wait::Collective(part), None) = (&call.wait, &mpi.collectives_entered)
                && let Some((comm, sequence)) = part.comm.zip(part.sequence)
            {
                add("collectives entered", comm, None, sequence);
            }
        }
        // Arrivals are the senders' doing, so they are not counted.
        for tally in mpi.tallies.iter().flatten() {
            add(
                "messages sent",
                tally.comm,
                Some(tally.peer.of(self.1.rank)),
                tally.sent.into(),
            );
        }
        for history in mpi.history.iter().filter(|history| history.is_counted) {
            for (sort, flows) in [("sends", &history.sent), ("receives", &history.received)] {
                flows.iter().for_each(|it| {
                    add(sort, it.comm, Some(it.peer.of(self.1.rank)), it.sums.count)
                });
            }
        }
        counters
    }

    fn requests(self) -> Option<String> {
        let mpi = self.1.mpi.as_ref().filter(|mpi| mpi.requests_complete)?;
        let own = mpi.requests.iter().filter(|request| !request.internal);
        let described = own.filter_map(|request| {
            let (words, envelope) = match &request.operation {
                Operation::Send(envelope, _) => ("send to", envelope),
                Operation::Receive(envelope) => ("receive from", envelope),
                Operation::Probe(_) | Operation::Collective(..) | Operation::Other => return None,
            };
            let peer = match envelope.peer.of(self.1.rank) {
                Peer::Rank(rank) => format!("rank {rank}"),
                Peer::Any => "any rank".into(),
                Peer::Outsider | Peer::Foreign(_) | Peer::Unknown => "an unknown rank".into(),
            };
            Some(match envelope.tag {
                Tag::Value(tag) => format!("{words} {peer}, tag {tag}"),
                Tag::Any | Tag::Unknown => format!("{words} {peer}"),
            })
        });
        let mut lines = described
            .sorted()
            .dedup_with_count()
            .map(|(count, it)| match count {
                1 => it,
                _ => format!("{count} × {it}"),
            });
        Some(
            Some(lines.join("; "))
                .filter(|it| !it.is_empty())
                .unwrap_or("none".into()),
        )
    }
}

/// Without the file, which redaction may have renamed.
fn place(frame: &Frame) -> String {
    let function = frame.function.as_deref().unwrap_or("?");
    match (frame.line, &frame.address) {
        (Some(line), _) => format!("{function}:{line}"),
        (None, Some(address)) => format!("{function}@{address}"),
        (None, None) => function.to_owned(),
    }
}
