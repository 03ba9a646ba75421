//! Finds who is missing from a collective operation, and whom it cannot do without.

use snapshot::{Certainty, CommId, Operation, Rank, RankSet, RankState, Request, Snapshot};

use crate::facts::collectives::{FINALIZE, Gathering, INIT, Key, states_of};
use crate::proof::hidden_members::Presence;
use crate::proof::recorded::restate::history;
use crate::tables::{HashMap, HashSet};
use crate::views::traffic::Spread;

/// Collectives that no member can leave before every member has entered.
const SYNCHRONIZING: &[&str] = &[
    "MPI_Allgather",
    "MPI_Allreduce",
    "MPI_Alltoall",
    "MPI_Barrier",
    "MPI_Comm_dup",
    "MPI_Comm_dup_with_info",
    "MPI_Comm_split",
    "MPI_Finalize",
    "MPI_Iallgather",
    "MPI_Iallreduce",
    "MPI_Ialltoall",
    "MPI_Ibarrier",
];
const FROM_ROOT: &[&str] = &["MPI_Bcast", "MPI_Scatter"];
const TO_ROOT: &[&str] = &["MPI_Gather", "MPI_Reduce"];
/// These synchronize in the libraries that we know, though the standard does not ask them to.
const BY_CUSTOM: &[&str] = &["MPI_Comm_dup", "MPI_Comm_dup_with_info"];
/// Strict mode puts a barrier before each of these, and before their `v` and `w` forms.
const MADE_STRICT: &str = "Allgather Allreduce Alltoall Bcast Exscan Gather Reduce Reduce_scatter \
    Reduce_scatter_block Scan Scatter";

/// Whether a recorder saw a collective that moves no data, and so needs no other member.
pub fn is_empty(state: &RankState, comm: Option<CommId>, sequence: Option<u64>) -> bool {
    let mut past = history(state).into_iter().flat_map(|it| &it.collectives);
    past.any(|it| (Some(it.comm), Some(it.sequence), it.bytes) == (comm, sequence, Some(0)))
}

pub fn is_synchronizing(name: &str) -> bool {
    SYNCHRONIZING.contains(&name)
}

/// Whether a library may let `rank` leave although the absent members have not come.
pub fn may_return_early(gathering: &Gathering, rank: Rank) -> bool {
    let name = gathering.name.as_deref().unwrap_or_default();
    let rooted = name.strip_suffix('v').unwrap_or(name);
    match gathering.roots[..] {
        [(root, _)] if FROM_ROOT.contains(&rooted) => !gathering.absent.contains(root),
        [(root, _)] if TO_ROOT.contains(&rooted) => rank != root,
        _ => matches!(name, "MPI_Scan" | "MPI_Exscan") && gathering.absent.first() > Some(rank),
    }
}

/// What the ranks' counts of collectives say.
pub struct Counts {
    /// Sorted.
    entered: Vec<((Rank, CommId), u64)>,
    /// Who is inside some collective at each place of a communicator's sequence.
    at_place: HashMap<(CommId, u64), RankSet>,
}

impl Counts {
    pub fn new(snapshot: &Snapshot, at_place: HashMap<(CommId, u64), RankSet>) -> Self {
        let in_use: HashSet<CommId> = at_place.keys().map(|&(comm, _)| comm).collect();
        let mut entered = Vec::new();
        for state in &snapshot.ranks {
            let counts = state.mpi.iter().flat_map(|m| &m.collectives_entered);
            let wanted = counts.flatten().filter(|(comm, _)| in_use.contains(comm));
            entered.extend(wanted.map(|&(comm, count)| ((state.rank, comm), count)));
        }
        entered.sort_by_key(|&(key, _)| key);
        Self { entered, at_place }
    }

    fn entered(&self, rank: Rank, comm: CommId) -> Option<u64> {
        let end = self
            .entered
            .partition_point(|&(key, _)| key <= (rank, comm));
        let &(key, count) = self.entered[..end].last()?;
        (key == (rank, comm)).then_some(count)
    }

    fn lag(&self, ranks: &RankSet, (comm, sequence): (CommId, u64)) -> Option<Spread<u64>> {
        let mut lags = ranks.iter().map(|rank| {
            let entered = self.entered(rank, comm)?;
            sequence.checked_sub(entered).filter(|&lag| lag > 0)
        });
        let mut spread = Spread::of(lags.next()??);
        for lag in lags {
            spread.include(lag?);
        }
        Some(spread)
    }

