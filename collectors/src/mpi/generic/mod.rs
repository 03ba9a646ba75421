//! The last resort: what the arguments of the blocked calls establish, on any MPI library.

mod abi;
mod calls;
#[cfg(test)]
mod tests;
mod vendor;

use snapshot::calls::Kind;
use snapshot::{Library, Phase, Rank, Wait};

use self::abi::Evidence;
use self::calls::Interpreter;
use super::{CallActivity, CallReading, Copied, Missing, Reader, Reading, Target, ThreadView};
use crate::memory::Memory;

/// A reader that relies on `own`, the library's own reader, and on arguments where that fails.
pub(super) fn open(
    target: &Target<'_>,
    own: Option<Result<Box<dyn Reader>, Missing>>,
) -> Option<Result<Box<dyn Reader>, Missing>> {
    let mut entries = ["PMPI_Init", "MPI_Init"].into_iter();
    if !entries.any(|name| target.address_of(name).is_some()) {
        return own;
    }
    let own = own.unwrap_or(Err(Missing::UnknownLibrary));
    let library = match &own {
        Ok(reader) => reader.library(),
        Err(_) => vendor::identify(target),
    };
    Some(Ok(Box::new(Generic {
        own,
        library,
        size: target.world_size,
        evidence: Evidence::gather(target),
    })))
}

struct Generic {
    own: Result<Box<dyn Reader>, Missing>,
    library: Library,
    size: u32,
    evidence: Evidence,
}

impl Reader for Generic {
    fn library(&self) -> Library {
        self.library.clone()
    }

    fn identity(&self, memory: &dyn Memory) -> Option<(Rank, u32)> {
        self.own.as_ref().ok()?.identity(memory)
    }

    fn copy(&self, memory: &dyn Memory) -> Result<Box<dyn Copied>, Missing> {
        let own = self.own.as_ref().map_err(Missing::clone);
        Ok(Box::new(Held {
            own: own.and_then(|reader| reader.copy(memory)),
            size: self.size,
            evidence: self.evidence,
        }))
    }
}

struct Held {
    own: Result<Box<dyn Copied>, Missing>,
    size: u32,
    evidence: Evidence,
}

impl Copied for Held {
    fn describe(&self, memory: &dyn Memory, threads: &[ThreadView<'_>]) -> Reading {
        let mut reading = match &self.own {
            Ok(copied) => copied.describe(memory, threads),
            Err(missing) => {
                let mut reading = Reading::default();
                reading.state.phase = phase_of(threads);
                reading.missing.push(missing.clone());
                reading
            }
        };
        // A reader that found its way has listed the world, or knows that there is none yet.
        let has_no_world = reading.missing.is_empty() && reading.state.phase != Phase::Running;
        if !reading.communicators.is_empty() || has_no_world {
            return reading;
        } else if reading.missing.is_empty() {
            reading.missing.push(Missing::UnknownLibrary);
        }
        reading.only_arguments = true;
        reading.state.requests_complete = false;
        reading.calls.retain(|own| own.call.wait != Wait::Unknown);
        let mut interpreter = Interpreter {
            memory,
            evidence: self.evidence,
            size: self.size,
            requests: &mut reading.state.requests,
        };
        for thread in threads {
            let is_read = reading.calls.iter().any(|own| own.tid == thread.tid);
            if let (Some(name), false) = (thread.call, is_read) {
                reading.calls.push(CallReading {
                    tid: thread.tid,
                    call: interpreter.call(name, &thread.arguments),
                    identity: None,
                    activity: CallActivity::Unknown,
                });
            }
        }
        reading.communicators.push(calls::world(self.size));
        reading
    }
}

fn phase_of(threads: &[ThreadView<'_>]) -> Phase {
    let phase = threads
        .iter()
        .find_map(|thread| match snapshot::calls::of(thread.call?).kind {
            Kind::Init => Some(Phase::Initializing),
            Kind::Finalize => Some(Phase::Finalizing),
            _ => None,
        });
    phase.unwrap_or_default()
}
