//! Turning a copy of a ledger into the snapshot's terms.

use std::cell::RefCell;
use std::collections::HashMap;

use ledger::read::Contents;
use snapshot::{
    Call, Certainty, Collective, Envelope, Epoch, Message, MpiState, Neighbours, Operation, Peer,
    Phase, Rank, Request, RequestId, SendMode, StackId, Tag, ThreadLevel, Tid, Wait,
};

use super::communicators::Communicators;
use super::text;
use super::working::is_working;
use crate::memory::{Address, Memory};
use crate::mpi::{CallActivity, CallReading, Copied, Missing, Reading, ThreadView};

impl Copied for Contents {
    fn describe(&self, memory: &dyn Memory, threads: &[ThreadView<'_>]) -> Reading {
        let describer = Describer::new(self, memory);
        let ledger = Address(self.address);
        let recorded = |site| crate::mpi::RecordedSite { ledger, site };
        let calls = self.calls.records.iter();
        Reading {
            state: describer.state(),
            calls: calls
                .filter_map(|call| describer.call(call, threads))
                .collect(),
            call_sites: (self.calls.records.iter())
                .filter_map(|it| Some((Tid(it.tid as i32), recorded(it.site?))))
                .collect(),
            progress: self.progress,
            missing: describer.missing(),
            communicators: describer.communicators.table,
            sites: describer
                .sites
                .into_inner()
                .all
                .into_iter()
                .map(recorded)
                .collect(),
            ..Reading::default()
        }
    }
}

/// Numbers sites as they come up.
#[derive(Default)]
struct Sites {
    all: Vec<ledger::Site>,
    ids: HashMap<ledger::Site, StackId>,
}

impl Sites {
    fn id(&mut self, site: ledger::Site) -> StackId {
        *self.ids.entry(site).or_insert_with(|| {
            self.all.push(site);
            StackId(self.all.len() as u32 - 1)
        })
    }
}

pub(super) struct Describer<'a> {
    pub contents: &'a Contents,
    memory: &'a dyn Memory,
    pub communicators: Communicators,
    pub epochs: Vec<Epoch>,
    pub neighbours: Vec<Neighbours>,
    sites: RefCell<Sites>,
    awaited: HashMap<ledger::CallId, Vec<RequestId>>,
    /// The library's own requests, by the context and sequence number of their collective.
    steps: HashMap<(u64, u64), Vec<RequestId>>,
}

impl<'a> Describer<'a> {
    fn new(contents: &'a Contents, memory: &'a dyn Memory) -> Self {
        let mut awaited: HashMap<_, Vec<_>> = HashMap::new();
        let mut steps: HashMap<_, Vec<_>> = HashMap::new();
        for (index, request) in contents.requests.records.iter().enumerate() {
            let id = RequestId(index as u32);
            if let Some(call) = request.awaited_by {
                awaited.entry(call).or_default().push(id);
            }
            if let Some(collective) = collective_served(request) {
                steps.entry(collective).or_default().push(id);
            }
        }
        let mut sites = Sites::default();
        let mut describer = Self {
            contents,
            memory,
            communicators: Communicators::of(contents, |site| sites.id(site)),
            epochs: Vec::new(),
            neighbours: Vec::new(),
            sites: sites.into(),
            awaited,
            steps,
        };
        describer.epochs = describer.read_epochs();
        describer.neighbours = describer.read_neighbours();
        describer
    }

    pub fn site(&self, site: Option<ledger::Site>) -> Option<StackId> {
        Some(self.sites.borrow_mut().id(site?))
    }

    pub fn text(&self, it: ledger::Text) -> Option<String> {
        text(self.memory, it)
    }

    /// After a call that the recorder could not follow, its counts prove nothing.
    fn certainty(&self) -> Certainty {
        match self.contents.notes.unmodelled {
            Some(_) => Certainty::Inferred,
            None => Certainty::Exact,
        }
    }

