//! What each source of state shows of the model. Every thread in a call seems to be waiting.

use std::collections::BTreeMap;

use snapshot::*;

use crate::machine::{self, Handle, Machine, Stage as MessageStage};
use crate::program::{COMMS, Statement, Transfer};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Library {
    /// Queues, and counts of messages. It buffers only short ones.
    Counting,
    Queues,
    /// Queues, and the names and counts of collectives, as the included runtime has.
    Ledger,
    /// Only what the blocked calls were given.
    Opaque,
}

#[derive(Clone, Copy, Debug)]
pub enum Source {
    Direct(Library),
    Recorder(Library),
}

const SHORT: u64 = 8;
const LONG: u64 = 1 << 30;

fn rank(number: usize) -> Rank {
    Rank(number as u32)
}

fn bytes(is_long: bool) -> u64 {
    if is_long { LONG } else { SHORT }
}

fn envelope(transfer: Transfer, comm: Option<CommId>) -> Envelope {
    Envelope {
        comm,
        peer: transfer.peer.map_or(Peer::Any, |it| Peer::Rank(rank(it))),
        tag: transfer.tag.map_or(Tag::Any, Tag::Value),
        bytes: Some(bytes(transfer.is_long)),
    }
}

fn operation(transfer: Transfer, comm: Option<CommId>) -> Operation {
    let envelope = envelope(transfer, comm);
    match (transfer.is_send, transfer.is_synchronous) {
        (false, _) => Operation::Receive(envelope),
        (true, false) => Operation::Send(envelope, SendMode::Standard),
        (true, true) => Operation::Send(envelope, SendMode::Synchronous),
    }
}

fn name_of(collective: crate::program::Collective) -> String {
    match collective.is_blocking {
        true => format!("MPI_{}", collective.name),
        false => format!("MPI_I{}", collective.name.to_lowercase()),
    }
}

fn call_name(statement: &Statement) -> String {
    match statement {
        Statement::Blocking(all) => match all[..] {
            [one] if one.is_synchronous => "MPI_Ssend".into(),
            [one] if one.is_send => "MPI_Send".into(),
            [_] => "MPI_Recv".into(),
            _ => "MPI_Sendrecv".into(),
        },
        Statement::Collective(it) => name_of(*it),
        other => format!("MPI_{other:?}"),
    }
}

/// One rank's state, and where each request and collective is in it.
#[derive(Default)]
struct View {
    state: MpiState,
    ids: Vec<(Handle, RequestId)>,
    parts: BTreeMap<usize, Collective>,
}

impl View {
    fn add(&mut self, handle: Handle, request: Request) -> RequestId {
        let id = RequestId(self.state.requests.len() as u32);
        self.state.requests.push(request);
        self.ids.push((handle, id));
        id
    }

    fn id(&self, handle: Handle) -> Option<RequestId> {
        self.ids.iter().find(|it| it.0 == handle).map(|it| it.1)
    }

    fn wait(&self, statement: &Statement, awaited: &[Handle]) -> Wait {
        let ids: Vec<_> = awaited.iter().filter_map(|&it| self.id(it)).collect();
        match (statement, awaited) {
            (Statement::Collective(_), [Handle::Part(id)]) => {
                Wait::Collective(self.parts[id].clone())
            }
            (Statement::Finalize, _) => Wait::Collective(Collective::default()),
            (Statement::Waitany, _) if ids.len() == awaited.len() => Wait::Any(ids),
            (Statement::Waitany, _) => Wait::Unknown,
            _ if ids.is_empty() => Wait::Unknown,
            _ => Wait::All(ids),
        }
    }
}

