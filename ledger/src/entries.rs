//! Handles on the records that only the recorder keeps.

use crate::table::Claim;
use crate::write::{EPOCHS, EVENTS, ROUNDS, TALLIES};
use crate::{Epoch, Event, Ledger, Operation, Round, Site, Tally, Text};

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