    fn state(&self) -> MpiState {
        let Contents {
            process,
            requests,
            messages,
            ..
        } = self.contents;
        let message = |message: &ledger::Message| Message {
            envelope: self.envelope(&message.envelope),
            internal: message.envelope.step_of.is_some(),
            eager: false,
        };
        MpiState {
            phase: match process.phase {
                ledger::Phase::BeforeInit => Phase::BeforeInit,
                ledger::Phase::Initializing => Phase::Initializing,
                ledger::Phase::Running => Phase::Running,
                ledger::Phase::Finalizing => Phase::Finalizing,
                ledger::Phase::Finalized => Phase::Finalized,
            },
            thread_level: process.thread_level.map(|level| match level {
                ledger::ThreadLevel::Single => ThreadLevel::Single,
                ledger::ThreadLevel::Funneled => ThreadLevel::Funneled,
                ledger::ThreadLevel::Serialized => ThreadLevel::Serialized,
                ledger::ThreadLevel::Multiple => ThreadLevel::Multiple,
            }),
            requests: requests.records.iter().map(|it| self.request(it)).collect(),
            requests_complete: requests.is_complete() && self.certainty() == Certainty::Exact,
            neighbours: self.neighbours.clone(),
            history: self.history().map(Into::into),
            unexpected: (process.lists_messages && messages.is_complete())
                .then(|| messages.records.iter().map(message).collect()),
            collectives_entered: (self.communicators.complete
                && self.certainty() == Certainty::Exact)
                .then(|| self.communicators.collectives_entered.clone()),
            ..MpiState::default()
        }
    }

    pub fn request(&self, request: &ledger::Request) -> Request {
        let operation = match &request.operation {
            ledger::Operation::Send(envelope, mode) => {
                let mode = match mode {
                    ledger::SendMode::Standard => SendMode::Standard,
                    ledger::SendMode::Synchronous => SendMode::Synchronous,
                    ledger::SendMode::Buffered => SendMode::Buffered,
                    ledger::SendMode::Ready => SendMode::Ready,
                };
                Operation::Send(self.envelope(envelope), mode)
            }
            ledger::Operation::Receive(envelope) => Operation::Receive(self.envelope(envelope)),
            ledger::Operation::Probe(envelope) => Operation::Probe(self.envelope(envelope)),
            ledger::Operation::Collective(name, collective) => {
                let (name, part) = (text(self.memory, *name), self.collective(collective));
                let part = self.with_partners(part, name.as_deref().unwrap_or_default(), None);
                Operation::Collective(name, part.into())
            }
            ledger::Operation::Other => Operation::Other,
        };
        Request {
            certainty: match operation {
                Operation::Collective(..) => self.certainty(),
                _ => Certainty::Exact,
            },
            operation,
            internal: collective_served(request).is_some(),
            matched: request.matched,
            unmatched: false,
            posted_at: self
                .site(request.site)
                .filter(|_| !self.is_the_calls_own(request)),
        }
    }

    /// A blocking call's request was posted where the call is, which says nothing new.
    fn is_the_calls_own(&self, request: &ledger::Request) -> bool {
        let mut calls = self.contents.calls.records.iter();
        calls.any(|call| Some(call.id) == request.awaited_by && call.site == request.site)
    }

    pub fn envelope(&self, envelope: &ledger::Envelope) -> Envelope {
        Envelope {
            comm: self.communicators.id(envelope.context),
            peer: match envelope.peer {
                ledger::Peer::Rank(rank) => self.rank(rank).map_or(Peer::Unknown, Peer::Rank),
                ledger::Peer::Any => Peer::Any,
                ledger::Peer::Outsider => Peer::Outsider,
            },
            tag: match envelope.tag {
                Some(tag) => i32::try_from(tag).map_or(Tag::Unknown, Tag::Value),
                None => Tag::Any,
            },
            bytes: envelope.bytes,
        }
    }

    pub fn rank(&self, rank: u32) -> Option<Rank> {
        (rank < self.contents.process.size).then_some(Rank(rank))
    }

    fn collective(&self, collective: &ledger::Collective) -> Collective {
        let steps = self.steps.get(&(collective.context, collective.sequence));
        Collective {
            comm: self.communicators.id(collective.context),
            sequence: Some(collective.sequence).filter(|&it| it > 0),
            root: collective.root.and_then(|root| self.rank(root)),
            steps: steps.cloned().unwrap_or_default(),
            in_shared_memory: false,
            partners: None,
        }
    }

