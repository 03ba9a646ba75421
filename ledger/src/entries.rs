//! Handles on the records that the recorder keeps, and that the runtime mostly does not.

use crate::table::Claim;
use crate::write::{EPOCHS, EVENTS, PARTNERS, ROUNDS, SHARES, TALLIES};
use crate::{
    Epoch, Event, Ledger, Operation, PartnerList, Partners, Round, Run, Share, Site, Tally, Text,
};

/// How many collectives are kept for each communicator.
const RECENT_ROUNDS: usize = 16;

/// Keeps a tally in the ledger until it is dropped.
pub struct TallyEntry(Claim<{ Tally::WORDS }, TALLIES>);

impl TallyEntry {
    pub fn new(ledger: &'static Ledger) -> Self {
        Self(ledger.tallies.claim())
    }

    #[inline(always)]
    pub fn write(&self, tally: &Tally) {
        self.0.write(tally.encode());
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

/// The ring of the rank's last calls. A ledger has room for one.
pub struct History {
    pub(crate) latest: u64,
    ring: [Claim<{ Event::WORDS }, EVENTS>; EVENTS],
}

impl History {
    pub fn new(ledger: &'static Ledger) -> Self {
        Self {
            latest: 0,
            ring: std::array::from_fn(|_| ledger.events.claim()),
        }
    }

    #[inline(always)]
    pub fn push(&mut self, name: &'static str, site: Option<Site>, operation: Operation) {
        self.latest += 1;
        let event = Event {
            order: self.latest,
            name: Text::new(name),
            site,
            operation,
        };
        self.ring[self.latest as usize % EVENTS].write(event.encode());
    }
}
