//! A model of an MPI library. It builds collectives from messages, and moves a message only while
//! the rank concerned is inside MPI.

use std::collections::VecDeque;

use fastrand::Rng;

use crate::program::{COMMS, Collective, Job, Statement, Transfer};

/// How far a send's message has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// It waits for a buffer.
    Queued,
    OnItsWay,
    Unreceived,
    /// A receive has taken it, and its data is being moved.
    Moving,
    /// The receive is complete, and the sender has yet to hear of it.
    Acknowledged,
    Over,
}

#[derive(Clone, Debug)]
pub struct Request {
    pub rank: usize,
    pub transfer: Transfer,
    /// It is a step of a collective.
    pub is_internal: bool,
    pub is_eager: bool,
    pub stage: Stage,
    pub partner: Option<usize>,
    pub is_complete: bool,
    pub was_cancelled: bool,
}

/// One rank's part in a collective.
#[derive(Clone, Debug)]
pub struct Part {
    pub rank: usize,
    pub collective: Collective,
    pub sequence: u64,
    rounds: VecDeque<Vec<Transfer>>,
    pub steps: Vec<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Handle {
    Request(usize),
    Part(usize),
}

#[derive(Clone, Debug, Default)]
pub struct Thread {
    /// The statement that it is at.
    pub place: usize,
    /// What its call waits for, if it is in one.
    pub awaited: Option<Vec<Handle>>,
    /// What it has started, and not yet waited for.
    pub started: Vec<Handle>,
}

#[derive(Clone, Copy, Debug)]
enum Step {
    Enter(usize, usize),
    Return(usize, usize),
    Advance(usize),
    NextRound(usize),
}

#[derive(Clone)]
pub struct Machine<'a> {
    pub job: &'a Job,
    pub threads: Vec<Vec<Thread>>,
    pub requests: Vec<Request>,
    pub parts: Vec<Part>,
    pub has_freed: Vec<[bool; COMMS]>,
}

impl<'a> Machine<'a> {
    pub fn new(job: &'a Job) -> Self {
        let threads = job.programs.iter();
        Self {
            job,
            threads: threads
                .map(|it| vec![Thread::default(); it.len()])
                .collect(),
            requests: Vec::new(),
            parts: Vec::new(),
            has_freed: vec![[false; COMMS]; job.programs.len()],
        }
    }

    /// Takes up to so many steps, of any kind.
    pub fn run(&mut self, rng: &mut Rng, steps: usize) {
        for _ in 0..steps {
            let Some(step) = rng.choice(self.steps()) else {
                return;
            };
            self.take(step);
        }
    }

    /// Takes the steps that are over by the end of any watch. Computing, a long transfer and the
    /// way between two hosts may each take any time.
    pub fn settle(&mut self) {
        while let Some(step) = self.steps().into_iter().find(|&it| self.is_quick(it)) {
            self.take(step);
        }
    }

    fn is_quick(&self, step: Step) -> bool {
        match step {
            Step::Enter(..) => false,
            Step::Return(..) | Step::NextRound(_) => true,
            Step::Advance(id) => {
                let Request {
                    rank,
                    transfer,
                    stage,
                    ..
                } = self.requests[id];
                let is_local = self.job.hosts[rank] == self.job.hosts[transfer.peer.unwrap()];
                is_local && !matches!(stage, Stage::Unreceived | Stage::Moving)
            }
        }
    }

