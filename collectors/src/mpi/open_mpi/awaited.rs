//! Which requests a thread waits for, from its frames.
//!
//! Open MPI waits in two ways. It points each request at an `ompi_wait_sync_t` on the waiting
//! thread's stack; or, for one request in a process without `MPI_THREAD_MULTIPLE`, it spins on the
//! request, whose address then stays in a callee-saved register.

use std::collections::HashMap;

use itertools::Itertools;

use super::objects::Objects;
use super::pml::{Completion, Direction, Pending};
use crate::arch::WORD;
use crate::memory::Address;
use crate::mpi::FrameView;

const REQUEST: &str = "ompi_request_t";
const FRAME_BYTES_LIMIT: u64 = 4096;

/// Incomplete requests, by address, that a thread in a waiting loop needs.
pub struct Awaited {
    pub requests: Vec<Address>,
    /// One of them is enough.
    pub any: bool,
}

/// The loops that wait for requests.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Loop {
    All,
    Any,
    /// It takes a pointer to the request's handle.
    Handle,
    Send,
    Receive,
    NewCommunicator,
}

impl Loop {
    fn of(frame: &FrameView<'_>) -> Option<Self> {
        // The compiler appends the likes of `.part.0` and `.cold`.
        Some(match frame.symbol?.split('.').next()? {
            "ompi_request_default_wait_all" => Self::All,
            "ompi_request_default_wait_any" | "ompi_request_default_wait_some" => Self::Any,
            "ompi_request_default_wait" => Self::Handle,
            "mca_pml_ob1_send" | "mca_pml_ucx_send" => Self::Send,
            "mca_pml_ob1_recv" | "mca_pml_ob1_mrecv" | "mca_pml_ob1_probe"
            | "mca_pml_ob1_mprobe" | "mca_pml_ucx_recv" => Self::Receive,
            "ompi_comm_nextcid" | "ompi_comm_activate" => Self::NewCommunicator,
            _ => return None,
        })
    }
}

pub struct Finder<'a> {
    objects: &'a Objects<'a>,
    pending: &'a [Pending],
    index: HashMap<Address, usize>,
}

impl<'a> Finder<'a> {
    pub fn new(objects: &'a Objects<'a>, pending: &'a [Pending]) -> Self {
        let addresses = pending.iter().map(|request| request.address);
        Self {
            objects,
            pending,
            index: addresses.zip(0..).collect(),
        }
    }

    /// Its place among the pml's pending requests.
    pub fn position(&self, request: Address) -> Option<usize> {
        self.index.get(&request).copied()
    }

