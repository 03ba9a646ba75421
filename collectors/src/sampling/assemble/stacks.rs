//! Gives threads, sightings and recorded calls their stacks.

use itertools::Itertools;
use snapshot::{Role, Sighting, StackId, Thread, Variable};

use super::Assembler;
use crate::memory::MemoryCopy;
use crate::mpi::Reading;
use crate::sampling::polling::WindowUse;
use crate::sampling::rank_process::RankProcess;
use crate::sampling::sample::ThreadSample;
use crate::sampling::sites::Sites;
use crate::sampling::stacks::AddedStack;

impl Assembler<'_> {
    /// Turns a reading's sites into stacks.
    pub(super) fn place_sites(&mut self, sites: &Sites, reading: &mut Reading) {
        let place = |&site| {
            let stack = sites.stack(&mut self.builder, &mut self.stacks, site)?;
            Some(self.builder.stack(stack))
        };
        let stacks = reading.sites.iter().map(place).collect_vec();
        let renumber = |id: StackId| *stacks.get(id.0 as usize)?;
        reading.state.renumber_stacks(renumber);
        for comm in &mut reading.communicators {
            comm.created_at = comm.created_at.and_then(renumber);
        }
    }

    /// Lengthens the stacks that are just the site of a call.
    pub(super) fn add_recorded_callers(
        &mut self,
        sites: &Sites,
        reading: &Reading,
        samples: &[ThreadSample],
        threads: &mut [Thread],
    ) {
        for (sample, thread) in samples.iter().zip(threads) {
            let is_site = sample.call.is_some() && sample.frames().len() == 1;
            let site = reading
                .call_sites
                .iter()
                .find(|it| is_site && it.0 == sample.number());
            let stack = site.and_then(|it| sites.stack(&mut self.builder, &mut self.stacks, it.1));
            if let Some(mut stack) = stack {
                // It does not show what the thread has done since it made the call.
                stack.truncated = true;
                thread.stack = Some(self.builder.stack(stack));
            }
        }
    }

    fn add_walk(&mut self, process: &RankProcess, sample: &ThreadSample) -> Option<AddedStack> {
        let (walk, space) = sample.walk.as_ref().zip(process.space.as_ref())?;
        let (call, depth) = (sample.call_on_stack(), sample.call_depth());
        let mut unwalked = self.stacks.tail_calls.of_walk(space, &walk.frames, call);
        unwalked.extend(sample.python.clone());
        Some((self.stacks).add(&mut self.builder, space, walk, &unwalked, depth))
    }

    pub(super) fn add_stack(
        &mut self,
        process: &RankProcess,
        sample: &ThreadSample,
        role: Role,
        memory: Option<&dyn MemoryCopy>,
    ) -> Option<StackId> {
        let (walk, space) = sample.walk.as_ref().zip(process.space.as_ref())?;
        let added = self.add_walk(process, sample)?;
        if role == Role::Helper {
            return Some(added.id);
        }
        for missing in &added.missing {
            self.add_gap(process.rank, missing.clone());
        }
        let read = memory.map(|it| self.variables.read(walk, space, &*it.as_held()));
        for found in read.into_iter().flatten() {
            if let Some(depth) = added.place_of(found.depth, found.inlining) {
                self.builder.variable(Variable {
                    stack: added.id,
                    depth,
                    name: found.name,
                    is_parameter: found.is_parameter,
                    value: found.value,
                    ranks: process.rank.into(),
                });
            }
        }
        Some(added.id)
    }

    pub(super) fn also_seen(
        &mut self,
        process: &RankProcess,
        last: &ThreadSample,
        role: Role,
    ) -> Vec<Sighting> {
        let baseline = self.baseline.filter(|_| role != Role::Helper);
        let samples = baseline.and_then(|it| it.also_seen.get(&last.tid));
        let sighting = |it: &ThreadSample| {
            Some(Sighting {
                stack: self.add_walk(process, it)?.id,
                call: it.call.as_ref().map(|it| it.call.name.clone()),
            })
        };
        let mut all = samples
            .into_iter()
            .flatten()
            .filter_map(sighting)
            .collect_vec();
        let polling = baseline.and_then(|it| it.polls.windows.get(&last.tid));
        if let Some(WindowUse::Polls(call, Some(site))) = polling
            && all.is_empty()
            && let Some(stack) =
                Sites::of(process).stack(&mut self.builder, &mut self.stacks, *site)
        {
            let (stack, call) = (self.builder.stack(stack), Some(call.clone()));
            all.push(Sighting { stack, call });
        }
        all
    }
}
