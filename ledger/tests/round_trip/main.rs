//! Writes a ledger, and reads it back through the kernel as another process would.

use std::fs::File;
use std::num::NonZeroU64;
use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};

use mpiwhy_ledger::read::{self, Contents, Error};
use mpiwhy_ledger::*;

static DOORBELL: AtomicU32 = AtomicU32::new(0);

/// A started ledger of the test's own.
macro_rules! ledger {
    () => {{
        static LEDGER: Ledger = Ledger::new();
        LEDGER.describe_process(&process());
        &LEDGER
    }};
}

mod logs;

fn process() -> Process {
    Process {
        library: Text::new("test"),
        library_version: Text::new("1"),
        pid: 7,
        phase: Phase::Running,
        rank: Some(0),
        size: 100,
        thread_level: Some(ThreadLevel::Funneled),
        doorbell: Some(DOORBELL.as_ptr() as u64),
        lists_messages: true,
    }
}

fn read_altered(ledger: &Ledger, alter: impl Fn(&mut [u8])) -> Result<Contents, Error> {
    let memory = File::open("/proc/self/mem").unwrap();
    let fetch = |address, buffer: &mut [u8]| {
        let readable = memory.read_exact_at(buffer, address).is_ok();
        alter(buffer);
        readable
    };
    read::contents(&fetch, std::ptr::from_ref(ledger) as u64)
}

fn contents(ledger: &Ledger) -> Contents {
    read_altered(ledger, |_| ()).unwrap()
}

/// Every field follows from `number`, so that a mixture of two records shows.
fn envelope(number: u32) -> Envelope {
    Envelope {
        context: number.into(),
        peer: Peer::Rank(number),
        tag: Some(number),
        bytes: Some(number.into()),
        step_of: NonZeroU64::new(number.into()),
    }
}

fn receive(number: u32) -> Operation {
    Operation::Receive(envelope(number))
}

fn operations(contents: &Contents) -> Vec<Operation> {
    contents
        .requests
        .records
        .iter()
        .map(|it| it.operation)
        .collect()
}

#[test]
fn a_ledger_that_was_never_started_says_so() {
    static LEDGER: Ledger = Ledger::new();
    assert_eq!(read_altered(&LEDGER, |_| ()).unwrap_err(), Error::Unused);
}

#[test]
fn every_kind_of_request_comes_back_in_the_order_posted() {
    let ledger = ledger!();
    let thread = Thread::new(ledger, 9);
    let wild = Envelope {
        peer: Peer::Any,
        tag: None,
        bytes: None,
        ..envelope(0)
    };
    let collective = Collective {
        context: 3,
        sequence: 1 << 40,
        root: Some(0),
    };
    let posted = [
        Operation::Send(
            Envelope {
                peer: Peer::Outsider,
                ..envelope(5)
            },
            SendMode::Ready,
        ),
        Operation::Probe(wild),
        Operation::Collective(Text::new("MPI_Ibcast"), collective),
        Operation::Other,
    ];
    for earlier in [1, 2, 3].map(|number| thread.post(receive(number))) {
        thread.retire(earlier);
    }
    let mut entries = posted.map(|operation| thread.post(operation));
    let call = thread.enter("MPI_Waitany", Wait::Any(1), Posture::Polling);
    call.awaits(&mut entries[1]);
    entries[0].set_matched();

    let found = contents(ledger);
    assert_eq!(found.process, process());
    assert_eq!(operations(&found), posted);
    let ([call], [send, probe, ..]) = (&found.calls.records[..], &found.requests.records[..])
    else {
        panic!("{found:?}");
    };
    assert_eq!(
        (call.tid, call.wait, call.posture),
        (9, Wait::Any(1), Posture::Polling)
    );
    assert_eq!((send.matched, send.awaited_by), (true, None));
    assert_eq!((probe.matched, probe.awaited_by), (false, Some(call.id)));
}

#[test]
fn no_two_calls_share_an_id_and_inner_calls_are_hidden() {
    let ledger = ledger!();
    let mut ids = std::collections::HashSet::new();
    for _ in 0..3 {
        let thread = Thread::new(ledger, 9);
        let _outer = thread.enter("MPI_File_open", Wait::Unknown, Posture::Working);
        drop(thread.enter("MPI_Wait", Wait::All, Posture::Working));
        let call = contents(ledger).calls.records[0];
        assert_eq!(call.wait, Wait::Unknown);
        assert!(ids.insert(call.id));
    }
    let found = contents(ledger);
    assert_eq!((found.calls.records.len(), found.progress), (0, Some(0)));
}

