//! Moves a part's facts to the tables of the whole job.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use foldhash::fast::RandomState;

use crate::sharing::Records;
use crate::walk::{Reference, Walk};
use crate::{CommId, MpiState, PeerRule, RankSet, Record, StackId};

/// Where a part's stacks and communicators went. `None` stands for one that made no sense.
pub(super) struct Renumbering {
    pub size: u32,
    pub stacks: Vec<Option<StackId>>,
    pub communicators: Vec<Option<CommId>>,
}

/// How many requests and epochs there are to refer to.
pub(super) fn limits(mpi: Option<&MpiState<PeerRule>>) -> (usize, usize) {
    let epochs = mpi.and_then(|mpi| mpi.history.as_ref()?.epochs.as_ref());
    (
        mpi.map_or(0, |mpi| mpi.requests.len()),
        epochs.map_or(0, Vec::len),
    )
}

impl Renumbering {
    pub fn stack(&self, id: StackId) -> Option<StackId> {
        *self.stacks.get(id.0 as usize)?
    }

    fn communicator(&self, id: CommId) -> Option<CommId> {
        *self.communicators.get(id.0 as usize)?
    }

    pub fn holds(&self, ranks: &RankSet) -> bool {
        ranks.last().is_none_or(|rank| rank.0 < self.size)
    }

    /// Returns whether every reference leads somewhere. If not, `facts` must be discarded.
    pub fn apply(&self, facts: &mut impl Walk, (requests, epochs): (usize, usize)) -> bool {
        let mut is_sound = true;
        facts.walk(&mut |reference| {
            is_sound &= match reference {
                Reference::Stack(id) => self.stack(*id).map(|new| *id = new).is_some(),
                Reference::Comm(id) => self.communicator(*id).map(|new| *id = new).is_some(),
                Reference::Request(id) => (id.0 as usize) < requests,
                Reference::Epoch(index) => (index as usize) < epochs,
                Reference::Peer(rule) => rule.highest().0 < self.size,
                Reference::Rank(rank) => rank.0 < self.size,
                Reference::Ranks(ranks) => self.holds(ranks),
                Reference::Thread(_) => true,
            }
        });
        is_sound
    }
}

/// Renumbers a record once for all the ranks and parts that share it and number its stacks and
/// communicators alike.
#[derive(Default)]
pub(super) struct Adoptions {
    known: HashMap<usize, Original, RandomState>,
    /// How many were known when those that no part can bring any more were last dropped.
    swept: usize,
    records: Records,
    /// Scratch space for a key of [`Original::adopted`].
    numbers: Vec<Option<u32>>,
}

struct Original {
    /// Holding it keeps other records from getting its address.
    record: Arc<Record>,
    stacks: Vec<StackId>,
    communicators: Vec<CommId>,
    /// By the new numbers of those.
    adopted: HashMap<Vec<Option<u32>>, Option<Arc<Record>>, RandomState>,
}

impl Adoptions {
    /// `None` if a reference leads nowhere.
    pub fn adopt(&mut self, record: Arc<Record>, renumbering: &Renumbering) -> Option<Arc<Record>> {
        let mut renumber = |mut record: Arc<Record>| {
            let limits = limits(record.mpi.as_ref());
            let is_sound = renumbering.apply(&mut record, limits);
            is_sound.then(|| self.records.share(record))
        };
        let address = Arc::as_ptr(&record).addr();
        if Arc::strong_count(&record) == 1 {
            return renumber(record);
        }
        if self.known.len() > 2 * self.swept {
            (self.known).retain(|_, it| Arc::strong_count(&it.record) > 1);
            self.swept = self.known.len();
        }
        let original = self
            .known
            .entry(address)
            .or_insert_with(|| Original::new(record));
        let stacks = original
            .stacks
            .iter()
            .map(|&it| Some(renumbering.stack(it)?.0));
        let comms = original
            .communicators
            .iter()
            .map(|&it| Some(renumbering.communicator(it)?.0));
        self.numbers.clear();
        self.numbers.extend(stacks.chain(comms));
        if let Some(adopted) = original.adopted.get(&self.numbers) {
            return adopted.clone();
        }
        let adopted = renumber(original.record.clone());
        original
            .adopted
            .insert(self.numbers.clone(), adopted.clone());
        adopted
    }
}

impl Original {
    fn new(record: Arc<Record>) -> Self {
        let (mut stacks, mut communicators) = (BTreeSet::new(), BTreeSet::new());
        Record::clone(&record).walk(&mut |reference| match reference {
            Reference::Stack(&mut id) => _ = stacks.insert(id),
            Reference::Comm(&mut id) => _ = communicators.insert(id),
            _ => {}
        });
        Self {
            record,
            stacks: stacks.into_iter().collect(),
            communicators: communicators.into_iter().collect(),
            adopted: HashMap::default(),
        }
    }
}
