//! Copying a ledger out of another process, which may be running and is not trusted.

mod logs;

use std::mem::offset_of;

use crate::background::{self, Background};
use crate::paths::{Path, Paths};
use crate::table::{Slot, Usage, VACANT, seal_of};
use crate::write::{
    COMMUNICATORS, Counters, EPOCHS, MESSAGES, PARTNERS, REQUESTS, ROUNDS, RUNS, SHARES, TALLIES,
    THREADS,
};
use crate::{
    Call, Communicator, Epoch, Event, Ledger, MAGIC, Message, Notes, Partners, Posture, Process,
    Request, Round, Run, Share, Site, Tally, Text, VERSION,
};

/// Fills a buffer from an address in the writer, and says whether it could.
pub type Fetch<'a> = &'a dyn Fn(u64, &mut [u8]) -> bool;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Error {
    Unreadable,
    /// The writer has not started it.
    Unused,
    /// It has this version of the format, which is not ours.
    Version(u64),
    /// The record of the process was being written.
    Changing,
    Damaged,
}

/// The records of one table.
#[derive(Clone, Debug)]
pub struct Listing<R> {
    pub records: Vec<R>,
    /// Some record was half-written or damaged, and is not listed.
    pub torn: bool,
    /// Some record did not fit in the table.
    pub overflowed: bool,
}

impl<R> Listing<R> {
    fn of<const N: usize>(slots: &[u64], decode: fn([u64; N]) -> Option<R>) -> Self {
        let mut listing = Self {
            records: Vec::new(),
            torn: false,
            overflowed: false,
        };
        let slots = slots.chunks(size_of::<Slot<N>>() / 8);
        for slot in slots.filter(|slot| slot[0] != VACANT) {
            match unseal(slot).and_then(decode) {
                Some(record) => listing.records.push(record),
                None => listing.torn = true,
            }
        }
        listing
    }

    pub fn is_complete(&self) -> bool {
        !self.torn && !self.overflowed
    }
}

#[derive(Clone, Debug)]
pub struct Contents {
    /// Where the ledger is.
    pub address: u64,
    pub process: Process,
    /// A thread is [`Posture::Asleep`] here only if its doorbell has not moved.
    pub calls: Listing<Call>,
    /// In the order posted. A persistent request is listed only while it is active. What an Iprobe
    /// has looked for in vain is listed, and not awaited, until the thread makes another kind of call.
    pub requests: Listing<Request>,
    /// In the order of arrival.
    pub messages: Listing<Message>,
    pub communicators: Listing<Communicator>,
    pub runs: Listing<Run>,
    /// `None` if some thread has no counter.
    pub progress: Option<u64>,
    pub notes: Notes,
    /// This and the rest are kept only if [`Notes::from_outside`].
    pub tallies: Listing<Tally>,
    /// The latest few of each communicator, by context and then sequence.
    pub rounds: Listing<Round>,
    /// The latest, in no order.
    pub shares: Listing<Share>,
    pub epochs: Listing<Epoch>,
    /// The rank's last calls, oldest first.
    pub events: Listing<Event>,
    /// The included runtime keeps these too.
    pub partners: Listing<Partners>,
}

/// Reads only the record of the process from the ledger at `address`.
pub fn process(fetch: Fetch<'_>, address: u64) -> Result<Process, Error> {
    Source { fetch, address }.process()
}

/// Reads only the background from the ledger at `address`.
pub fn background(fetch: Fetch<'_>, address: u64) -> Result<Background, Error> {
    let (source, size) = (Source { fetch, address }, background::WORDS * 8);
    let words = source.words(offset_of!(Ledger, background), size)?;
    Ok(Background::decode(&words))
}

/// Reads what is known of the callers of a site, from the ledger at `address`.
pub fn path_to(fetch: Fetch<'_>, address: u64, site: Site) -> Path {
    let table = address.wrapping_add(offset_of!(Ledger, paths) as u64);
    let fetch = |offset, buffer: &mut _| fetch(table.wrapping_add(offset as u64), buffer);
    Paths::read(site.address(), site.callers(), fetch)
}

/// The name and site of the last call that a process made.
///
/// The included runtime keeps no events, but a call leaves its words in the slot that it vacates.
/// Those have no seal, so a process that is running may show parts of two calls.
pub fn last_call(fetch: Fetch<'_>, contents: &Contents) -> Option<(Text, Option<Site>)> {
    if contents.notes.from_outside {
        return (contents.events.records.last()).map(|it| (it.name, it.site));
    }
    let (address, table) = (contents.address, offset_of!(Ledger, calls));
    let source = Source { fetch, address };
    let (reached, _) = source.usage(table, THREADS).ok()?;
    let size = size_of::<Slot<{ Call::WORDS }>>();
    let slots = (source.words(table + size_of::<Usage>(), reached * size)).ok()?;
    let calls = slots.chunks(size / 8).filter_map(|slot| {
        let mut words = *slot[1..].first_chunk()?;
        // Where the call's ID was, the slot of a thread that has ended holds a link.
        words[0] = 1;
        Call::decode(words).filter(|call| call.name.length() > 0)
    });
    let last = calls.min_by_key(|call| call.tid != contents.process.pid)?;
    Some((last.name, last.site))
}