#[test]
fn a_sleeper_whose_doorbell_has_rung_is_not_asleep() {
    let ledger = ledger!();
    let thread = Thread::new(ledger, 9);
    let mut call = thread.enter("MPI_Recv", Wait::All, Posture::Working);
    call.set_posture(Posture::Asleep(0));
    assert_eq!(
        contents(ledger).calls.records[0].posture,
        Posture::Asleep(0)
    );
    DOORBELL.fetch_add(1, SeqCst);
    assert_eq!(contents(ledger).calls.records[0].posture, Posture::Working);
}

#[test]
fn regular_groups_take_one_run() {
    let ledger = ledger!();
    let column: Vec<u32> = (3..100).step_by(10).rev().collect();
    let mut entry = ledger.add_communicator(4, &column, &[1, 2, 4], false);
    entry.set_name("column");
    assert_eq!([entry.enter_collective(), entry.enter_collective()], [1, 2]);

    let found = contents(ledger);
    let runs = found.runs.records.iter();
    let runs: Vec<_> = runs
        .map(|it| (it.remote, it.first, it.stride, it.count))
        .collect();
    assert_eq!(runs, [(false, 3, 10, 10), (true, 1, 1, 2), (true, 4, 1, 1)]);
    let comm = &found.communicators.records[0];
    assert_eq!(
        (&*comm.name, comm.collectives_entered, comm.runs),
        ("column", 2, 3)
    );
    drop(entry);
    assert!(contents(ledger).runs.records.is_empty());
}

#[test]
fn a_full_table_is_incomplete_until_the_excess_is_gone() {
    let ledger = ledger!();
    let mut entries: Vec<_> = (0..20_000)
        .map(|it| ledger.add_message(envelope(it)))
        .collect();
    assert!(contents(ledger).messages.overflowed);
    entries.truncate(10);
    entries.push(ledger.add_message(envelope(99)));
    let messages = contents(ledger).messages;
    assert!(messages.is_complete());
    assert_eq!(messages.records.len(), 11);
    assert_eq!(messages.records[10].envelope, envelope(99));
}

#[test]
fn no_altered_bit_gives_a_wrong_request() {
    let ledger = ledger!();
    let thread = Thread::new(ledger, 9);
    let _entries = [1, 2, 3].map(|number| thread.post(receive(number)));
    // A seal and seven words fill a slot.
    for bit in 0..64 * 8 {
        // Only the table of requests is three slots long.
        let flip = |bytes: &mut [u8]| {
            if bytes.len() == 3 * 64 {
                bytes[bit / 8] ^= 1 << (bit % 8);
            }
        };
        let found = read_altered(ledger, flip).unwrap();
        assert!(found.requests.torn);
        assert_eq!(operations(&found), [receive(2), receive(3)]);
    }
}

#[test]
fn running_writers_never_show_a_mixed_record() {
    let ledger = ledger!();
    let stop = AtomicBool::new(false);
    let write = || {
        let thread = Thread::new(ledger, 9);
        for number in (0..1 << 20).cycle().take_while(|_| !stop.load(SeqCst)) {
            let (kept, _dropped) = (
                thread.post(receive(number)),
                thread.post(receive(number + 1)),
            );
            thread.retire(kept);
            thread.note_progress();
        }
    };
    let mut seen = Vec::new();
    std::thread::scope(|scope| {
        scope.spawn(write);
        scope.spawn(write);
        while seen.len() < 2000 {
            seen.extend(operations(&contents(ledger)));
        }
        stop.store(true, SeqCst);
    });
    for operation in seen {
        assert!(matches!(operation, Operation::Receive(it) if it == envelope(it.context as u32)));
    }
    let after = contents(ledger);
    assert!(after.requests.is_complete() && after.requests.records.is_empty());
    assert_ne!(after.progress, Some(0));
}

#[test]
fn a_tally_has_the_sums_of_its_tags() {
    let ledger = ledger!();
    let entry = TallyEntry::new(ledger, 3, 99, Direction::Received);
    assert!(contents(ledger).tallies.records.is_empty());
    let mut sums = Sums::default();
    let large = i32::MAX as u32;
    for (tag, bytes) in [
        (0, 8),
        (0, 8),
        (17, 8),
        (17, 8),
        (17, 16),
        (large, 1),
        (large, 1),
        (0, 8),
    ] {
        entry.counter().add(tag, Some(bytes), Site::new(5));
        sums.add(tag);
        let expected = Tally {
            context: 3,
            peer: 99,
            direction: Direction::Received,
            sums,
            last_tag: tag,
            last_bytes: Some(bytes),
            last_site: Site::new(5),
        };
        assert_eq!(contents(ledger).tallies.records, [expected]);
    }
    entry.counter().remove(17);
    sums.remove(17);
    assert_eq!(contents(ledger).tallies.records[0].sums, sums);
}
