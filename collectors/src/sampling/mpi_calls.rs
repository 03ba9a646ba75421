//! Shows a rank's threads to its MPI reader, which says what each one's call waits for.

use itertools::Itertools;
use snapshot::Missing;

use super::sample::ThreadSample;
use crate::arguments::{self, Chain};
use crate::image::AddressSpace;
use crate::memory::Memory;
use crate::mpi::{Copied, FrameView, Reading, ThreadView};
use crate::unwind::MachineFrame;

pub(super) struct CallReader<'a> {
    pub space: &'a AddressSpace,
    pub memory: &'a dyn Memory,
    pub world_size: u32,
}

impl CallReader<'_> {
    /// The calls move from the reading to their threads.
    pub fn read(
        &self,
        copied: &dyn Copied,
        threads: &mut [ThreadSample],
    ) -> Result<Reading, Missing> {
        let mut reading = self.describe(copied, threads, |call| Some(call.len()))?;
        for call in reading.calls.drain(..) {
            let thread = threads.iter_mut().find(|it| it.number() == call.tid);
            if let Some(thread) = thread.filter(|it| !it.is_surely_outside_mpi()) {
                thread.call = Some(call);
            }
        }
        Ok(reading)
    }

    /// The same with the recorder in the place of the program.
    pub fn read_underlying(
        &self,
        copied: &dyn Copied,
        threads: &mut [ThreadSample],
    ) -> Option<Reading> {
        let mut reading = self
            .describe(copied, threads, super::underlying::depth)
            .ok()?;
        for call in reading.calls.drain(..) {
            let thread = threads.iter_mut().find(|it| it.number() == call.tid)?;
            thread.underlying = Some(call);
        }
        Some(reading)
    }

    /// `depth` tells how many of a call's frames are for this reader to see.
    fn describe(
        &self,
        copied: &dyn Copied,
        threads: &[ThreadSample],
        depth: fn(&[MachineFrame]) -> Option<usize>,
    ) -> Result<Reading, Missing> {
        let views = threads.iter().map(|thread| {
            let frames = thread.frames();
            let call = thread.stack_call.as_ref();
            let call = call.and_then(|it| Some((&*it.name, depth(&frames[..it.depth])?)));
            let arguments = call.and_then(|(name, depth)| {
                let chain = Chain::new(frames, self.space, self.memory);
                arguments::recover(&chain, self.memory, name, depth)
            });
            let in_call = 0..call.map_or(0, |(_, depth)| depth);
            ThreadView {
                tid: thread.number(),
                call: call.map(|(name, _)| name),
                frames: in_call.map(|index| view(frames, index)).collect(),
                arguments: arguments.unwrap_or_default(),
            }
        });
        let reading = copied.describe(self.memory, &views.collect_vec());
        reading.check_is_within(self.world_size)?;
        Ok(reading)
    }
}

fn view(frames: &[MachineFrame], index: usize) -> FrameView<'static> {
    let frame = &frames[index];
    // A signal handler may have its own stack, with other threads' between it and this one.
    let caller = frames.get(index + 1).filter(|it| it.is_calling());
    FrameView {
        symbol: frame.symbol(),
        stack: frame.registers.sp..caller.unwrap_or(frame).registers.sp,
        saved_registers: frame.saved_registers().collect(),
    }
}
