//! Tells whether ranks have a peer itself in common, as a root, or their distance to it.

use foldhash::fast::RandomState;
use indexmap::IndexMap;

use crate::walk::{Reference, Walk};
use crate::{PeerRule, Rank, Record};

/// The ranks that a record names, each once, with how often its MPI state does. Threads seldom name
/// any rank but a root, and what is not counted stays fixed.
pub(crate) type Named = Vec<(PeerRule, usize)>;

pub(crate) fn named(record: &Record) -> Named {
    let mut all = IndexMap::<_, _, RandomState>::default();
    let mut count = |reference: Reference, weight| match reference {
        Reference::Peer(&mut rule) => *all.entry(rule).or_default() += weight,
        Reference::Rank(&mut rank) => *all.entry(rank.into()).or_default() += weight,
        _ => {}
    };
    let Record { threads, mpi, .. } = &mut record.clone();
    threads.walk(&mut |it| count(it, 0));
    mpi.walk(&mut |it| count(it, 1));
    all.into_iter().collect()
}

/// How often the job names each rank, and each distance from the rank that names it.
pub(crate) struct Census {
    size: u32,
    by_rank: Counts,
    by_distance: Counts,
}

/// By rank, in pages, since one host names few of a large job's.
#[derive(Default)]
struct Counts(Vec<Option<Box<[usize; Self::PAGE]>>>);

impl Counts {
    const PAGE: usize = 1 << 9;

    fn add(&mut self, Rank(rank): Rank, count: usize) {
        let (page, place) = (rank as usize / Self::PAGE, rank as usize % Self::PAGE);
        if self.0.len() <= page {
            self.0.resize(page + 1, None);
        }
        self.0[page].get_or_insert_with(|| Box::new([0; Self::PAGE]))[place] += count;
    }

    fn of(&self, Rank(rank): Rank) -> usize {
        let page = self.0.get(rank as usize / Self::PAGE);
        (page.and_then(Option::as_ref)).map_or(0, |it| it[rank as usize % Self::PAGE])
    }
}

impl Census {
    pub fn new(size: u32) -> Self {
        Self {
            size,
            by_rank: Counts::default(),
            by_distance: Counts::default(),
        }
    }

    #[inline]
    pub fn add(&mut self, from: Rank, named: &Named) {
        for &(rule, count) in named {
            let peer = rule.of(from);
            if let Some(distance) = self.distance(from, peer) {
                self.by_rank.add(peer, count);
                self.by_distance.add(distance, count);
            }
        }
    }

    fn distance(&self, from: Rank, peer: Rank) -> Option<Rank> {
        PeerRule::moving(from, peer, self.size).distance().map(Rank)
    }

    /// Whether more ranks have the peer itself in common than the distance to it.
    pub fn is_hub(&self, from: Rank, peer: Rank) -> bool {
        let distance = self.distance(from, peer);
        distance.is_none_or(|it| self.by_distance.of(it) < self.by_rank.of(peer))
    }

    /// The distance to a peer if more ranks have that in common than the peer itself, or else that.
    pub fn choose(&self, from: Rank, peer: Rank) -> (bool, Rank) {
        match self.distance(from, peer) {
            Some(it) if self.by_distance.of(it) > self.by_rank.of(peer) => (true, it),
            _ => (false, peer),
        }
    }
}
