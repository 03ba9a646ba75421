//! One rank: what is its own, and the record that it shares with the ranks that do the same.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use crate::walk::{Reference, Walk};
use crate::{Pid, Rank, Record, SystemWait, Tid};

/// The fields of its [`Record`] are reached through it. Changing one gives the rank a copy of its
/// own, so a change to a whole job goes through [`Variants`](crate::Variants).
#[derive(Clone, Debug)]
pub struct RankState {
    pub rank: Rank,
    pub host: HostName,
    pub pid: Pid,
    pub(crate) record: Arc<Record>,
    /// Each thread's ID less `pid`, if the record names threads by their places.
    pub(crate) tid_offsets: Option<TidOffsets>,
}

/// One pointer wide, since every rank has one.
pub(crate) type TidOffsets = Arc<Box<[i32]>>;

/// One pointer wide, and shared by the ranks of a host.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct HostName(Arc<Box<str>>);

impl RankState {
    pub fn new(rank: Rank, host: HostName, pid: Pid, record: Record) -> Self {
        Self {
            rank,
            host,
            pid,
            record: record.into(),
            tid_offsets: None,
        }
    }

    /// The ID in this rank's process of a thread that its record names.
    pub fn tid(&self, in_record: Tid) -> Tid {
        let offsets = self.tid_offsets.as_deref();
        let offset = offsets.and_then(|it| it.get(in_record.place()));
        offset.map_or(in_record, |&it| Tid(self.pid.0.wrapping_add(it)))
    }

    /// A wait of one of its threads, with the thread IDs of this rank's process.
    pub fn own_wait(&self, wait: &SystemWait) -> SystemWait {
        self.own(wait.clone())
    }

    /// A copy of its record that holds for this rank alone, with its own peers and thread IDs.
    pub fn own_record(&self) -> Record {
        self.own(Record::clone(self))
    }

    fn own<T: Walk>(&self, mut facts: T) -> T {
        facts.walk(&mut |reference| match reference {
            Reference::Peer(rule) => *rule = rule.of(self.rank).into(),
            Reference::Thread(tid) => *tid = self.tid(*tid),
            _ => {}
        });
        facts
    }
}

impl Tid {
    /// Stands for the thread at a place in a shared record. No thread has such an ID.
    pub(crate) fn at_place(place: usize) -> Self {
        Self(i32::MIN.wrapping_add(place as i32))
    }

    /// Far past every list of threads, unless it was made by [`Self::at_place`].
    fn place(self) -> usize {
        self.0.wrapping_sub(i32::MIN).cast_unsigned() as usize
    }
}

/// It does not matter what is shared.
impl PartialEq for RankState {
    fn eq(&self, other: &Self) -> bool {
        (self.rank, &self.host, self.pid) == (other.rank, &other.host, other.pid)
            && self.own_record() == other.own_record()
    }
}

impl Eq for RankState {}

impl Deref for RankState {
    type Target = Record;

    fn deref(&self) -> &Record {
        &self.record
    }
}

impl DerefMut for RankState {
    fn deref_mut(&mut self) -> &mut Record {
        Arc::make_mut(&mut self.record)
    }
}

impl Deref for HostName {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl<T: Into<Box<str>>> From<T> for HostName {
    fn from(name: T) -> Self {
        Self(Arc::new(name.into()))
    }
}

impl fmt::Display for HostName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
