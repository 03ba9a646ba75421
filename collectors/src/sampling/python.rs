//! Gives each thread of a Python rank its frames, and its wait for the GIL.

use snapshot::{Lock, Missing, SystemWait};

use super::sample::ThreadSample;
use crate::memory::Memory;
use crate::python::Copied;
use crate::system_wait::{Acquisition, ObservedWait};

pub(super) fn describe(
    copied: &Copied,
    memory: &dyn Memory,
    threads: &mut [ThreadSample],
) -> Vec<Missing> {
    let numbers: Vec<_> = threads.iter().map(|it| (it.number(), it.tid)).collect();
    let our_number = |theirs| Some(numbers.iter().find(|it| it.0 == theirs)?.1);
    let mut missing = Vec::new();
    for (thread, &(number, _)) in threads.iter_mut().zip(&numbers) {
        let Some(walk) = &thread.walk else {
            continue;
        };
        match copied.frames(memory, number, walk) {
            Ok(frames) => thread.python = frames,
            Err(reason) => missing.push(reason),
        }
        if let Some((depth, note)) = copied.exit_note(walk, thread.call.is_some()) {
            thread.python.entry(depth).or_default().push(note);
        }
        if let Some(gil) = copied.awaited_gil(walk, thread.asleep) {
            let holder = gil.holder.filter(|&it| it != number).and_then(our_number);
            thread.system = Some(ObservedWait {
                wait: SystemWait::Lock {
                    lock: Lock::Gil,
                    holder,
                },
                // The wait times out, but only to begin again.
                acquisition: holder.map(|_| Acquisition {
                    lock: gil.address,
                    handovers: gil.switches,
                }),
                pulse: None,
            });
            // In a callback from MPI, the call is not what it waits for.
            thread.call = None;
        }
    }
    missing
}
