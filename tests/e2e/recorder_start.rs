//! A rank that starts MPI while it is being read is not taken for one without the recorder.

use std::cell::RefCell;
use std::fs::File;
use std::rc::Rc;

use collectors::discovery;
use collectors::memory::{Address, Memory, MemoryCopy, Unreadable};
use collectors::process::Pages;
use collectors::sampling::inspect_through;
use snapshot::{Missing, Tid};

use crate::recorder_reach::recorded;
use testkit::*;

thread_local! {
    /// The job that has yet to start MPI, and where its ledger is.
    static WAITING: RefCell<Option<(Rc<Job>, Address)>> = const { RefCell::new(None) };
}

/// A rank's memory. The rank gets through `MPI_Init` just after its ledger is first read.
struct StartsAfterRead(Box<dyn MemoryCopy>);

impl StartsAfterRead {
    fn open(thread: Tid) -> Box<dyn MemoryCopy> {
        Box::new(Self(Pages::open(thread)))
    }
}

impl Memory for StartsAfterRead {
    fn read(&self, address: Address, copy: &mut [u8]) -> Result<(), Unreadable> {
        self.0.read(address, copy)?;
        if let Some((job, _)) = WAITING.with_borrow_mut(|it| it.take_if(|it| it.1 == address)) {
            File::create(job.folder().join("start")).unwrap();
            job.wait_for_output("started", 1);
        }
        Ok(())
    }
}

impl MemoryCopy for StartsAfterRead {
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

on_mpis!(a_ledger_that_opens_during_a_sample_is_a_gap, mpich_4: Mpich4,
    #[ignore] open_mpi_4: OpenMpi4);
fn a_ledger_that_opens_during_a_sample_is_a_gap(mpi: Mpi) {
    let program = mpi.build_with("recorder/late_init.c", &["-ldl"]);
    let job = Rc::new(recorded(&program, 1).start());
    let output = job.wait_for_output("is the ledger", 1);
    let ledger = Address(output.split(' ').next().unwrap().parse().unwrap());
    let found = discovery::find(Some(job.pid())).unwrap();
    WAITING.set(Some((job.clone(), ledger)));

    let snapshot = inspect_through(&found, StartsAfterRead::open).unwrap();
    assert_eq!(snapshot.ranks[0].mpi, None);
    let mut gaps = snapshot.gaps.iter();
    assert!(gaps.any(|it| it.missing == Missing::InitializedDuringAttach));

    let snapshot = inspect_through(&found, Pages::open).unwrap();
    assert!(snapshot.ranks[0].history().is_some());
}
