//! The reader on ledgers in this process, for what the included runtime never writes.

use std::fs::File;
use std::os::unix::fs::FileExt;

use ledger::{Ledger, Operation, Phase, Posture, Process, Text, Thread};
use snapshot::{Tid, Wait};

use super::open;
use crate::memory::{Address, Memory, Symbols, Unreadable};
use crate::mpi::{FrameView, Reading, Target, ThreadView};

const PID: u32 = 7;

impl Memory for File {
    fn read(&self, address: Address, buffer: &mut [u8]) -> Result<(), Unreadable> {
        self.read_exact_at(buffer, address.0)
            .or(Err(Unreadable(address)))
    }
}

impl Symbols for Ledger {
    fn address_of(&self, _: &str) -> Option<Address> {
        Some(Address(std::ptr::from_ref(self) as u64))
    }
}

fn describe(ledger: &Ledger, threads: &[ThreadView<'_>]) -> Reading {
    ledger.describe_process(&Process {
        library: Text::new("test"),
        library_version: Text::new(""),
        pid: PID,
        phase: Phase::Running,
        rank: Some(0),
        size: 16,
        thread_level: None,
        doorbell: None,
        lists_messages: false,
    });
    let memory = &File::open("/proc/self/mem").unwrap();
    let reader = open(
        &Target {
            world_size: 4,
            world: None,
            memory,
            symbols: ledger,
        },
        || None,
    )
    .unwrap()
    .unwrap();
    reader.copy(memory).unwrap().describe(memory, threads)
}

fn view(tid: i32, stack: std::ops::Range<u64>) -> ThreadView<'static> {
    let frame = FrameView {
        symbol: None,
        stack: Address(stack.start)..Address(stack.end),
        saved_registers: Vec::new(),
    };
    ThreadView {
        context: None,
        arguments: Default::default(),
        tid: Tid(tid),
        call: None,
        frames: vec![frame],
    }
}

#[test]
fn members_are_exact_or_the_communicator_is_a_gap() {
    static LEDGER: Ledger = Ledger::new();
    let _inter = LEDGER.add_communicator(1, &[9, 5, 7], &[2, 3, 4, 15], false);
    let reading = describe(&LEDGER, &[]);
    let comm = &reading.communicators[0];
    assert_eq!(comm.members.to_string(), "2-5,7,9,15");
    assert_eq!(comm.first_group, "2-4,15".parse().ok());
    assert_eq!((reading.state.unexpected, reading.missing), (None, vec![]));

    let _beyond_the_world = LEDGER.add_communicator(2, &[0, 16], &[], false);
    let reading = describe(&LEDGER, &[]);
    assert_eq!((reading.communicators.len(), reading.missing.len()), (1, 1));
    assert_eq!(reading.state.collectives_entered, None);
}

#[test]
fn a_waitany_with_a_choice_missing_is_unknown() {
    static LEDGER: Ledger = Ledger::new();
    let thread = Thread::new(&LEDGER, PID);
    let call = thread.enter("MPI_Waitany", ledger::Wait::Any(2), Posture::Polling);
    let mut requests = [(); 2].map(|()| thread.post(Operation::Other));
    requests.iter_mut().for_each(|request| call.awaits(request));
    let wait = || describe(&LEDGER, &[]).calls.remove(0).call.wait;
    assert!(matches!(wait(), Wait::Any(choices) if choices.len() == 2));
    let [completed, _pending] = requests;
    thread.retire(completed);
    assert_eq!(wait(), Wait::Unknown);
}

#[test]
fn a_thread_in_another_pid_namespace_is_found_by_its_stack() {
    static LEDGER: Ledger = Ledger::new();
    let thread = Thread::new(&LEDGER, 8);
    let _call = thread.enter("MPI_Recv", ledger::Wait::All, Posture::Polling);
    let owner = |threads: &[_]| {
        describe(&LEDGER, threads)
            .calls
            .first()
            .map(|call| call.tid)
    };
    assert_eq!(
        owner(&[view(8, 0..0), view(500, 0..u64::MAX)]),
        Some(Tid(500))
    );
    assert_eq!(owner(&[view(8, 0..0), view(500, 0..0)]), None);
    assert_eq!(owner(&[view(7, 0..0), view(8, 0..0)]), Some(Tid(8)));
}

#[test]
fn a_call_that_was_not_followed_is_a_gap_and_voids_the_counts() {
    static LEDGER: Ledger = Ledger::new();
    let _world = LEDGER.add_communicator(0, &[0, 1], &[], false);
    let is_trusted = |unmodelled| {
        LEDGER.set_notes(&ledger::Notes {
            strict: false,
            from_outside: true,
            unmodelled,
        });
        let Reading { state, missing, .. } = describe(&LEDGER, &[]);
        let history = state.history.unwrap();
        [
            missing.is_empty(),
            state.requests_complete,
            state.collectives_entered.is_some(),
            history.is_counted,
            history.epochs.is_some(),
        ]
    };
    assert_eq!(is_trusted(None), [true; 5]);
    assert_eq!(is_trusted(Some(Text::new("MPI_Cancel"))), [false; 5]);
}

#[test]
fn a_stack_shows_file_io_inside_a_call() {
    let works = |call, symbol| {
        let mut thread = view(7, 0..1);
        thread.frames[0].symbol = Some(symbol);
        super::working::is_working(call, &thread)
    };
    assert!(works("MPI_File_write_all", "pwrite64") && works("MPI_Reduce", "MPIR_Reduce_local"));
    assert!(!works("MPI_File_write_all", "opal_progress") && !works("MPI_Finalize", "read"));
}
