//! Works out the calls in progress, and the requests that they await, from the recorder's logs.

use std::collections::HashMap;
use std::mem::offset_of;
use std::num::NonZeroU64;

use super::{Error, Listing, Source, unseal};
use crate::log::{EVENTS, LIST_WORDS, Lists, Ring, Rings};
use crate::write::THREADS;
use crate::{
    Call, CallId, Event, HandleList, Handles, Ledger, Need, Operation, Posture, Request, Standing,
    Wait,
};

/// No recorder lists more, so this bounds the work on a damaged ledger.
const MOST_PER_HANDLE: usize = 64;

pub(super) struct Logs {
    events: Listing<Event>,
    /// `None` for a thread whose events have moved on.
    calls: Vec<Option<Current>>,
}

/// A call that a thread is in.
struct Current {
    tid: u32,
    stack: u64,
    event: Event,
    /// The send of an exchange.
    other_half: Option<Event>,
    /// Without those that have no bearing on the call.
    handles: Vec<u64>,
}

impl Source<'_> {
    pub(super) fn logs(&self) -> Result<Logs, Error> {
        let (at, first) = (offset_of!(Ledger, rings), offset_of!(Rings, all));
        let header = self.words(at, first)?;
        let reached = header[offset_of!(Rings, reached) / 8];
        if reached > THREADS as u64 {
            return Err(Error::Damaged);
        }
        let rings = self.words(at + first, reached as usize * size_of::<Ring>())?;
        let mut logs = Logs {
            events: Listing::of(&[], Event::decode),
            calls: Vec::new(),
        };
        // No two lists overlap, which bounds the work.
        let mut unread = LIST_WORDS;
        for ring in rings.chunks(size_of::<Ring>() / 8) {
            let events = Listing::of(&ring[offset_of!(Ring, events) / 8..], Event::decode);
            if ring[offset_of!(Ring, current) / 8] != 0 {
                let mut call = Current::of(ring, &events.records);
                if let Some(call) = &mut call
                    && let Need::All(list) | Need::Any(list) = call.event.need
                {
                    let slot = &header[offset_of!(Rings, handles) / 8..];
                    let kind = Handles::decode(unseal(slot).ok_or(Error::Damaged)?);
                    // A complete request holds up no Waitall, and ends any Waitany.
                    let is_all = matches!(call.event.need, Need::All(_));
                    call.handles = self.handles(list, kind, &mut unread)?;
                    (call.handles)
                        .retain(|&it| it != kind.null && !(is_all && kind.is_complete(it)));
                }
                logs.calls.push(call);
            }
            logs.events.torn |= events.torn;
            logs.events.records.extend(events.records);
        }
        Ok(logs)
    }

    fn handles(
        &self,
        list: HandleList,
        kind: Handles,
        unread: &mut usize,
    ) -> Result<Vec<u64>, Error> {
        let (start, count) = (list.start as usize, list.count as usize);
        let length = if kind.are_narrow {
            count.div_ceil(2)
        } else {
            count
        };
        *unread = (unread.checked_sub(length))
            .filter(|_| start + length <= LIST_WORDS)
            .ok_or(Error::Damaged)?;
        let first = offset_of!(Ledger, lists) + offset_of!(Lists, words);
        let words = self.words(first + start * 8, length * 8)?;
        let halves = |word: u64| [word % (1 << 32), word >> 32];
        Ok(match kind.are_narrow {
            true => words.into_iter().flat_map(halves).take(count).collect(),
            false => words,
        })
    }
}

impl Logs {
    /// Adds what the events imply, takes out the inactive requests, and gives the rank's last calls.
    pub(super) fn expand(
        self,
        calls: &mut Listing<Call>,
        requests: &mut Listing<Request>,
    ) -> Listing<Event> {
        let mut by_handle: HashMap<_, Vec<_>> = HashMap::new();
        if self.calls.iter().flatten().any(|it| !it.handles.is_empty()) {
            for (index, request) in requests.records.iter().enumerate() {
                if let Some((handle, _)) = request.handle {
                    by_handle.entry(handle).or_default().push(index);
                }
            }
        }
        by_handle.retain(|_, indices| indices.len() <= MOST_PER_HANDLE);
        for call in self.calls {
            match call {
                Some(call) => (calls.records).push(call.expand(&mut requests.records, &by_handle)),
                None => (calls.torn, requests.torn) = (true, true),
            }
        }
        (requests.records).retain(|it| !is_inactive(it));

        let mut events = self.events;
        events.records.sort_by_key(|event| event.order);
        events.records.dedup_by_key(|event| event.order);
        let older = events.records.len().saturating_sub(EVENTS);
        events.records.drain(..older);
        events
    }
}