/// Reads all of the ledger at `address`.
pub fn contents(fetch: Fetch<'_>, address: u64) -> Result<Contents, Error> {
    let source = Source { fetch, address };
    let process = source.process()?;
    // Calls come first and the doorbell last, so a thread that counts as asleep slept throughout.
    let mut calls = source.table(offset_of!(Ledger, calls), THREADS, Call::decode)?;
    let logs = source.logs()?;
    let mut requests = source.table(offset_of!(Ledger, requests), REQUESTS, Request::decode)?;
    let mut messages = source.table(offset_of!(Ledger, messages), MESSAGES, Message::decode)?;
    let at = offset_of!(Ledger, communicators);
    let communicators = source.table(at, COMMUNICATORS, Communicator::decode)?;
    let runs = source.table(offset_of!(Ledger, runs), RUNS, Run::decode)?;
    let tallies = source.table(offset_of!(Ledger, tallies), TALLIES, Tally::decode)?;
    let mut rounds = source.table(offset_of!(Ledger, rounds), ROUNDS, Round::decode)?;
    let shares = source.table(offset_of!(Ledger, shares), SHARES, Share::decode)?;
    let epochs = source.table(offset_of!(Ledger, epochs), EPOCHS, Epoch::decode)?;
    let partners = source.table(offset_of!(Ledger, partners), PARTNERS, Partners::decode)?;
    let notes = source.notes()?;
    let progress = Some(source.progress()?).filter(|_| !calls.overflowed);
    let doorbell = process.doorbell.and_then(|address| {
        let mut bytes = [0; 4];
        fetch(address, &mut bytes).then(|| u32::from_ne_bytes(bytes))
    });

    let events = logs.expand(&mut calls, &mut requests);
    for call in &mut calls.records {
        if matches!(call.posture, Posture::Asleep(seen) if Some(seen) != doorbell) {
            call.posture = Posture::Working;
        }
    }
    requests.records.sort_by_key(|request| request.order);
    messages.records.sort_by_key(|message| message.order);
    rounds
        .records
        .sort_by_key(|round| (round.context, round.sequence));
    Ok(Contents {
        address,
        process,
        calls,
        requests,
        messages,
        communicators,
        runs,
        progress,
        notes,
        tallies,
        rounds,
        shares,
        epochs,
        events,
        partners,
    })
}

struct Source<'a> {
    fetch: Fetch<'a>,
    address: u64,
}

impl Source<'_> {
    fn words(&self, offset: usize, size: usize) -> Result<Vec<u64>, Error> {
        let mut bytes = vec![0; size];
        if size > 0 && !(self.fetch)(self.address.wrapping_add(offset as u64), &mut bytes) {
            return Err(Error::Unreadable);
        }
        let (words, _) = bytes.as_chunks();
        Ok(words.iter().copied().map(u64::from_ne_bytes).collect())
    }

    fn process(&self) -> Result<Process, Error> {
        match self.words(0, 16)?[..] {
            [MAGIC, VERSION] => {}
            [0, _] | [MAGIC, 0] => return Err(Error::Unused),
            [MAGIC, version] => return Err(Error::Version(version)),
            _ => return Err(Error::Damaged),
        }
        let size = size_of::<Slot<{ Process::WORDS }>>();
        let slot = self.words(offset_of!(Ledger, process), size)?;
        Process::decode(unseal(&slot).ok_or(Error::Changing)?).ok_or(Error::Damaged)
    }

    fn notes(&self) -> Result<Notes, Error> {
        let size = size_of::<Slot<{ Notes::WORDS }>>();
        let slot = self.words(offset_of!(Ledger, notes), size)?;
        if slot[0] == VACANT {
            return Ok(Notes::default());
        }
        unseal(&slot).map(Notes::decode).ok_or(Error::Changing)
    }

    /// How many slots of a table have been used, and whether a record is left out.
    fn usage(&self, table: usize, capacity: usize) -> Result<(usize, bool), Error> {
        let usage = self.words(table, size_of::<Usage>())?;
        let reached = usage[offset_of!(Usage, reached) / 8];
        if reached > capacity as u64 {
            return Err(Error::Damaged);
        }
        Ok((
            reached as usize,
            usage[offset_of!(Usage, left_out) / 8] != 0,
        ))
    }

    fn table<R, const N: usize>(
        &self,
        offset: usize,
        capacity: usize,
        decode: fn([u64; N]) -> Option<R>,
    ) -> Result<Listing<R>, Error> {
        let (reached, overflowed) = self.usage(offset, capacity)?;
        let size = size_of::<Slot<N>>();
        let slots = self.words(offset + size_of::<Usage>(), reached * size)?;
        Ok(Listing {
            overflowed,
            ..Listing::of(&slots, decode)
        })
    }

    fn progress(&self) -> Result<u64, Error> {
        let (threads, _) = self.usage(offset_of!(Ledger, calls), THREADS)?;
        let size = size_of::<Counters>();
        let words = self.words(offset_of!(Ledger, counters), threads * size)?;
        let counts = (words.chunks(size / 8)).map(|it| it[offset_of!(Counters, progress) / 8]);
        Ok(counts.fold(0, u64::wrapping_add))
    }
}

fn unseal<const N: usize>(slot: &[u64]) -> Option<[u64; N]> {
    let (seal, rest) = slot.split_first()?;
    let words = rest.first_chunk()?;
    (seal_of(words) == *seal).then_some(*words)
}