    /// `None` unless the frames show a wait that has begun and is not over.
    pub fn awaited(&self, frames: &[FrameView<'_>]) -> Option<Awaited> {
        let mut loops = frames.iter().enumerate();
        let (depth, kind) = loops.find_map(|(depth, frame)| Some((depth, Loop::of(frame)?)))?;
        let requests = match kind {
            Loop::All | Loop::Any => self.several(&frames[depth], kind, depth == 0)?,
            Loop::Send => {
                let receive = frames
                    .get(depth + 1)
                    .and_then(|it| self.receive_of_sendrecv(it));
                receive
                    .into_iter()
                    .chain([self.single(frames, depth, kind)?])
                    .collect()
            }
            _ => vec![self.single(frames, depth, kind)?],
        };
        Some(Awaited {
            requests,
            any: kind == Loop::Any,
        })
    }

    /// `None` if it is no request.
    pub fn completion(&self, request: Address) -> Option<Completion> {
        if let Some(position) = self.position(request) {
            return Some(Completion::Pending(self.pending[position].sync));
        }
        let is_request = self.objects.is_a(request, REQUEST);
        is_request.then(|| Completion::of(self.objects, request).ok())?
    }

    fn sync_in(&self, frame: &FrameView<'_>, request: Address) -> Option<Address> {
        match self.completion(request)? {
            Completion::Pending(sync) => sync.filter(|sync| frame.stack.contains(sync)),
            Completion::Idle => None,
        }
    }

    /// The pml's requests that will signal this frame.
    fn marked(&self, frame: &FrameView<'_>) -> Vec<Address> {
        let is_marked = |sync: Address| frame.stack.contains(&sync);
        let marked = self
            .pending
            .iter()
            .filter(|request| request.sync.is_some_and(is_marked));
        marked.map(|request| request.address).collect()
    }

    /// All that the frame holds, stale or not.
    fn values(&self, frame: &FrameView<'_>) -> impl Iterator<Item = Address> {
        let bytes = frame.stack.end.0.saturating_sub(frame.stack.start.0);
        let slots = self
            .objects
            .words(frame.stack.start, bytes.min(FRAME_BYTES_LIMIT));
        let registers = frame.saved_registers.iter().copied().map(Address);
        registers.chain(slots).unique()
    }

    fn still_needed(&self, frame: &FrameView<'_>, request: Address) -> Option<usize> {
        let sync = self.sync_in(frame, request)?;
        let count = self.objects.memory.i32(sync).ok()?;
        count.try_into().ok()
    }

    fn several(
        &self,
        frame: &FrameView<'_>,
        kind: Loop,
        is_innermost: bool,
    ) -> Option<Vec<Address>> {
        let mut requests = self.marked(frame);
        let count_agrees = |requests: &[Address]| {
            let expected = if kind == Loop::All { requests.len() } else { 1 };
            let needed = requests
                .first()
                .and_then(|&first| self.still_needed(frame, first));
            needed == Some(expected)
        };
        if kind == Loop::All && count_agrees(&requests) {
            return Some(requests);
        }

        // Requests that are not the pml's show only in the caller's array. Its length is unknown,
        // but reading past its end is harmless, since only a marked request counts.
        let known = requests.len();
        let mut array_found = false;
        for start in self.values(frame) {
            let entries = self.objects.words(start, u64::MAX);
            let entries = entries.map_while(|entry| Some((entry, self.completion(entry)?)));
            let (marked, others): (Vec<_>, Vec<_>) =
                entries.partition(|&(entry, _)| self.sync_in(frame, entry).is_some());
            let (ours, foreign): (Vec<_>, Vec<_>) = (marked.iter().map(|&(entry, _)| entry))
                .partition(|&entry| self.position(entry).is_some());
            // The loop that marks them calls nothing, so only an innermost frame can be within it.
            let unmarked = others
                .iter()
                .any(|(_, state)| *state == Completion::Pending(None));
            if kind == Loop::Any && is_innermost && unmarked && !marked.is_empty() {
                return None;
            }
            array_found |= ours.len() >= known && !marked.is_empty();
            requests.extend(foreign);
        }
        // A spent allowance may have cut the array short.
        self.objects.spend(1).ok()?;
        let requests = requests.into_iter().unique().collect_vec();
        (array_found && count_agrees(&requests)).then_some(requests)
    }

    fn single(&self, frames: &[FrameView<'_>], depth: usize, kind: Loop) -> Option<Address> {
        let frame = &frames[depth];
        // The `ompi_wait_sync_t` is a frame further in where the compiler did not inline the loop.
        for frame in &frames[depth.saturating_sub(1)..=depth] {
            let mut held = self.marked(frame).into_iter().chain(self.values(frame));
            if let Some(request) = held.find(|&value| self.sync_in(frame, value).is_some()) {
                return Some(request);
            }
        }
        // ob1 keeps a probe in its frame, and ucx a send or a receive.
        let mut addresses = self.pending.iter().map(|request| request.address);
        if let Some(own) = addresses.find(|request| frame.stack.contains(request)) {
            return Some(own);
        }

        // A register that the function has not used still holds its caller's value, which may be
        // another request. Complete requests compete too, lest such a decoy win by default.
        let registers = &frame.saved_registers;
        let values = registers.iter().copied().unique();
        let mut candidates = values.map(Address).collect_vec();
        candidates.retain(|&request| self.could_await(kind, registers, request));
        // Under ucx they cannot be told from other memory, so a lone candidate may be a decoy too.
        let is_ucx = frame.symbol.is_some_and(|name| name.contains("_ucx_"));
        if candidates.len() > 1 || depth == 0 || is_ucx {
            let inherited = &frames.get(depth + 1)?.saved_registers;
            let copies = |among: &[u64], value| among.iter().filter(|&&held| held == value).count();
            candidates
                .retain(|request| copies(registers, request.0) > copies(inherited, request.0));
        }
        let request = candidates.into_iter().exactly_one().ok()?;
        (self.completion(request)? == Completion::Pending(None)).then_some(request)
    }

    /// `MPI_Sendrecv` posts its receive, sends, and then waits. Meanwhile a register points at the
    /// receive's handle in its frame. The slot alone would not do: with no source, it is stale.
    fn receive_of_sendrecv(&self, frame: &FrameView<'_>) -> Option<Address> {
        frame
            .symbol
            .filter(|symbol| symbol.contains("MPI_Sendrecv"))?;
        let slots = frame.saved_registers.iter().copied().map(Address);
        let slots = slots.filter(|slot| frame.stack.contains(slot));
        let mut handles = slots.flat_map(|slot| self.objects.words(slot, WORD));
        handles.find(|&handle| {
            self.position(handle)
                .is_some_and(|at| self.pending[at].direction == Direction::Receive)
        })
    }

    fn could_await(&self, kind: Loop, registers: &[u64], request: Address) -> bool {
        let objects = self.objects;
        let direction = self.position(request).map(|at| self.pending[at].direction);
        match (kind, direction) {
            (Loop::Send, Some(direction)) => matches!(direction, Direction::Send(_)),
            (Loop::Send, None) => objects.is_a(request, "mca_pml_base_send_request_t"),
            (Loop::Receive, Some(direction)) => !matches!(direction, Direction::Send(_)),
            (Loop::Receive, None) => objects.is_a(request, "mca_pml_base_recv_request_t"),
            (Loop::NewCommunicator, _) => objects.is_a(request, "ompi_comm_request_t"),
            _ => {
                let mut handles = registers
                    .iter()
                    .flat_map(|&at| objects.words(Address(at), WORD));
                self.completion(request).is_some() && handles.contains(&request)
            }
        }
    }
}