impl Current {
    fn of(ring: &[u64], events: &[Event]) -> Option<Self> {
        let find = |order| events.iter().find(|it| it.order == order).copied();
        let event = find(ring[offset_of!(Ring, current) / 8])?;
        Some(Self {
            tid: ring[offset_of!(Ring, tid) / 8] as u32,
            stack: ring[offset_of!(Ring, stack) / 8],
            other_half: match event.need {
                Need::Exchange => Some(find(event.order - 1)?),
                _ => None,
            },
            event,
            handles: Vec::new(),
        })
    }

    fn id(&self) -> CallId {
        // Counted from the top, to meet the id of no call that has a slot.
        CallId(NonZeroU64::new(!self.event.order).unwrap_or(NonZeroU64::MAX))
    }

    fn expand(&self, requests: &mut Vec<Request>, by_handle: &HashMap<u64, Vec<usize>>) -> Call {
        let (event, id) = (self.event, self.id());
        let (known, has_unknown) = self.await_listed(requests, by_handle);
        let wait = match (event.need, event.operation) {
            (Need::Post, _) => {
                requests.push(request_of(event, None));
                Wait::Unknown
            }
            (Need::Operation | Need::Exchange, _) => {
                let halves = self.other_half.into_iter().chain([event]);
                requests.extend(halves.map(|it| request_of(it, Some(id))));
                Wait::All
            }
            (Need::Collective, Operation::Collective(_, it)) => Wait::Collective(it),
            (Need::Window { context, target }, _) => Wait::Window { context, target },
            (Need::All(_), _) if known > 0 => {
                // The known requests may all be complete, with one of the others holding up the call.
                let operation = Operation::Other;
                let others = request_of(Event { operation, ..event }, Some(id));
                requests.extend(has_unknown.then_some(others));
                Wait::All
            }
            (Need::Any(_), _) if known > 0 && !has_unknown => Wait::Any(known),
            _ => Wait::Unknown,
        };
        Call {
            id,
            name: event.name,
            tid: self.tid,
            stack: self.stack,
            posture: match event.need {
                Need::Unknown | Need::Post => Posture::Working,
                _ => Posture::Polling,
            },
            wait,
            site: event.site,
        }
    }

    /// Marks the active requests that the handles name. Tells how many they are, and whether some
    /// handle names none that is listed.
    fn await_listed(
        &self,
        requests: &mut [Request],
        by_handle: &HashMap<u64, Vec<usize>>,
    ) -> (u32, bool) {
        let (id, mut known, mut has_unknown) = (Some(self.id()), 0, false);
        for handle in &self.handles {
            // MPI may free a handle before its Waitall returns, and give it to another thread.
            let named = by_handle.get(handle).map_or(&[][..], Vec::as_slice);
            let orders = named.iter().map(|&it| requests[it].order);
            let Some(latest) = orders.filter(|&it| it < self.event.order).max() else {
                has_unknown = true;
                continue;
            };
            for &index in named {
                let request = &mut requests[index];
                if request.order == latest && !is_inactive(request) && request.awaited_by != id {
                    request.awaited_by = id;
                    known += 1;
                }
            }
        }
        (known, has_unknown)
    }
}

fn is_inactive(request: &Request) -> bool {
    request
        .handle
        .is_some_and(|(_, standing)| standing == Standing::Inactive)
}

fn request_of(event: Event, awaited_by: Option<CallId>) -> Request {
    Request {
        operation: event.operation,
        matched: false,
        order: event.order,
        awaited_by,
        site: event.site,
        strict: event.strict,
        handle: None,
    }
}