impl Machine<'_> {
    pub fn snapshot(&self, source: Source) -> Snapshot {
        let mut builder = SnapshotBuilder::default();
        for context in 0..2 * COMMS {
            builder.communicator(Communicator {
                context: context as u64,
                members: self.job.members(context % COMMS).map(rank).collect(),
                underlying: context >= COMMS,
                ..Communicator::default()
            });
        }
        for (own, threads) in self.threads.iter().enumerate() {
            let call = |view: &View, index: usize| {
                let (statement, awaited) = (
                    self.statement(own, index)?,
                    threads[index].awaited.as_ref()?,
                );
                Some(Call {
                    wait: view.wait(statement, awaited),
                    ..Call::named(call_name(statement))
                })
            };
            let mut view = match source {
                Source::Direct(library) => self.read(own, library, 0),
                Source::Recorder(library) => {
                    let beneath = self.read(own, library, COMMS);
                    let waits = (0..threads.len())
                        .filter_map(|it| Some((Tid(it as i32), call(&beneath, it)?.wait)));
                    let waits = waits.collect();
                    self.record(own, Underlying::new(beneath.state, waits))
                }
            };
            let thread = |index: usize| {
                let call = call(&view, index);
                Thread {
                    tid: Tid(index as i32),
                    role: if index == 0 { Role::Main } else { Role::Worker },
                    stack: None,
                    motion: match call {
                        Some(_) => Motion::Settled,
                        None => Motion::Unproved(Doubt::NotBlocked),
                    },
                    activity: call.map_or(Activity::Computing, |it| Activity::Mpi(it.into())),
                    circumstances: Vec::new(),
                    also_seen: Vec::new(),
                }
            };
            let living =
                (0..threads.len()).filter(|&it| it == 0 || self.statement(own, it).is_some());
            let living = living.map(thread).collect();
            view.state.thread_level = Some(ThreadLevel::Multiple);
            builder.rank(RankState::new(
                rank(own),
                format!("node{}", self.job.hosts[own]).into(),
                Pid(1),
                Record {
                    condition: Condition::Alive,
                    progressed: false,
                    threads: living,
                    mpi: Some(view.state.into()),
                },
            ));
        }
        builder.finish(Job {
            size: self.threads.len() as u32,
            ..Job::default()
        })
    }

    fn requests_of(&self, own: usize) -> impl Iterator<Item = (usize, &machine::Request)> {
        self.requests
            .iter()
            .enumerate()
            .filter(move |(_, it)| it.rank == own)
    }

    fn parts_of(&self, own: usize) -> impl Iterator<Item = (usize, &machine::Part)> {
        self.parts
            .iter()
            .enumerate()
            .filter(move |(_, it)| it.rank == own)
    }

    fn communicators_of(&self, own: usize) -> impl Iterator<Item = usize> {
        (0..COMMS).filter(move |&comm| self.job.members(comm).contains(&own))
    }

    fn counts_of_collectives(&self, own: usize) -> Vec<(CommId, u64)> {
        let kept = self
            .communicators_of(own)
            .filter(|&comm| !self.has_freed[own][comm]);
        kept.map(|comm| (CommId(comm as u32), self.collectives_entered(own, comm)))
            .collect()
    }

    /// The library's own structures. Its communicators are numbered from `first`.
    fn read(&self, own: usize, library: Library, first: usize) -> View {
        let id = |comm: usize| CommId((first + comm) as u32);
        let mut view = View::default();
        let pending = || self.requests_of(own).filter(|(_, it)| !it.is_complete);
        for (index, it) in pending().filter(|(_, it)| library != Library::Opaque || !it.is_internal)
        {
            let added = Request {
                internal: it.is_internal,
                // Not every library marks a send.
                matched: !it.transfer.is_send && it.partner.is_some() && library != Library::Opaque,
                ..Request::new(operation(it.transfer, Some(id(it.transfer.comm))))
            };
            view.add(Handle::Request(index), added);
        }
        let is_ledger = library == Library::Ledger;
        for (index, part) in self.parts_of(own) {
            let steps = part
                .steps
                .iter()
                .filter_map(|&it| view.id(Handle::Request(it)));
            let read = Collective {
                comm: Some(id(part.collective.comm)),
                sequence: is_ledger.then_some(part.sequence),
                root: Some(rank(part.collective.root)),
                steps: steps.collect(),
                in_shared_memory: false,
                partners: None,
            };
            let is_listed =
                !read.steps.is_empty() || (is_ledger && !self.is_complete(Handle::Part(index)));
            if !part.collective.is_blocking && is_listed {
                let name = is_ledger.then(|| name_of(part.collective));
                view.add(
                    Handle::Part(index),
                    Request::new(Operation::Collective(name, read.clone().into())),
                );
            }
            view.parts.insert(index, read);
        }
        if library == Library::Opaque {
            return view;
        }
        // A freed communicator lasts as long as a request refers to it.
        let is_kept = |&comm: &usize| {
            !self.has_freed[own][comm] || pending().any(|(_, it)| it.transfer.comm == comm)
        };
        let sends = || {
            self.requests
                .iter()
                .filter(|it| it.transfer.is_send && is_kept(&it.transfer.comm))
        };
        let arrived = || {
            sends()
                .filter(|it| it.transfer.peer == Some(own) && it.stage >= MessageStage::Unreceived)
        };
        let message = |it: &machine::Request| Message {
            envelope: Envelope {
                peer: Peer::Rank(rank(it.rank)),
                ..envelope(it.transfer, Some(id(it.transfer.comm)))
            },
            internal: it.is_internal,
            eager: it.is_eager,
        };
        let state = &mut view.state;
        state.requests_complete = true;
        state.unexpected = Some(
            arrived()
                .filter(|it| it.stage == MessageStage::Unreceived)
                .map(message)
                .collect(),
        );
        state.collectives_entered = is_ledger.then(|| self.counts_of_collectives(own));
        if library == Library::Counting {
            let mut counts = BTreeMap::<_, (u16, u16)>::new();
            for it in sends().filter(|it| it.rank == own) {
                counts
                    .entry((it.transfer.comm, it.transfer.peer.unwrap()))
                    .or_default()
                    .0 += 1;
            }
            for it in arrived() {
                counts.entry((it.transfer.comm, it.rank)).or_default().1 += 1;
            }
            let tally = |((comm, peer), (sent, arrived))| Tally {
                comm: id(comm),
                peer: rank(peer),
                sent,
                arrived,
            };
            state.tallies = Some(counts.into_iter().map(tally).collect());
            state.tallied = self.communicators_of(own).filter(is_kept).map(id).collect();
        }
        view
    }

    /// A recorder knows of calls, and of nothing that happened inside them.
    fn record(&self, own: usize, underlying: Underlying) -> View {
        let id = |comm: usize| (!self.has_freed[own][comm]).then_some(CommId(comm as u32));
        let is_held = |handle| {
            let mut threads = self.threads[own].iter();
            threads.any(|it| {
                it.started
                    .iter()
                    .chain(it.awaited.iter().flatten())
                    .any(|&it| it == handle)
            })
        };
        let mut view = View::default();
        let mut history = History {
            strict: self.job.is_strict,
            is_counted: true,
            underlying: Some(underlying.into()),
            ..History::default()
        };
        for (index, it) in self.requests_of(own).filter(|(_, it)| !it.is_internal) {
            let (transfer, handle) = (it.transfer, Handle::Request(index));
            let comm = id(transfer.comm);
            if is_held(handle) {
                let operation = if it.was_cancelled {
                    Operation::Other
                } else {
                    operation(transfer, comm)
                };
                let added = view.add(handle, Request::new(operation));
                history
                    .made_strict
                    .extend((history.strict && transfer.is_send).then_some(added));
            }
            match (comm, transfer.is_send, it.partner) {
                (Some(comm), true, _) => {
                    count(&mut history.sent, comm, transfer.peer.unwrap(), transfer)
                }
                (Some(comm), false, Some(send)) if !is_held(handle) => {
                    let send = &self.requests[send];
                    count(&mut history.received, comm, send.rank, send.transfer);
                }
                _ => {}
            }
        }
        for (index, part) in self.parts_of(own) {
            let collective = part.collective;
            let recorded = Collective {
                comm: id(collective.comm),
                sequence: Some(part.sequence),
                root: matches!(collective.name, "Bcast" | "Reduce")
                    .then_some(rank(collective.root)),
                ..Collective::default()
            };
            history
                .collectives
                .extend(recorded.comm.map(|comm| PastCollective {
                    comm,
                    sequence: part.sequence,
                    name: name_of(collective),
                    root: recorded.root,
                    operation: None,
                    bytes: Some(if collective.is_empty {
                        0
                    } else {
                        bytes(collective.is_long)
                    }),
                    site: None,
                    digest: 0,
                }));
            if !collective.is_blocking && is_held(Handle::Part(index)) {
                let started =
                    Operation::Collective(Some(name_of(collective)), recorded.clone().into());
                view.add(Handle::Part(index), Request::new(started));
            }
            view.parts.insert(index, recorded);
        }
        let freed = (0..COMMS).filter(|&comm| self.has_freed[own][comm]);
        history.freed = freed
            .map(|comm| (comm as u64, self.collectives_entered(own, comm)))
            .collect();
        view.state.requests_complete = true;
        view.state.collectives_entered = Some(self.counts_of_collectives(own));
        view.state.history = Some(history.into());
        view
    }
}

fn count(flows: &mut Vec<Flow>, comm: CommId, peer: usize, message: Transfer) {
    let (peer, tag) = (rank(peer), message.tag.unwrap());
    let is_its = |it: &mut Flow| {
        (it.comm, it.peer, it.last_tag % TAG_LANES) == (comm, peer, tag % TAG_LANES)
    };
    let before = flows.extract_if(.., is_its).next().map(|it| it.sums);
    let negated = Sums::default().less([tag].into_iter().collect());
    flows.push(Flow {
        comm,
        peer,
        sums: before.unwrap_or_default().less(negated),
        last_tag: tag,
        last_bytes: Some(bytes(message.is_long)),
        last_site: None,
    });
}
