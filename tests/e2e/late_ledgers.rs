//! A rank that opens its ledger while it is being read is not taken for one that has none.

use std::cell::RefCell;
use std::fs::File;
use std::rc::Rc;

use collectors::discovery;
use collectors::memory::{Address, Memory, MemoryCopy, Unreadable};
use collectors::process::Pages;
use collectors::sampling::inspect_through;
use snapshot::{Missing, Snapshot, Tid};

use crate::recorder_reach::recorded;
use testkit::*;

type Hook = Box<dyn FnOnce(&mut [u8])>;

thread_local! {
    /// What follows the next read at an address.
    static HOOK: RefCell<Option<(Address, Hook)>> = const { RefCell::new(None) };
}

struct Hooked(Box<dyn MemoryCopy>);

impl Hooked {
    fn open(thread: Tid) -> Box<dyn MemoryCopy> {
        Box::new(Self(Pages::open(thread)))
    }
}

impl Memory for Hooked {
    fn read(&self, address: Address, copy: &mut [u8]) -> Result<(), Unreadable> {
        self.0.read(address, copy)?;
        if let Some((_, hook)) = HOOK.with_borrow_mut(|it| it.take_if(|it| it.0 == address)) {
            hook(copy);
        }
        Ok(())
    }
}

impl MemoryCopy for Hooked {
    fn keep(&self, address: Address, length: u64) {
        self.0.keep(address, length);
    }

    fn note_release(&mut self) {
        self.0.note_release();
    }

    fn as_held(&self) -> Box<dyn Memory + '_> {
        self.0.as_held()
    }
}

fn start_mpi(job: &Job, ranks: usize) {
    File::create(job.folder().join("start")).unwrap();
    job.wait_for_output("started", ranks);
}

/// Takes one sample, in which `hook` follows the first read of rank 0's ledger.
#[track_caller]
fn assert_rank_0_is_a_gap(job: &Job, ranks: usize, hook: Hook) -> Snapshot {
    let output = job.wait_for_output("has it at", ranks);
    let found = discovery::find(Some(job.pid())).unwrap();
    let start = format!("{} has it at ", found.ranks[0].pid);
    let address = output.lines().find_map(|it| it.strip_prefix(&start));
    HOOK.set(Some((Address(address.unwrap().parse().unwrap()), hook)));
    let snapshot = inspect_through(&found, Hooked::open).unwrap();
    assert_eq!(snapshot.ranks[0].mpi, None);
    let mut gaps = snapshot.gaps.iter();
    assert!(gaps.any(|it| it.missing == Missing::InitializedDuringAttach));
    snapshot
}

on_mpis!(a_rank_that_starts_mpi_during_a_sample_is_a_gap, mpich_4: Mpich4,
    #[ignore] open_mpi_4: OpenMpi4);
fn a_rank_that_starts_mpi_during_a_sample_is_a_gap(mpi: Mpi) {
    let program = mpi.build_with("recorder/late_init.c", &["-ldl"]);
    let launch = recorded(&program, 1).args(["mpiwhy_recorder_ledger"]);
    let job = Rc::new(launch.start());
    let same_job = job.clone();
    assert_rank_0_is_a_gap(&job, 1, Box::new(move |_| start_mpi(&same_job, 1)));
}

#[test]
fn one_rank_that_is_still_being_loaded_does_not_rename_the_included_runtime() {
    let program = Mpi::Included.build_with("recorder/late_init.c", &["-ldl"]);
    let job = program.launch(2).args(["mpiwhy_runtime_ledger"]).start();
    start_mpi(&job, 2);
    // So a ledger reads until the runtime's constructor has run.
    let snapshot = assert_rank_0_is_a_gap(&job, 2, Box::new(|copy| copy.fill(0)));
    assert_eq!(snapshot.job.library.unwrap().name, ledger::RUNTIME);
}