    pub fn statement(&self, rank: usize, thread: usize) -> Option<&'a Statement> {
        self.job.programs[rank][thread].get(self.threads[rank][thread].place)
    }

    pub fn is_complete(&self, handle: Handle) -> bool {
        match handle {
            Handle::Request(id) => self.requests[id].is_complete,
            Handle::Part(id) => self.parts[id].rounds.is_empty() && self.has_ended_its_round(id),
        }
    }

    fn has_ended_its_round(&self, part: usize) -> bool {
        (self.parts[part].steps.iter()).all(|&id| self.requests[id].is_complete)
    }

    fn is_inside(&self, rank: usize) -> bool {
        self.threads[rank].iter().any(|it| it.awaited.is_some())
    }

    fn steps(&self) -> Vec<Step> {
        let mut steps = Vec::new();
        for (rank, threads) in self.threads.iter().enumerate() {
            for (index, thread) in threads.iter().enumerate() {
                let has_joined = || (1..threads.len()).all(|it| self.statement(rank, it).is_none());
                match (self.statement(rank, index), &thread.awaited) {
                    (None, _) => {}
                    (Some(Statement::Finalize), None) if !has_joined() => {}
                    (_, None) => steps.push(Step::Enter(rank, index)),
                    (Some(statement), Some(awaited)) => {
                        steps.extend(
                            self.may_return(statement, awaited)
                                .then_some(Step::Return(rank, index)),
                        );
                    }
                }
            }
        }
        let requests = (0..self.requests.len()).filter(|&id| self.may_advance(id));
        let parts = (0..self.parts.len()).filter(|&id| {
            let part = &self.parts[id];
            !part.rounds.is_empty() && self.has_ended_its_round(id) && self.is_inside(part.rank)
        });
        steps.extend(
            requests
                .map(Step::Advance)
                .chain(parts.map(Step::NextRound)),
        );
        steps
    }

    fn may_return(&self, statement: &Statement, awaited: &[Handle]) -> bool {
        let has_finalized = |rank: usize| match self.statement(rank, 0) {
            Some(Statement::Finalize) => {
                self.is_inside(rank) && self.threads[rank][0].awaited.is_some()
            }
            other => other.is_none(),
        };
        match statement {
            Statement::Finalize => (0..self.threads.len()).all(has_finalized),
            Statement::Waitany => awaited.iter().any(|&it| self.is_complete(it)),
            _ => awaited.iter().all(|&it| self.is_complete(it)),
        }
    }

    fn may_advance(&self, id: usize) -> bool {
        let send = &self.requests[id];
        let (true, Some(to)) = (send.transfer.is_send, send.transfer.peer) else {
            return false;
        };
        let own = |it: &&Request| it.transfer.is_send && it.rank == send.rank;
        let mut earlier = self.requests[..id].iter().filter(own);
        let mut is_first =
            || !earlier.any(|it| it.transfer.peer == Some(to) && it.stage <= send.stage);
        let (sender_runs, receiver_runs) = (self.is_inside(send.rank), self.is_inside(to));
        match send.stage {
            Stage::Queued => {
                let taken = self
                    .requests
                    .iter()
                    .filter(own)
                    .filter(|it| it.stage == Stage::OnItsWay);
                sender_runs && is_first() && taken.count() < self.job.buffers
            }
            Stage::OnItsWay => receiver_runs && is_first(),
            Stage::Unreceived => send.is_eager && !send.is_complete && sender_runs && receiver_runs,
            Stage::Moving => receiver_runs && (sender_runs || send.is_complete),
            Stage::Acknowledged => sender_runs,
            Stage::Over => false,
        }
    }

    fn take(&mut self, step: Step) {
        match step {
            Step::Enter(rank, thread) => self.enter(rank, thread),
            Step::Return(rank, index) => {
                let mut awaited = self.threads[rank][index].awaited.take().unwrap();
                if self.statement(rank, index) == Some(&Statement::Waitany) {
                    awaited.retain(|&it| self.is_complete(it));
                    awaited.truncate(1);
                }
                let thread = &mut self.threads[rank][index];
                thread.started.retain(|it| !awaited.contains(it));
                thread.place += 1;
            }
            Step::Advance(id) => self.advance(id),
            Step::NextRound(id) => {
                let (rank, round) = (self.parts[id].rank, self.parts[id].rounds.pop_front());
                let steps = round
                    .into_iter()
                    .flatten()
                    .map(|it| self.post(rank, it, true));
                self.parts[id].steps = steps.collect();
            }
        }
    }

    fn advance(&mut self, id: usize) {
        let send = &mut self.requests[id];
        match send.stage {
            Stage::Queued => {
                send.stage = Stage::OnItsWay;
                send.is_complete = send.is_eager && !send.transfer.is_long;
            }
            Stage::OnItsWay => {
                send.stage = Stage::Unreceived;
                if let Some(receive) = (0..self.requests.len()).find(|&it| self.fits(id, it)) {
                    self.pair(id, receive);
                }
            }
            Stage::Unreceived => send.is_complete = true,
            Stage::Moving => self.deliver(id),
            Stage::Acknowledged | Stage::Over => {
                (send.stage, send.is_complete) = (Stage::Over, true)
            }
        }
    }

    fn fits(&self, send: usize, receive: usize) -> bool {
        let (send, receive) = (&self.requests[send], &self.requests[receive]);
        let (sent, wanted) = (send.transfer, receive.transfer);
        (sent.is_send && send.stage == Stage::Unreceived)
            && !(wanted.is_send || receive.is_complete || receive.partner.is_some())
            && (sent.comm, sent.peer, send.is_internal)
                == (wanted.comm, Some(receive.rank), receive.is_internal)
            && wanted.peer.is_none_or(|it| it == send.rank)
            && wanted.tag.is_none_or(|it| Some(it) == sent.tag)
    }

    fn pair(&mut self, send: usize, receive: usize) {
        self.requests[receive].partner = Some(send);
        self.requests[send].partner = Some(receive);
        self.requests[send].stage = Stage::Moving;
        if !self.requests[send].transfer.is_long {
            self.deliver(send);
        }
    }

    fn deliver(&mut self, id: usize) {
        let send = &mut self.requests[id];
        send.stage = if send.is_complete {
            Stage::Over
        } else {
            Stage::Acknowledged
        };
        let receive = send.partner.unwrap();
        self.requests[receive].is_complete = true;
    }

    fn post(&mut self, rank: usize, transfer: Transfer, is_internal: bool) -> usize {
        let is_synchronous = transfer.is_synchronous || (self.job.is_strict && !is_internal);
        let id = self.requests.len();
        self.requests.push(Request {
            rank,
            transfer,
            is_internal,
            is_eager: !is_synchronous && (!transfer.is_long || self.job.is_all_eager),
            stage: Stage::Queued,
            partner: None,
            is_complete: false,
            was_cancelled: false,
        });
        if let Some(send) = (0..id).find(|&it| self.fits(it, id)) {
            self.pair(send, id);
        } else if self.may_advance(id) {
            self.advance(id);
        }
        id
    }

    fn enter(&mut self, rank: usize, index: usize) {
        self.threads[rank][index].awaited = Some(Vec::new());
        let mut started = self.threads[rank][index].started.clone();
        let mut awaited = Vec::new();
        let is_send = |it: &Request| it.transfer.is_send;
        let statement = self.statement(rank, index).unwrap();
        match *statement {
            Statement::Blocking(ref transfers) => {
                awaited.extend(
                    transfers
                        .iter()
                        .map(|&it| Handle::Request(self.post(rank, it, false))),
                );
            }
            Statement::Start(it) => started.push(Handle::Request(self.post(rank, it, false))),
            Statement::Collective(it) if it.is_blocking => awaited.push(self.join(rank, it)),
            Statement::Collective(it) => started.push(self.join(rank, it)),
            Statement::Waitall | Statement::Waitany => awaited.clone_from(&started),
            Statement::CancelReceives => {
                for &handle in &started {
                    if let Handle::Request(id) = handle
                        && !is_send(&self.requests[id])
                    {
                        let receive = &mut self.requests[id];
                        receive.was_cancelled = true;
                        receive.is_complete |= receive.partner.is_none();
                    }
                }
            }
            Statement::FreeSends => {
                started.retain(
                    |&it| !matches!(it, Handle::Request(id) if is_send(&self.requests[id])),
                );
            }
            Statement::FreeCommunicator(comm) => self.has_freed[rank][comm] = true,
            Statement::Finalize => {}
        }
        let blocks = !awaited.is_empty() || *statement == Statement::Finalize;
        let thread = &mut self.threads[rank][index];
        thread.started = started;
        thread.awaited = blocks.then_some(awaited);
        thread.place += usize::from(!blocks);
    }

    pub fn collectives_entered(&self, rank: usize, comm: usize) -> u64 {
        let parts = self.parts.iter();
        parts
            .filter(|it| (it.rank, it.collective.comm) == (rank, comm))
            .count() as u64
    }

    fn join(&mut self, rank: usize, collective: Collective) -> Handle {
        let Collective {
            name, comm, root, ..
        } = collective;
        let sequence = self.collectives_entered(rank, comm) + 1;
        // The root first.
        let mut members: Vec<usize> = self.job.members(comm).collect();
        members.sort_by_key(|&it| it != root);
        let own = members.iter().position(|&it| it == rank).unwrap();
        let round = |phase: i32, is_send, peers: &[usize], is_long| -> Vec<Transfer> {
            let tag = Some(-10 * sequence as i32 - phase);
            let transfer = |&peer| Transfer {
                is_send,
                is_synchronous: false,
                is_long,
                comm,
                peer: Some(peer),
                tag,
            };
            peers.iter().map(transfer).collect()
        };
        let inwards = |phase, is_long| match own {
            0 => vec![round(phase, false, &members[1..], is_long)],
            _ => vec![round(phase, true, &members[..1], is_long)],
        };
        let outwards = |phase, is_long| match (own, self.job.relays) {
            (_, true) => vec![
                round(phase, false, &members[own.saturating_sub(1)..own], is_long),
                round(
                    phase,
                    true,
                    members.get(own + 1..own + 2).unwrap_or_default(),
                    is_long,
                ),
            ],
            (0, _) => vec![round(phase, true, &members[1..], is_long)],
            _ => vec![round(phase, false, &members[..1], is_long)],
        };
        let mut rounds = Vec::new();
        if self.job.is_strict && collective.is_blocking {
            rounds.extend([inwards(0, false), outwards(1, false)].concat());
        }
        if !collective.is_empty && name != "Bcast" {
            rounds.extend(inwards(2, collective.is_long));
        }
        if !collective.is_empty && name != "Reduce" {
            rounds.extend(outwards(3, collective.is_long));
        }
        rounds.retain(|it| !it.is_empty());
        self.parts.push(Part {
            rank,
            collective,
            sequence,
            rounds: rounds.into(),
            steps: Vec::new(),
        });
        let id = self.parts.len() - 1;
        self.take(Step::NextRound(id));
        Handle::Part(id)
    }
}
