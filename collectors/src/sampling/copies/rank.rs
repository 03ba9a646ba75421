//! Runs the copy of one rank, and puts what it shows into the rank's sample.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};

use itertools::Itertools;
use snapshot::{Certainty, Missing, Tid};

use super::{Purpose, rest};
use crate::arch::WORD;
use crate::binary::FileKey;
use crate::image::{Region, Sharing};
use crate::memory::{Address, Memory, MemoryCopy};
use crate::mpi::copy::{self, Runners, Shapes, Subject};
use crate::mpi::{CallActivity, Reading};
use crate::sampling::mpi_calls::CallReader;
use crate::sampling::rank_process::RankProcess;
use crate::sampling::sample::{RankSample, Rest, ThreadSample};
use crate::sandbox::{Origin, Sandbox};

/// Bounds what a hold keeps of one rank for its copy.
const MOST_PAGES_HELD: usize = 2048;
/// How far the thread pointer may lie below another address within the thread's control block.
const CONTROL_BLOCK_BYTES: u64 = 2048;

/// What the copies of one job's ranks have taught. None of it is a rank's data.
#[derive(Default)]
pub(super) struct Learned {
    shapes: Shapes,
    /// The pages of files that they have touched, and whether more than one has.
    pages: Mutex<HashMap<(FileKey, u64), bool>>,
}

/// What a copy showed.
struct Findings {
    at_rest: Vec<Tid>,
    reading: Option<Result<Reading, Missing>>,
    /// Whether it touched pages that the hold had not kept: before any question, and at all.
    rested_on_late_pages: bool,
    has_late_pages: bool,
    /// Those that can change.
    pages: Vec<Address>,
}

impl Learned {
    pub fn complete(&self, process: &mut RankProcess, sample: &mut RankSample, purpose: Purpose) {
        let is_in_mpi = |thread: &ThreadSample| thread.stack_call.is_some();
        let is_pointless = purpose == Purpose::Rest && !sample.threads.iter().any(is_in_mpi);
        let Some(memory) = sample.memory.as_deref().filter(|_| !is_pointless) else {
            return;
        };
        let regions = process.image.regions();
        let found = match self.run(process, sample, memory, &regions, purpose) {
            Ok(found) => found,
            Err(missing) => return report(sample, missing),
        };
        let has_device = regions.iter().any(|it| it.sharing == Sharing::Device);
        let is_still = rest::shows_no_activity(sample, &found.at_rest);
        let may_be_torn = found.has_late_pages && !is_still && memory.can_change();
        sample.rest = match is_still && !has_device {
            true if found.rested_on_late_pages => Rest::Perhaps,
            true if sample.has_idle_sockets => Rest::Shown,
            _ => Rest::No,
        };
        let copy = &mut process.copy;
        sample.has_late_pages =
            found.reading.is_some() && !std::mem::replace(&mut copy.serve_questions, true);
        // A copy that was at work has touched the program's data, which the next need not.
        if is_still || found.pages.len() < MOST_PAGES_HELD / 4 {
            let all = found.pages.iter().chain(&copy.pages).copied().unique();
            copy.pages = all.take(MOST_PAGES_HELD).sorted().collect();
        }
        match found.reading {
            Some(Ok(reading)) => adopt(sample, reading, may_be_torn),
            Some(Err(missing)) => report(sample, missing),
            None => {}
        }
    }