    fn has_passed(&self, rank: Rank, place: (CommId, u64)) -> Option<bool> {
        if self.at_place.get(&place)?.contains(rank) {
            return Some(false);
        }
        Some(self.entered(rank, place.0)? >= place.1)
    }
}

/// Fills in who is missing, and which of them the gathering cannot do without.
pub fn take_roll(
    gathering: &mut Gathering,
    key: &Key,
    snapshot: &Snapshot,
    counts: &Counts,
    presence: &Presence,
) {
    let comm = key.comm.and_then(|id| snapshot.communicator(id));
    let members = match (key.comm, comm) {
        (None, _) => &RankSet::world(snapshot.job.size),
        (_, Some(comm)) => &comm.members,
        (Some(_), None) => &RankSet::new(),
    };
    let missing = members.difference(&gathering.present);
    let mut behind = RankSet::new();
    if let Some(place) = key.comm.zip(key.sequence) {
        for state in states_of(snapshot, &missing) {
            match counts.has_passed(state.rank, place) {
                Some(true) => gathering.ahead.insert(state.rank),
                Some(false) => behind.insert(state.rank),
                None => false,
            };
        }
    }
    gathering.absent = missing.difference(&gathering.ahead);
    gathering.lag = (key.comm.zip(key.sequence)).and_then(|at| counts.lag(&gathering.absent, at));
    gathering.live |= key.name == Some(INIT) || comm.is_some_and(|comm| comm.has_outsiders);
    let uncounted = gathering.absent.difference(&behind);
    // Without a count, nothing tells a recorder's last members from those still passing data on.
    gathering.live |=
        key.comm.is_some() && states_of(snapshot, &uncounted).any(|it| history(it).is_some());
    if key.nonblocking {
        // A member whose requests were not all read may have started it unseen.
        gathering.live |= states_of(snapshot, &uncounted).any(may_hide_a_collective);
    }

    let is_one_of = |names: &[&str]| key.name.is_some_and(|name| names.contains(&name));
    let may_be_left = !is_one_of(SYNCHRONIZING) || gathering.calls_back;
    gathering.absent_may_be_ahead = key.comm.is_some() && may_be_left && !uncounted.is_empty();
    let root = match gathering.roots.as_slice() {
        [(root, _)] => RankSet::from(*root),
        _ => RankSet::new(),
    };
    let present = || states_of(snapshot, &gathering.present);
    let is_strict = present().all(|it| history(it).is_some_and(|it| it.strict))
        && key
            .name
            .and_then(|it| it.strip_prefix("MPI_"))
            .is_some_and(|name| {
                let plain = name.trim_end_matches(['v', 'w']);
                MADE_STRICT.split_whitespace().any(|it| it == plain)
            });
    let is_inter = comm.is_some_and(|comm| comm.first_group.is_some());
    let counted_absent = behind.clone();
    // One group of an intercommunicator need not wait for its own members.
    gathering.essential = if is_inter || present().any(|it| is_empty(it, key.comm, key.sequence)) {
        RankSet::new()
    } else if is_one_of(SYNCHRONIZING) {
        let none_is_inside = match key.name {
            // A rank that has left Finalize waits for no other.
            Some(FINALIZE) => true,
            Some(name) if !key.nonblocking => presence.shows_call(name, &uncounted),
            _ => presence.shows_rounds(members),
        };
        gathering.absent_may_be_ahead |= !none_is_inside && !key.nonblocking && uncounted.len() > 1;
        if none_is_inside {
            gathering.absent.clone()
        } else {
            behind
        }
    } else if is_one_of(FROM_ROOT) {
        behind.intersection(&root)
    } else if is_one_of(TO_ROOT) && gathering.present == root {
        behind
    } else {
        RankSet::new()
    };
    // Without counts, an absent member may have been through, with its data still on the way.
    let essential = &gathering.essential;
    let needs_a_latecomer = !essential.is_empty() && essential.is_subset(&counted_absent);
    gathering.must_wait = key.name == Some(FINALIZE)
        || (needs_a_latecomer && !is_one_of(BY_CUSTOM))
        || (is_strict && !is_inter);
}

fn may_hide_a_collective(state: &RankState) -> bool {
    let vague = |request: &Request| match &request.operation {
        Operation::Collective(_, part) => {
            part.comm.is_none() || request.certainty == Certainty::Inferred
        }
        operation => *operation == Operation::Other,
    };
    let mpi = state.mpi.as_ref();
    mpi.is_none_or(|mpi| !mpi.requests_complete || mpi.requests.iter().any(vague))
}
