//! A communicator, window or file: its members, its collectives and its tallies.

use std::cell::{OnceCell, RefCell};
use std::ffi::c_int;
use std::rc::Rc;

use ledger::{
    Collective, CommunicatorEntry, ContextKind, Counter, Direction, EpochEntry, Origin,
    PartnersEntry, Round, Rounds, Site, TallyEntry, Text, lane_of,
};

use crate::abi::Abi;
use crate::entry::Function;
use crate::pointer::Pointer;
use crate::state::{self, LEDGER, Map, mix};
use crate::word_map::WordMap;

/// World ranks, in the order of the communicator's own ranks.
#[derive(Clone)]
pub struct Members {
    pub local: Rc<[u32]>,
    /// Only an intercommunicator has them.
    pub remote: Option<Rc<[u32]>>,
}

impl Members {
    /// Equal on both sides of an intercommunicator.
    pub fn fingerprint(&self) -> u64 {
        let of = |group: &[u32]| group.iter().fold(0, |hash, &rank| mix(hash, rank.into()));
        of(&self.local).wrapping_add(self.remote.as_deref().map_or(0, of))
    }
}

/// Pending requests share it, so it stays in the ledger for as long as they name it.
pub struct Context {
    pub id: u64,
    pub members: Members,
    /// The remote group, or else the local one.
    peers: Rc<[u32]>,
    record: RefCell<Record>,
    /// By peer, lane and direction.
    tallies: RefCell<WordMap<TallyEntry>>,
    /// By kind and peer.
    pub epochs: RefCell<Map<u64, EpochEntry>>,
    /// The sources and destinations, from the first neighbourhood collective on.
    pub neighbours: OnceCell<Option<[PartnersEntry; 2]>>,
}

struct Record {
    entry: CommunicatorEntry,
    rounds: Rounds,
    digest: u64,
    entered: u64,
}

/// What all members of a collective must agree on, besides its name.
#[derive(Clone, Copy, Default)]
pub struct Signature {
    pub root: Option<u32>,
    pub reduction: Option<(usize, &'static str)>,
    pub bytes: Option<u64>,
}

impl Context {
    pub fn new(id: u64, members: Members, kind: ContextKind, origin: Origin) -> Rc<Self> {
        let remote = members.remote.as_deref().unwrap_or_default();
        let mut entry = LEDGER.add_communicator(id, &members.local, remote, false);
        entry.set_origin(kind, origin);
        Rc::new(Self {
            id,
            peers: Rc::clone(members.remote.as_ref().unwrap_or(&members.local)),
            members,
            record: RefCell::new(Record {
                entry,
                rounds: Rounds::default(),
                digest: 0,
                entered: 0,
            }),
            tallies: RefCell::default(),
            epochs: RefCell::default(),
            neighbours: OnceCell::new(),
        })
    }

    pub fn name(&self) -> String {
        self.record.borrow().entry.name().to_owned()
    }

    pub fn set_name(&self, name: &str) {
        self.record.borrow_mut().entry.set_name(name);
    }

    /// The world rank of a source, a destination or a target.
    #[inline(always)]
    pub fn peer(&self, rank: c_int) -> Option<u32> {
        self.peers.get(rank as usize).copied()
    }

    /// The place that the rank has reached among the collectives.
    pub fn last_collective(&self) -> Collective {
        Collective {
            context: self.id,
            sequence: self.record.borrow().entered,
            root: None,
        }
    }

    #[inline(always)]
    pub fn enter_collective(
        &self,
        function: &Function,
        signature: Signature,
        site: Option<Site>,
    ) -> Collective {
        let Signature {
            root,
            reduction,
            bytes,
        } = signature;
        let record = &mut *self.record.borrow_mut();
        let sequence = record.entry.enter_collective();
        record.entered = sequence;
        let round = Round {
            context: self.id,
            sequence,
            name: Text::new(function.name),
            root,
            reduction: reduction.map(|(_, name)| Text::new(name)),
            bytes,
            site,
            digest: record.digest as u32,
        };
        record.rounds.push(&LEDGER, &round);

        let reduction = reduction.map_or(0, |it| it.0 as u64 + 1);
        let roles = reduction << 32 | root.map_or(0, |it| u64::from(it) + 1);
        let facts = mix(function.name_hash ^ roles, bytes.unwrap_or(u64::MAX));
        record.digest = mix(record.digest, facts);
        Collective {
            context: self.id,
            sequence,
            root,
        }
    }

    pub fn count_sent(&self, peer: u32, tag: u32, bytes: Option<u64>, site: Option<Site>) {
        self.counter(Direction::Sent, peer, tag)
            .add(tag, bytes, site);
    }

    pub fn count_received(&self, peer: u32, tag: u32, site: Option<Site>) {
        self.counter(Direction::Received, peer, tag)
            .add(tag, None, site);
    }

    /// Counts the message that `status` describes, which the call `name` has received.
    pub fn count_status(&self, abi: &Abi, status: Pointer, site: Option<Site>, name: &'static str) {
        let (source, tag) = abi.source_and_tag(status);
        match (self.peer(source), u32::try_from(tag)) {
            (Some(peer), Ok(tag)) => self.count_received(peer, tag, site),
            _ => state::note_unmodelled(name),
        }
    }

    /// Of the messages of one lane that go one way between the rank and a peer. It lasts as long as
    /// the context.
    #[inline(always)]
    pub fn counter(&self, direction: Direction, peer: u32, tag: u32) -> Counter {
        let key = u64::from(peer) << 32 | u64::from(lane_of(tag)) << 1 | direction as u64;
        let known = self.tallies.borrow().get(key).map(TallyEntry::counter);
        known.unwrap_or_else(|| self.add_counter(key, direction, peer))
    }

    #[cold]
    fn add_counter(&self, key: u64, direction: Direction, peer: u32) -> Counter {
        let entry = TallyEntry::new(&LEDGER, self.id, peer, direction);
        let counter = entry.counter();
        self.tallies.borrow_mut().insert(key, entry);
        counter
    }
}
