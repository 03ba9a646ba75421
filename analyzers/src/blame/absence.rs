//! Tells from a collective's own messages whose data it lacks. This only places the blame.

use itertools::Itertools;
use snapshot::{CommId, Envelope, Peer, RankSet, Snapshot, Tag};

use crate::facts::collectives::Gathering;
use crate::tables::HashMap;

/// Collectives in which a member with a count of zero sends nothing, and may leave at once.
const COUNTED: &str = "Allgatherv Alltoallv Alltoallw Bcast Exscan Gather Gatherv Reduce \
    Reduce_scatter Reduce_scatter_block Scan Scatter Scatterv";
const TO_ROOT: [&str; 3] = ["Gather", "Gatherv", "Reduce"];

/// Who has sent the library's own unreceived messages. Their tag tells the kind of collective.
pub struct Leftovers(HashMap<(Option<CommId>, Tag), RankSet>);

impl Leftovers {
    pub fn new(snapshot: &Snapshot) -> Self {
        let mut senders: HashMap<_, RankSet> = HashMap::default();
        let states = snapshot.ranks.iter().flat_map(|state| &state.mpi);
        let messages = states.flat_map(|mpi| mpi.unexpected.iter().flatten());
        for message in messages.filter(|message| message.internal) {
            let Envelope { comm, tag, .. } = message.envelope;
            if let Peer::Rank(sender) = message.envelope.peer {
                senders.entry((comm, tag)).or_default().insert(sender);
            }
        }
        Self(senders)
    }

    /// Fills in which absent members owe data, and whether others have sent theirs.
    pub fn find_debtors(&self, gathering: &mut Gathering) {
        let name = gathering.name.as_deref().unwrap_or_default();
        let name = name.trim_start_matches("MPI_");
        if !gathering.absent_may_be_ahead || !COUNTED.split_whitespace().any(|it| it == name) {
            return;
        }
        let source = |receive: &Envelope| match receive.peer {
            Peer::Rank(peer) => Some(peer),
            _ => None,
        };
        let sources: RankSet = gathering.unmet.iter().filter_map(source).collect();
        gathering.debtors = sources.intersection(&gathering.absent);
        let others = gathering.absent.difference(&gathering.debtors);
        let senders = (gathering.unmet.first()).and_then(|it| self.0.get(&(it.comm, it.tag)));
        let others_sent = senders.is_some_and(|senders| !senders.intersection(&others).is_empty())
            || (TO_ROOT.contains(&name) && has_got_going(gathering));
        gathering.only_debtors_skipped = others_sent && !gathering.debtors.is_empty();
    }
}

/// Whether more members than the root have taken part. Chains, trees and loops alike start with a
/// neighbour of the root, so a root that lacks the data of neither has had some.
fn has_got_going(gathering: &Gathering) -> bool {
    let Ok(alone) = gathering.present.iter().exactly_one() else {
        return true;
    };
    let absent = &gathering.absent;
    let is_root = match gathering.roots.first() {
        Some(&(root, _)) => root == alone,
        None => absent.first() > Some(alone),
    };
    let next = absent.iter().find(|&rank| rank > alone).or(absent.first());
    let previous = absent.iter().take_while(|&rank| rank < alone).last();
    let mut neighbours = next.into_iter().chain(previous.or(absent.last()));
    is_root && !neighbours.any(|rank| gathering.debtors.contains(rank))
}