    fn call(&self, call: &ledger::Call, threads: &[ThreadView<'_>]) -> Option<CallReading> {
        let awaited = self.awaited.get(&call.id).cloned().unwrap_or_default();
        let name = self.text(call.name)?;
        let wait = match &call.wait {
            ledger::Wait::Window { context, target } => {
                (self.epoch_of(&name, *context, *target)).map_or(Wait::Unknown, Wait::Epoch)
            }
            ledger::Wait::Collective(collective) => {
                let mut part = self.collective(collective);
                // The leaders in the runtime's `MPI_Intercomm_create` exchange ordinary messages.
                part.steps.extend(awaited);
                Wait::Collective(self.with_partners(part, &name, Some(call.tid)))
            }
            // Part of a Waitall's list is still needed. Part of a Waitany's proves nothing.
            ledger::Wait::All if !awaited.is_empty() => Wait::All(awaited),
            ledger::Wait::Any(count) if awaited.len() == *count as usize => Wait::Any(awaited),
            _ => Wait::Unknown,
        };
        let tid = self.thread_of(call, threads)?;
        // Work on another message does not bring a send or a receive its partner.
        let works = self.contents.notes.from_outside
            && !matches!(wait, Wait::All(_) | Wait::Any(_))
            && threads
                .iter()
                .any(|it| it.tid == tid && is_working(&name, it));
        Some(CallReading {
            tid,
            call: Call {
                name,
                wait,
                certainty: self.certainty(),
            },
            identity: Some(call.id.0.get()),
            activity: match call.posture {
                _ if works => CallActivity::Working,
                ledger::Posture::Working => CallActivity::Working,
                ledger::Posture::Polling => CallActivity::Polling,
                ledger::Posture::Asleep(_) => CallActivity::Asleep,
            },
        })
    }

    /// A rank in a container numbers its threads differently, and then its stack tells which it is.
    fn thread_of(&self, call: &ledger::Call, threads: &[ThreadView<'_>]) -> Option<Tid> {
        let holds_call = |thread: &&ThreadView<'_>| {
            let mut frames = thread.frames.iter();
            frames.any(|frame| frame.stack.contains(&Address(call.stack)))
        };
        let is_listed = |id: u32| threads.iter().any(|thread| thread.tid == Tid(id as i32));
        let numbered_alike = is_listed(self.contents.process.pid) && is_listed(call.tid);
        match threads.iter().find(holds_call) {
            Some(thread) => Some(thread.tid),
            None => (numbered_alike || threads.is_empty()).then_some(Tid(call.tid as i32)),
        }
    }

    fn missing(&self) -> Vec<Missing> {
        let it = self.contents;
        let overflows = [
            (it.calls.overflowed, "threads that call MPI"),
            (it.requests.overflowed, "pending requests"),
            (it.messages.overflowed, "unreceived messages"),
            (it.tallies.overflowed, "peers and tags"),
            (it.epochs.overflowed, "window locks and epochs"),
            (
                it.communicators.overflowed || it.runs.overflowed,
                "communicators",
            ),
        ];
        let overflowed = overflows.iter().filter(|(overflowed, _)| *overflowed);
        let mut missing: Vec<_> = overflowed
            .map(|&(_, part)| Missing::LedgerFull { part: part.into() })
            .collect();
        let torn = it.calls.torn
            || it.requests.torn
            || it.messages.torn
            || it.tallies.torn
            || it.epochs.torn;
        if torn || (missing.is_empty() && !self.communicators.complete) {
            missing.push(Missing::LedgerChanging);
        }
        if let Some(call) = it.notes.unmodelled {
            let call = self.text(call).unwrap_or_else(|| "a call".into());
            missing.push(Missing::UnrecordedCall { call });
        }
        missing
    }
}

/// The context and sequence number of the collective that a request carries out.
fn collective_served(request: &ledger::Request) -> Option<(u64, u64)> {
    match request.operation {
        ledger::Operation::Send(envelope, _) | ledger::Operation::Receive(envelope) => {
            Some((envelope.context, envelope.step_of?.get()))
        }
        _ => None,
    }
}
