//! Handles on the records that the recorder keeps, and that the runtime mostly does not.

use crate::table::{Claim, Slot};
use crate::write::{EPOCHS, PARTNERS, ROUNDS, SHARES, TALLIES};
use crate::{
    Direction, Epoch, Ledger, PartnerList, Partners, Round, Run, Share, Site, Sums, Tally,
};

/// How many collectives are kept for each communicator.
const RECENT_ROUNDS: usize = 16;

/// Keeps a tally in the ledger, from its first message until it is dropped.
pub struct TallyEntry(Claim<{ Tally::WORDS }, TALLIES>);

impl TallyEntry {
    pub fn new(ledger: &'static Ledger, context: u64, peer: u32, direction: Direction) -> Self {
        let (claim, sums) = (ledger.tallies.claim(), Sums::default());
        let tally = Tally {
            context,
            peer,
            direction,
            sums,
            // No message is like this one, so the first writes the seal.
            last_tag: u32::MAX,
            last_bytes: None,
            last_site: None,
        };
        claim.slot.draft(tally.encode());
        Self(claim)
    }

    #[inline(always)]
    pub fn counter(&self) -> Counter {
        Counter(self.0.slot)
    }
}

/// Counts in a tally, for as long as its entry lasts.
#[derive(Clone, Copy)]
pub struct Counter(&'static Slot<{ Tally::WORDS }>);

impl Counter {
    #[inline(always)]
    pub fn add(self, tag: u32, bytes: Option<u64>, site: Option<Site>) {
        match Tally::is_like_last(|at| self.0.word(at), tag, bytes, site) {
            true => self.0.update(Tally::COUNT_WORD, |it| it.wrapping_add(1)),
            false => self.change(Sums::add, tag, bytes, site),
        }
    }

    /// Takes back a send that was cancelled.
    pub fn remove(self, tag: u32) {
        self.change(Sums::remove, tag, None, None);
    }

    #[inline(never)]
    fn change(
        self,
        change: impl FnOnce(&mut Sums, u32),
        last_tag: u32,
        last_bytes: Option<u64>,
        last_site: Option<Site>,
    ) {
        if let Some(mut tally) = Tally::decode(self.0.words()) {
            change(&mut tally.sums, last_tag);
            (tally.last_tag, tally.last_bytes, tally.last_site) = (last_tag, last_bytes, last_site);
            self.0.write(tally.encode());
        }
    }
}

/// Keeps an epoch in the ledger until it is dropped.
pub struct EpochEntry {
    record: Epoch,
    claim: Claim<{ Epoch::WORDS }, EPOCHS>,
}

impl EpochEntry {
    pub fn new(ledger: &'static Ledger, record: Epoch) -> Self {
        let claim = ledger.epochs.claim();
        claim.write(record.encode());
        Self { record, claim }
    }

    pub fn record(&self) -> &Epoch {
        &self.record
    }

    pub fn set_stage(&mut self, stage: crate::Stage) {
        self.record.stage = stage;
        self.claim.write(self.record.encode());
    }
}

/// Keeps a list of partners in the ledger until it is dropped.
pub struct PartnersEntry {
    _claims: Vec<Claim<{ Partners::WORDS }, PARTNERS>>,
}

impl PartnersEntry {
    pub fn new(ledger: &'static Ledger, context: u64, list: PartnerList, ranks: &[u32]) -> Self {
        let mut runs = Run::covering(context, false, ranks);
        runs.extend(ranks.is_empty().then_some(Run {
            context,
            remote: false,
            first: 0,
            stride: 1,
            count: 0,
        }));
        let write = |run| {
            let claim = ledger.partners.claim();
            claim.write(Partners { run, list }.encode());
            claim
        };
        let _claims = runs.into_iter().map(write).collect();
        Self { _claims }
    }
}

/// Keeps one communicator's latest collectives in the ledger until it is dropped.
#[derive(Default)]
pub struct Rounds([Option<Claim<{ Round::WORDS }, ROUNDS>>; RECENT_ROUNDS]);

impl Rounds {
    #[inline(always)]
    pub fn push(&mut self, ledger: &'static Ledger, round: &Round) {
        self.0[round.sequence as usize % RECENT_ROUNDS]
            .get_or_insert_with(|| ledger.rounds.claim())
            .write(round.encode());
    }
}

/// The ring of the rank's latest shares. A ledger has room for one.
#[derive(Default)]
pub struct Shares {
    written: usize,
    ring: Vec<Claim<{ Share::WORDS }, SHARES>>,
}

impl Shares {
    pub const CAPACITY: usize = SHARES;

    #[inline(always)]
    pub fn push(&mut self, ledger: &'static Ledger, share: &Share) {
        if self.ring.len() < SHARES {
            self.ring.push(ledger.shares.claim());
        }
        self.ring[self.written % SHARES].write(share.encode());
        self.written += 1;
    }
}
