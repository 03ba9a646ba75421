//! The same jobs as the collectors read them under `mpiwhy run`: the recorder's view of each rank,
//! its history, and the library's view beneath.

use snapshot::*;

use super::{ABSENTEE, FIRST_STEP, Hang, HungJob, WORLD, main_frames, stack};

/// How many calls a ledger keeps, and how many collectives of one communicator.
const CALLS: usize = 64;
const COLLECTIVES: usize = 16;

pub(super) struct Recorder {
    job: HungJob,
    /// The library's own view of the world.
    own_world: CommId,
    /// Where the program receives, sends and waits.
    sites: [Option<StackId>; 3],
}

impl Recorder {
    pub fn new(job: HungJob, builder: &mut SnapshotBuilder) -> Self {
        let own_world = builder.communicator(Communicator {
            context: u64::MAX,
            members: RankSet::world(job.size()),
            name: Some("MPI_COMM_WORLD".into()),
            underlying: true,
            ..Communicator::default()
        });
        let sites = [0, 1, 2].map(|line| {
            let mut frames = main_frames("MPI_Wait", 0);
            frames.retain(|it| it.owner == Owner::User);
            frames.last_mut()?.line = Some(100 + line);
            Some(stack(builder, frames))
        });
        Self {
            job,
            own_world,
            sites,
        }
    }

    pub fn state(&self, builder: &mut SnapshotBuilder, rank: u32, main: Tid) -> (Call, MpiState) {
        let (mut call, mut own) = self.job.state(rank);
        call.renumber_communicators(|_| self.own_world);
        own.renumber_communicators(|_| self.own_world);
        own.tallied = vec![self.own_world];
        let underlying = Underlying::new(own, vec![(main, call.wait.clone())]);
        let mut history = History {
            is_counted: true,
            epochs: Some(Vec::new()),
            underlying: Some(underlying.into()),
            ..History::default()
        };
        let requests = match self.job.hang {
            Hang::Halo => self.halo(rank, &mut history),
            Hang::Ring => self.ring(rank, &mut history),
            Hang::Collective => self.collective(rank, &mut history),
        };
        let entered = history.collectives.last().map(|it| it.sequence);
        call.wait = match entered {
            None => Wait::All((0..requests.len() as u32).map(RequestId).collect()),
            sequence => Wait::Collective(Collective {
                comm: Some(WORLD),
                sequence,
                ..Collective::default()
            }),
        };
        history
            .calls
            .drain(..history.calls.len().saturating_sub(CALLS));
        let alone = builder.communicator(Communicator {
            context: 1,
            members: Rank(rank).into(),
            name: Some("MPI_COMM_SELF".into()),
            ..Communicator::default()
        });
        let mpi = MpiState {
            thread_level: Some(ThreadLevel::Single),
            requests,
            requests_complete: true,
            collectives_entered: Some(vec![(WORLD, entered.unwrap_or(0)), (alone, 0)]),
            history: Some(history.into()),
            ..MpiState::default()
        };
        (call, mpi)
    }

    fn halo(&self, rank: u32, history: &mut History) -> Vec<Request> {
        let (step, neighbours) = (self.job.step(rank) as i32, self.job.neighbours(rank));
        let lost = (
            self.job.starved() + 1,
            self.job.starved(),
            FIRST_STEP as i32,
        );
        let is_sent = |peer, tag| (rank, peer, tag) != lost;
        for (lane, peer) in (0..TAG_LANES).flat_map(|lane| neighbours.map(|it| (lane, it))) {
            let tags = (lane..=step).step_by(TAG_LANES as usize);
            let sent = tags.clone().filter(|&tag| is_sent(peer, tag));
            (history.sent).push(self.flow(peer, sent, Some(2048)));
            (history.received).push(self.flow(peer, tags.filter(|&tag| tag < step), None));
        }
        let mut requests = Vec::new();
        for tag in step - 8..=step {
            let receives = neighbours.map(|it| self.start(history, "MPI_Irecv", it, tag, 2048));
            let peers = neighbours.into_iter().filter(|&it| is_sent(it, tag));
            let sends = peers.map(|it| self.start(history, "MPI_Isend", it, tag, 2048));
            requests = receives.into_iter().chain(sends).collect();
            history.calls.push(self.wait("MPI_Waitall", None));
        }
        requests
    }

    fn ring(&self, rank: u32, history: &mut History) -> Vec<Request> {
        let (size, steps) = (self.job.size(), FIRST_STEP as usize);
        let (next, previous) = ((rank + 1) % size, (rank + size - 1) % size);
        let tags = |count| std::iter::repeat_n(7, count);
        history.sent = vec![self.flow(next, tags(steps + 1), Some(1 << 20))];
        history.received = vec![self.flow(previous, tags(steps), None)];
        for _ in 0..CALLS / 2 {
            self.start(history, "MPI_Send", next, 7, 8);
            self.start(history, "MPI_Recv", previous, 7, 8);
        }
        vec![self.start(history, "MPI_Send", next, 7, 1 << 20)]
    }

    fn collective(&self, rank: u32, history: &mut History) -> Vec<Request> {
        let last = u64::from(FIRST_STEP) + 1;
        for sequence in 1..=last {
            let reduces = (rank, sequence) != (ABSENTEE, last);
            let name = if reduces {
                "MPI_Allreduce"
            } else {
                "MPI_Finalize"
            };
            history.calls.push(self.wait(name, Some(WORLD)));
            let is_kept = sequence + COLLECTIVES as u64 > last;
            history.collectives.extend(is_kept.then(|| PastCollective {
                comm: WORLD,
                sequence,
                name: name.into(),
                root: None,
                operation: reduces.then(|| "MPI_SUM".into()),
                bytes: reduces.then_some(8),
                site: self.sites[2],
                digest: (sequence as u32).wrapping_mul(0x9e37_79b9),
            }));
        }
        Vec::new()
    }

    /// Only a sender knows the size.
    fn flow(&self, peer: u32, tags: impl Iterator<Item = i32> + Clone, bytes: Option<u64>) -> Flow {
        Flow {
            comm: WORLD,
            peer: Rank(peer),
            sums: tags.clone().collect(),
            last_tag: tags.last().unwrap(),
            last_bytes: bytes,
            last_site: self.sites[usize::from(bytes.is_some())],
        }
    }

    /// Notes a send or a receive, and gives its request.
    fn start(&self, history: &mut History, name: &str, peer: u32, tag: i32, bytes: u64) -> Request {
        let envelope = Envelope {
            comm: Some(WORLD),
            peer: Peer::Rank(Rank(peer)),
            tag: Tag::Value(tag),
            bytes: Some(bytes),
        };
        let (site, operation) = match name.ends_with("end") {
            true => (self.sites[1], Operation::Send(envelope, SendMode::Standard)),
            false => (self.sites[0], Operation::Receive(envelope)),
        };
        history.calls.push(PastCall {
            peer: Some(envelope.peer),
            tag: Some(envelope.tag),
            site,
            ..self.wait(name, envelope.comm)
        });
        Request {
            posted_at: site.filter(|_| name.starts_with("MPI_I")),
            ..Request::new(operation)
        }
    }

    fn wait(&self, name: &str, comm: Option<CommId>) -> PastCall {
        PastCall {
            name: name.into(),
            comm,
            site: self.sites[2],
            ..PastCall::default()
        }
    }
}
