//! Waits for other threads, which all end in a futex.

use snapshot::{Lock, SystemWait, Tid};

use super::{Acquisition, BlockedThread, ObservedWait, Pulse};
use crate::memory::Address;
use crate::unwind::MachineFrame;

/// Where glibc's `pthread_mutex_t`, which starts with its futex, has `__owner`. Static
/// initializers have made that part of its ABI.
const MUTEX_OWNER: u64 = 8;

/// How far into a `pthread_cond_t` its futexes are, at most.
pub(super) const BEFORE_THE_WORD: usize = 44;

impl BlockedThread<'_> {
    pub(super) fn futex(&self, sibling: impl Fn(Tid) -> Option<Tid>) -> Option<ObservedWait> {
        let [word, _, expected, time_limit, ..] = self.asleep.arguments;
        let word = Address(word);
        let is_in_any = |parts: &[&str]| parts.iter().any(|part| self.is_in(part));
        let wait = if is_in_any(&["pthread_cond_", "cnd_wait", "cnd_timedwait"]) {
            SystemWait::ConditionVariable
        } else if is_in_any(&["pthread_mutex_", "mtx_lock", "mtx_timedlock"]) {
            SystemWait::Lock {
                lock: Lock::Mutex,
                holder: self.mutex_owner(word).and_then(sibling),
            }
        } else if is_in_any(&["pthread_join", "join_np", "join_ex", "thrd_join"]) {
            // The futex holds the thread's number until the kernel clears it at its exit.
            SystemWait::Join {
                thread: sibling(Tid(expected as i32)),
            }
        } else {
            let lock = if self.is_in("pthread_rwlock_") {
                Lock::ReadWrite
            } else if is_in_any(&["sem_wait", "sem_timedwait", "sem_clockwait"]) {
                Lock::Semaphore
            } else if self.is_in_openmp_lock() {
                Lock::OpenMp
            } else {
                return None;
            };
            SystemWait::Lock { lock, holder: None }
        };
        let binding = time_limit == 0 && wait.awaited_thread().is_some();
        let has_pulse = wait == SystemWait::ConditionVariable;
        Some(ObservedWait {
            wait,
            pulse: has_pulse.then(|| self.pulse(word, time_limit)).flatten(),
            acquisition: binding.then_some(Acquisition {
                lock: word,
                handovers: 0,
            }),
        })
    }

    fn pulse(&self, word: Address, time_limit: u64) -> Option<Pulse> {
        let deadline = (time_limit != 0).then(|| self.memory.array(Address(time_limit)));
        Some(Pulse {
            word,
            counters: self.memory.array(word - BEFORE_THE_WORD as u64).ok()?,
            deadline: deadline.transpose().ok()?,
        })
    }

    fn mutex_owner(&self, mutex: Address) -> Option<Tid> {
        let is_locked = self.memory.u32(mutex).ok()? != 0;
        let owner = self.memory.i32(mutex + MUTEX_OWNER).ok()?;
        is_locked.then_some(Tid(owner))
    }

    /// libgomp's locks do not record who holds them.
    fn is_in_openmp_lock(&self) -> bool {
        let entries = ["GOMP_critical_", "omp_set_lock", "omp_set_nest_lock"];
        let mut called = self.frames.iter().take(4).filter_map(MachineFrame::callee);
        called.any(|name| entries.iter().any(|entry| name.starts_with(entry)))
    }
}
