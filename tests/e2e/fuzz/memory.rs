//! Inspects a paused job again and again, through a wrapper that alters our copy of its memory.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::sync::Mutex;

use collectors::discovery::FoundJob;
use collectors::memory::{Address, Memory, MemoryCopy, Unreadable};
use collectors::process::Pages;
use collectors::sampling::inspect_through;
use fastrand::Rng;
use snapshot::{Condition, Motion, Pid, Snapshot, Tid};

use super::caps::{Fate, INPUT, overwrite};
use super::outputs;
use super::words::{Patch, Read, Trace};

/// Enough callers to get from the wrapper, through the helpers for words, to the reader's own lines.
const CALLERS: usize = 12;

enum Mode {
    Unaltered,
    Recording(Vec<(Tid, Read)>),
    Altering(Vec<(Tid, Patch)>),
}

static MODE: Mutex<Mode> = Mutex::new(Mode::Unaltered);

/// A rank's memory, with every read recorded or altered as [`MODE`] says.
struct Wrapped {
    thread: Tid,
    real: Box<dyn MemoryCopy>,
}

impl Wrapped {
    fn open(thread: Tid) -> Box<dyn MemoryCopy> {
        let real = Pages::open(thread);
        Box::new(Self { thread, real })
    }
}

impl Memory for Wrapped {
    fn read(&self, address: Address, copy: &mut [u8]) -> Result<(), Unreadable> {
        self.real.read(address, copy)?;
        match &mut *MODE.lock().unwrap() {
            Mode::Unaltered => {}
            Mode::Recording(reads) => {
                reads.push((self.thread, Read::new(callers(), address.0, copy)))
            }
            Mode::Altering(patches) => {
                let own = patches.iter().filter(|(owner, _)| *owner == self.thread);
                own.for_each(|(_, patch)| patch.apply(address.0, copy));
            }
        }
        Ok(())
    }
}

impl MemoryCopy for Wrapped {
    fn keep(&self, address: Address, length: u64) {
        self.real.keep(address, length);
    }

    fn note_release(&mut self) {
        self.real.note_release();
    }

    fn as_held(&self) -> Box<dyn Memory + '_> {
        self.real.as_held()
    }
}

#[allow(unsafe_code)]
fn callers() -> Vec<usize> {
    let mut addresses = [std::ptr::null_mut(); CALLERS];
    // SAFETY: it writes no more addresses than it is told there is room for.
    unsafe { libc::backtrace(addresses.as_mut_ptr(), CALLERS as i32) };
    // These are the same in each run, wherever the program is loaded.
    let offset =
        |address: *mut libc::c_void| address.addr().wrapping_sub((callers as *const ()).addr());
    addresses.map(offset).into()
}

/// Also gives the mode back.
fn look(job: &FoundJob, mode: Mode) -> (Option<Snapshot>, Mode) {
    *MODE.lock().unwrap() = mode;
    let snapshot = inspect_through(job, Wrapped::open).ok();
    let mode = std::mem::replace(&mut *MODE.lock().unwrap(), Mode::Unaltered);
    (snapshot.map(as_if_watched), mode)
}

/// The analysis would pass over ranks that are paused, and threads that were seen only once.
pub fn as_if_watched(mut snapshot: Snapshot) -> Snapshot {
    for state in &mut snapshot.ranks {
        state.condition = Condition::Alive;
        let in_calls = (state.threads.iter_mut()).filter(|it| it.activity.call().is_some());
        in_calls.for_each(|thread| thread.motion = Motion::Settled);
    }
    snapshot
}

fn record(job: &FoundJob) -> (Snapshot, Vec<(Tid, Trace)>) {
    // What is read only once, and then cached, would be altered in vain.
    look(job, Mode::Unaltered);
    let (Some(snapshot), Mode::Recording(reads)) = look(job, Mode::Recording(Vec::new())) else {
        panic!("the job cannot be inspected");
    };
    let mut reads: HashMap<_, _> = itertools::Itertools::into_group_map(reads.into_iter());
    let trace = |pid: Pid| Trace::new(reads.remove(&pid.main_thread()).unwrap());
    let pids = || job.ranks.iter().map(|rank| rank.pid);
    let traces = pids().map(Pid::main_thread).zip(pids().map(trace));
    (snapshot, traces.collect())
}

pub fn rounds(job: FoundJob) -> impl FnMut(&mut Rng) -> Fate {
    let (original, traces) = record(&job);
    let state = original.ranks[0].mpi.as_ref().unwrap();
    let has_ledger = state.collectives_entered.is_some();
    assert_eq!(traces[0].1.has_seals(), has_ledger);
    let hasher = RandomState::new();
    let essence = move |it: &Snapshot| {
        let ranks = it.ranks.iter().map(|it| (it.rank, &it.threads, &it.mpi));
        let (ranks, gaps) = (ranks.collect::<Vec<_>>(), format!("{:?}", it.gaps));
        hasher.hash_one((it.job.size, ranks, &it.communicators, &it.frames, gaps))
    };
    let mut seen = HashSet::from([essence(&original)]);
    move |rng| {
        // A host may have only one of the ranks, and then no other contradicts it.
        let mut job = job.clone();
        let alone = (rng.u8(..4) == 0).then(|| rng.usize(..traces.len()));
        job.ranks = alone.map_or(job.ranks.clone(), |index| vec![job.ranks[index]]);
        let mut patches = Vec::new();
        for (thread, trace) in &traces {
            let most = if alone.is_some() { 12 } else { 4 };
            let own = trace
                .mutate(rng.usize(1..=most), &mut rng.fork())
                .into_iter();
            patches.extend(own.map(|patch| (*thread, patch)));
        }
        overwrite(INPUT, format!("{patches:#x?}").as_bytes());
        match look(&job, Mode::Altering(patches)).0 {
            None => Fate::Refused,
            Some(snapshot) if !seen.insert(essence(&snapshot)) => Fate::Repeated,
            Some(snapshot) => {
                outputs::diagnose(snapshot, rng);
                Fate::Rendered
            }
        }
    }
}
