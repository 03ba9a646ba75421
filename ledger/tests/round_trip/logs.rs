//! The calls and requests that a reader makes of the recorder's events.

use super::*;

const NULL: u64 = 0x2c;
const COMPLETE: u64 = 0x6c;

/// The recorder sees none of the library's own traffic.
fn envelope(number: u32) -> Envelope {
    let step_of = None;
    Envelope {
        step_of,
        ..super::envelope(number)
    }
}

fn receive(number: u32) -> Operation {
    Operation::Receive(envelope(number))
}

struct Writer {
    ledger: &'static Ledger,
    log: Log,
    are_narrow: bool,
    _thread: Thread,
}

impl Writer {
    fn new(ledger: &'static Ledger, tid: u32, are_narrow: bool) -> Self {
        ledger.describe_handles(Handles {
            are_narrow,
            null: NULL,
            complete: (COMPLETE, 1),
        });
        let thread = Thread::new(ledger, tid);
        Self {
            ledger,
            log: Log::of(&thread),
            are_narrow,
            _thread: thread,
        }
    }

    fn enter(&self, operation: Packed, need: Need) -> Entered {
        let order = self.log.add("MPI_Call", None, operation, need);
        self.log.enter(order, 0)
    }

    /// Its operation is the receive with the number of its handle.
    fn post(&self, handle: u64, standing: Standing) -> RequestEntry {
        let (entry, order) = (RequestEntry::vacant(self.ledger), self.ledger.next_order());
        entry.write(
            (handle, standing),
            order,
            None,
            receive(handle as u32).pack(),
        );
        entry
    }

    fn wait(&self, need: fn(HandleList) -> Need, handles: &[u64]) -> Entered {
        let join = |two: &[u64]| two.iter().rfold(0, |word, half| word << 32 | half);
        let words = match self.are_narrow {
            true => handles.chunks(2).map(join).collect(),
            false => handles.to_vec(),
        };
        let (room, list) = self.log.room(handles.len() as u32, words.len()).unwrap();
        (room.iter().zip(words)).for_each(|(cell, word)| cell.store(word, SeqCst));
        self.enter(Packed::OTHER, need(list))
    }

    /// What the one call in progress needs, and the operations that it awaits.
    fn waits(&self) -> (Wait, Vec<Operation>) {
        let found = contents(self.ledger);
        let [call] = found.calls.records[..] else {
            panic!("{found:?}");
        };
        let requests = found.requests.records.iter();
        let awaited = requests.filter(|it| it.awaited_by == Some(call.id));
        (call.wait, awaited.map(|it| it.operation).collect())
    }
}

#[test]
fn a_blocking_event_reads_as_a_call_that_awaits_its_operation() {
    let writer = Writer::new(ledger!(), 7, false);
    for number in 0..99 {
        drop(writer.enter(receive(number).pack(), Need::Operation));
    }
    let call = writer.enter(receive(99).pack(), Need::Operation);
    assert_eq!(writer.waits(), (Wait::All, vec![receive(99)]));
    let events = contents(writer.ledger).events.records;
    assert!(
        events
            .iter()
            .map(|it| it.operation)
            .eq((36..100).map(receive))
    );

    drop(call);
    let after = contents(writer.ledger);
    assert!(after.calls.records.is_empty() && after.requests.records.is_empty());
}

#[test]
fn an_exchange_awaits_both_halves_and_a_post_neither() {
    let writer = Writer::new(ledger!(), 7, false);
    let send = Operation::Send(envelope(1), SendMode::Standard);
    let post = writer.enter(send.pack().with_strict(true), Need::Post);
    assert_eq!(writer.waits(), (Wait::Unknown, vec![]));
    assert_eq!(operations(&contents(writer.ledger)), [send]);
    drop(post);

    let _call = writer.enter(receive(2).pack(), Need::Exchange);
    assert_eq!(writer.waits(), (Wait::All, vec![send, receive(2)]));
    let requests = contents(writer.ledger).requests.records;
    assert!(requests.iter().map(|it| it.strict).eq([true, false]));
}