    fn run(
        &self,
        process: &RankProcess,
        sample: &RankSample,
        memory: &dyn MemoryCopy,
        regions: &[Region],
        purpose: Purpose,
    ) -> Result<Findings, Missing> {
        let space = process.space.as_ref().ok_or(Missing::EndedDuringAttach)?;
        let mut sandbox = Sandbox::start(regions, memory).map_err(|error| Missing::NoSandbox {
            complaint: error.to_string(),
        })?;
        // A thread at work gives itself away by touching one new page of data after another.
        let code = self.likely_pages(regions).into_iter().sorted();
        sandbox.preload(code).map_err(|_| Missing::CopyCrashed)?;
        let reader = CallReader {
            space,
            memory,
            job_size: process.job_size(),
            world: process.world.as_ref(),
        };
        let threads = reader.views(&sample.threads, sample.is_recorded());
        let mut runners = Runners::run(&mut sandbox, &threads);
        let mut at_rest = runners.at_rest().collect_vec();
        at_rest.extend(
            sample
                .threads
                .iter()
                .filter(|it| rest::awaits_an_event(it))
                .map(ThreadSample::number),
        );
        let rested_on_late_pages = !sandbox.is_of_one_moment();
        let reading = (purpose == Purpose::Queues).then(|| {
            let data = process.copy.pages.iter().copied();
            sandbox.preload(data).map_err(|_| Missing::CopyCrashed)?;
            let subject = Subject {
                symbols: space,
                threads: &threads,
                thread_pointer: thread_pointer(process, sample, memory)
                    .ok_or(Missing::ThreadBusy)?,
                at_rest: &at_rest,
                rank: process.own_rank(),
                world_size: process.world_size,
            };
            let reading = copy::read(&mut sandbox, &mut runners, &subject, &self.shapes)?;
            reader.in_the_jobs_numbers(reading)
        });
        let mut files = self.pages.lock().unwrap_or_else(PoisonError::into_inner);
        let mut pages = Vec::new();
        for (page, origin, _) in sandbox.pages() {
            if matches!(origin, Origin::Private | Origin::Shared) {
                pages.push(page);
            }
            let region = Region::at(regions, page).filter(|it| it.sharing == Sharing::Private);
            let place = region.and_then(|it| {
                it.file
                    .map(|(key, start)| (key, start + page.0 - it.range.start.0))
            });
            if let Some(place) =
                place.filter(|_| origin == Origin::Constant && files.len() < MOST_PAGES_HELD)
            {
                files
                    .entry(place)
                    .and_modify(|again| *again = true)
                    .or_default();
            }
        }
        Ok(Findings {
            at_rest,
            reading,
            rested_on_late_pages,
            has_late_pages: !sandbox.is_of_one_moment(),
            pages,
        })
    }

    fn likely_pages(&self, regions: &[Region]) -> Vec<Address> {
        let constant = regions
            .iter()
            .filter(|it| it.sharing == Sharing::Private && !it.is_writable);
        let by_file = constant
            .filter_map(|it| it.file.map(|(key, start)| (key, (start, &it.range))))
            .into_group_map();
        let files = self.pages.lock().unwrap_or_else(PoisonError::into_inner);
        let pages = files
            .iter()
            .filter(|it| *it.1)
            .filter_map(|((key, offset), _)| {
                by_file.get(key)?.iter().find_map(|&(start, range)| {
                    Some(range.start + offset.checked_sub(start)?).filter(|it| range.contains(it))
                })
            });
        pages.collect()
    }
}

/// That of a thread that waits in MPI, or else of the main thread. A control block starts with its
/// own address.
fn thread_pointer(
    process: &RankProcess,
    sample: &RankSample,
    memory: &dyn Memory,
) -> Option<Address> {
    let in_mpi = sample.threads.iter().find(|it| it.stack_call.is_some());
    let thread = in_mpi.or(sample.threads.first())?;
    thread
        .context
        .as_ref()
        .map(|it| it.thread_pointer())
        .or_else(|| {
            let within = process.image.in_control_block(thread.tid)?;
            let mut below = (0..CONTROL_BLOCK_BYTES)
                .step_by(WORD as usize)
                .map(|it| within - it);
            below
                .find(|&it| memory.pointer(it) == Ok(it) && memory.pointer(it + 2 * WORD) == Ok(it))
        })
}

/// Says why the copy did not do what no table could.
pub(super) fn report(sample: &mut RankSample, missing: Missing) {
    if !sample.is_recorded() {
        sample.missing.retain(|it| *it != Missing::UnknownLibrary);
    }
    sample.missing.push(missing);
}

fn adopt(sample: &mut RankSample, mut reading: Reading, may_be_torn: bool) {
    if may_be_torn {
        for request in &mut reading.state.requests {
            request.certainty = Certainty::Inferred;
        }
    }
    let is_recorded = sample.is_recorded();
    for mut call in reading.calls.drain(..) {
        let Some(thread) = sample.threads.iter_mut().find(|it| it.number() == call.tid) else {
            continue;
        };
        if thread.may_be_busy {
            call.activity = CallActivity::Working;
        }
        match is_recorded {
            true => thread.add_underlying(call),
            false => thread.call = Some(call),
        }
    }
    if is_recorded {
        sample.underlying = Some(reading);
    } else {
        let replaced = sample
            .reading
            .take()
            .map(|it| it.missing)
            .unwrap_or_default();
        sample.missing.retain(|it| !replaced.contains(it));
        sample.missing.extend(reading.missing.clone());
        sample.reading = Some(reading);
    }
}
