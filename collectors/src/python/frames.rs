//! A thread's chain of Python frames, and where each belongs on its native stack.

use ledger::python::layout::{Entries, Layout};
use ledger::python::{Objects, Position};

use crate::binary::Binary;
use crate::memory::{Address, Memory};
use crate::unwind::{MachineFrame, Walk};

/// The frames that one native call of the evaluation loop runs, innermost first.
pub(super) struct Run {
    pub positions: Vec<Position>,
    /// Of the same frames.
    pub addresses: Vec<Address>,
    /// A local variable of that call.
    anchor: Option<Address>,
}

/// Innermost first. Each frame takes one from `budget`.
pub(super) fn copy(
    layout: &Layout,
    memory: &dyn Memory,
    thread: Address,
    budget: &mut usize,
) -> Option<Vec<Run>> {
    let pointer = |at| memory.pointer(at).ok();
    let word = |at| memory.u64(Address(at)).ok();
    let objects = Objects { layout, word };
    let mut frame = Address(objects.top_frame(thread.0)?);
    let mut link = match layout.entries {
        Entries::CFrames { first, .. } => thread + first,
        _ => Address::default(),
    };
    let (mut runs, mut positions, mut addresses) = (Vec::new(), Vec::new(), Vec::new());
    while !frame.is_null() {
        *budget = budget.checked_sub(1)?;
        addresses.push(frame);
        let mut end_run = |positions: &mut Vec<_>, anchor| {
            let (positions, mut addresses) =
                (std::mem::take(positions), std::mem::take(&mut addresses));
            addresses.truncate(positions.len());
            runs.push(Run {
                positions,
                addresses,
                anchor,
            });
        };
        match layout.entries {
            _ if objects.is_dummy(frame.0)? => {
                end_run(&mut positions, Some(frame));
            }
            Entries::Dummies { .. } => positions.push(objects.position(frame.0)?),
            Entries::Unmarked => end_run(&mut vec![objects.position(frame.0)?], None),
            Entries::CFrames {
                previous, is_entry, ..
            } => {
                positions.push(objects.position(frame.0)?);
                if is_entry.is_none_or(|flag| memory.u8(frame + flag) == Ok(1)) {
                    let cframe = pointer(link)?;
                    end_run(&mut positions, Some(cframe));
                    link = cframe + previous;
                }
            }
        }
        frame = Address(objects.previous(frame.0)?);
    }
    positions.is_empty().then_some(runs)
}

/// The depth of each run's native frame, or `None` if the two stacks disagree.
///
/// Anchors need no symbols, which a stripped interpreter lacks for the loop's cold part.
pub(super) fn depths(runs: &[Run], walk: &Walk, interpreter: &Binary) -> Option<Vec<usize>> {
    let frames = &walk.frames;
    let mut next = 0;
    let mut place = |run: &Run| {
        let runs_it = |&depth: &usize| match run.anchor {
            Some(anchor) => frames.get(depth + 1).is_some_and(|caller| {
                frames[depth].is_in(interpreter)
                    && (frames[depth].registers.sp..caller.registers.sp).contains(&anchor)
            }),
            None => evaluates(&frames[depth]),
        };
        let found = (next..frames.len()).find(runs_it);
        next = found.map_or(frames.len(), |depth| depth + 1);
        found.or(walk.truncation.map(|_| frames.len()))
    };
    let depths = runs.iter().map(&mut place).collect::<Option<_>>()?;
    let is_counted = runs.iter().any(|run| run.anchor.is_none());
    (!is_counted || !frames[next..].iter().any(evaluates)).then_some(depths)
}

fn evaluates(frame: &MachineFrame) -> bool {
    frame
        .symbol()
        .is_some_and(|name| name.starts_with("_PyEval_EvalFrameDefault"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::memory::Unreadable;

    /// Every pointer leads back to the same place.
    struct Knot;

    impl Memory for Knot {
        fn read(&self, _: Address, buffer: &mut [u8]) -> Result<(), Unreadable> {
            buffer.fill(1);
            Ok(())
        }
    }

    #[test]
    fn a_chain_that_loops_is_given_up() {
        for minor in 8..=14 {
            let name = format!("python3.{minor}");
            let layout = ledger::python::layout::choose(name.as_ref(), None).unwrap();
            assert!(
                copy(layout, &Knot, Address(8), &mut 100).is_none(),
                "{name}"
            );
        }
    }
}