#[test]
fn a_wait_needs_the_active_requests_that_its_handles_name() {
    for writer in [
        Writer::new(ledger!(), 7, false),
        Writer::new(ledger!(), 7, true),
    ] {
        let _active = [1, 2, 3].map(|handle| writer.post(handle, Standing::Active));
        let _inactive = writer.post(4, Standing::Inactive);
        let waits = |need, handles: &[u64]| {
            let _call = writer.wait(need, handles);
            writer.waits()
        };
        let both = vec![receive(1), receive(3)];
        assert_eq!(
            waits(Need::All, &[3, NULL, 4, COMPLETE, 1]),
            (Wait::All, both.clone())
        );
        assert_eq!(waits(Need::Any, &[3, NULL, 4, 1, 1]), (Wait::Any(2), both));
        assert_eq!(waits(Need::All, &[NULL, 4]).0, Wait::Unknown);
        // Any of these may end the call.
        assert_eq!(waits(Need::Any, &[1, 9]).0, Wait::Unknown);
        assert_eq!(waits(Need::Any, &[1, COMPLETE]).0, Wait::Unknown);
        // The call may be waiting for the unknown one alone.
        assert_eq!(
            waits(Need::All, &[1, 9]),
            (Wait::All, vec![receive(1), Operation::Other])
        );
        assert_eq!(operations(&contents(writer.ledger)), [1, 2, 3].map(receive));
    }
}

#[test]
fn a_handle_names_the_request_that_had_it_when_the_call_began() {
    let writer = Writer::new(ledger!(), 7, false);
    let _first = writer.post(1, Standing::Active);
    let call = writer.wait(Need::Any, &[1]);
    let (second, order) = (
        RequestEntry::vacant(writer.ledger),
        writer.ledger.next_order(),
    );
    second.write((1, Standing::Active), order, None, receive(2).pack());
    assert_eq!(writer.waits(), (Wait::Any(1), vec![receive(1)]));
    drop(call);

    let _call = writer.wait(Need::Any, &[1]);
    assert_eq!(writer.waits(), (Wait::Any(1), vec![receive(2)]));
}

#[test]
fn a_call_outlasts_those_of_its_callbacks_and_of_other_threads() {
    let ledger = ledger!();
    let (writer, other) = (Writer::new(ledger, 7, false), Writer::new(ledger, 8, false));
    let _requests = [1, 2].map(|handle| writer.post(handle, Standing::Active));
    let _call = writer.wait(Need::All, &[1]);
    writer.log.interrupt(|| {
        for _ in 0..100 {
            let _inner = writer.wait(Need::Any, &[2]);
            assert_eq!(writer.waits(), (Wait::Any(1), vec![receive(2)]));
        }
    });
    for number in 0..100 {
        drop(other.enter(receive(number).pack(), Need::Operation));
    }
    assert_eq!(writer.waits(), (Wait::All, vec![receive(1)]));
    let events = contents(ledger).events.records;
    assert!(
        events
            .iter()
            .map(|it| it.operation)
            .eq((36..100).map(receive))
    );
}

#[test]
fn a_thread_that_ends_within_a_call_leaves_none() {
    let ledger = ledger!();
    let writer = Writer::new(ledger, 7, false);
    std::mem::forget(writer.enter(receive(1).pack(), Need::Operation));
    drop(writer);
    let found = contents(ledger);
    assert_eq!(
        (found.calls.records.len(), found.events.records.len()),
        (0, 1)
    );
}

#[test]
fn there_is_room_for_the_stated_number_of_handles() {
    let writer = Writer::new(ledger!(), 7, false);
    let fits = |count: u32| writer.log.room(count, count as usize).is_some();
    assert!((1..=1 << 18).all(fits));
    assert!(!fits(1 << 19));
    assert!(fits(1));
}
