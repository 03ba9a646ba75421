//! Random programs. Each starts out correct, and is then shuffled and thinned a little.

use fastrand::Rng;

/// The world, a duplicate of it, and one that lacks rank 0.
pub const COMMS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Transfer {
    pub is_send: bool,
    pub is_synchronous: bool,
    pub is_long: bool,
    pub comm: usize,
    /// `None` is a wildcard.
    pub peer: Option<usize>,
    pub tag: Option<i32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Collective {
    pub name: &'static str,
    pub comm: usize,
    pub root: usize,
    pub is_blocking: bool,
    pub is_long: bool,
    /// Its count is zero.
    pub is_empty: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Statement {
    /// A Send, a Recv or a Sendrecv.
    Blocking(Vec<Transfer>),
    Start(Transfer),
    Collective(Collective),
    /// These four apply to the requests that the thread has started.
    Waitall,
    Waitany,
    CancelReceives,
    FreeSends,
    FreeCommunicator(usize),
    Finalize,
}

#[derive(Debug)]
pub struct Job {
    /// By rank and thread.
    pub programs: Vec<Vec<Vec<Statement>>>,
    pub hosts: Vec<usize>,
    /// How many messages a rank can have on their way, to all its peers together.
    pub buffers: usize,
    /// The library buffers even long messages.
    pub is_all_eager: bool,
    /// A broadcast goes from member to member, rather than from the root to each.
    pub relays: bool,
    pub is_strict: bool,
}

fn chance(rng: &mut Rng, one_in: u8) -> bool {
    rng.u8(..one_in) == 0
}

impl Statement {
    fn uses(&self, comm: usize) -> bool {
        match self {
            Self::Blocking(transfers) => transfers.iter().any(|it| it.comm == comm),
            Self::Start(transfer) => transfer.comm == comm,
            _ => self.collective_on() == Some(comm),
        }
    }

    fn collective_on(&self) -> Option<usize> {
        match self {
            Self::Collective(it) => Some(it.comm),
            _ => None,
        }
    }
}

impl Job {
    pub fn random(rng: &mut Rng) -> Self {
        let (size, hosts, threads) = (rng.usize(2..=5), rng.usize(1..=2), rng.usize(1..=3));
        let mut job = Self {
            programs: (0..size)
                .map(|_| vec![Vec::new(); rng.usize(1..=threads)])
                .collect(),
            hosts: (0..size).map(|_| rng.usize(..hosts)).collect(),
            buffers: [1, 2, 100][rng.usize(..3)],
            is_all_eager: chance(rng, 4),
            relays: rng.bool(),
            is_strict: chance(rng, 6),
        };
        for _ in 0..rng.usize(2..12) {
            match rng.u8(..8) {
                0..5 => job.add_message(rng),
                5..7 => job.add_collective(rng),
                _ => {
                    use Statement::*;
                    let all = [Waitall, Waitany, CancelReceives, FreeSends];
                    let rank = rng.usize(..size);
                    job.thread(rng, rank).extend(rng.choice(all));
                }
            }
        }
        for threads in &mut job.programs {
            let is_alone = threads.len() == 1;
            for program in threads.iter_mut() {
                disturb(rng, program);
                for comm in (1..COMMS).filter(|_| is_alone) {
                    if let Some(last) = program.iter().rposition(|it| it.uses(comm))
                        && rng.bool()
                    {
                        program.insert(last + 1, Statement::FreeCommunicator(comm));
                    }
                }
                program.push(Statement::Waitall);
            }
            threads[0].push(Statement::Finalize);
        }
        job
    }

    pub fn members(&self, comm: usize) -> std::ops::Range<usize> {
        usize::from(comm == COMMS - 1)..self.programs.len()
    }

    fn thread(&mut self, rng: &mut Rng, rank: usize) -> &mut Vec<Statement> {
        rng.choice(&mut self.programs[rank]).unwrap()
    }

    fn add_message(&mut self, rng: &mut Rng) {
        let comm = rng.usize(..COMMS);
        let [from, to] = [(); 2].map(|()| rng.usize(self.members(comm)));
        let send = Transfer {
            is_send: true,
            is_synchronous: chance(rng, 4),
            is_long: rng.bool(),
            comm,
            peer: Some(to),
            // Two of these fall into one of the recorder's lanes.
            tag: rng.choice([0, 1, 17]),
        };
        let receive = Transfer {
            is_send: false,
            is_synchronous: false,
            peer: Some(from).filter(|_| !chance(rng, 5)),
            tag: send.tag.filter(|_| !chance(rng, 5)),
            ..send
        };
        for (rank, transfer) in [(from, send), (to, receive)] {
            let program = self.thread(rng, rank);
            match (rng.u8(..5), program.last_mut()) {
                (0, Some(Statement::Blocking(half)))
                    if half.len() == 1 && half[0].is_send != transfer.is_send =>
                {
                    half.push(transfer);
                }
                (0..3, _) if from != to => program.push(Statement::Blocking(vec![transfer])),
                _ => program.push(Statement::Start(transfer)),
            }
        }
    }

    fn add_collective(&mut self, rng: &mut Rng) {
        let comm = rng.usize(..COMMS);
        let name = rng
            .choice(["Barrier", "Allreduce", "Bcast", "Bcast", "Reduce"])
            .unwrap();
        let collective = Collective {
            name,
            comm,
            root: rng.usize(self.members(comm)),
            is_blocking: !chance(rng, 3),
            is_long: name != "Barrier" && rng.bool(),
            is_empty: name != "Barrier" && chance(rng, 6),
        };
        for rank in self.members(comm) {
            let threads = &mut self.programs[rank];
            let thread = comm % threads.len();
            threads[thread].push(Statement::Collective(collective));
        }
    }
}

/// Leaves the collectives of each communicator in their order, as far as they go.
fn disturb(rng: &mut Rng, program: &mut Vec<Statement>) {
    for _ in 0..rng.usize(..4) {
        if program.len() > 1 {
            let at = rng.usize(1..program.len());
            let comm = program[at].collective_on();
            if comm.is_none() || comm != program[at - 1].collective_on() {
                program.swap(at - 1, at);
            }
        }
    }
    if !program.is_empty() && chance(rng, 8) {
        let at = rng.usize(..program.len());
        let comm = program[at].collective_on();
        if comm.is_none()
            || program[at + 1..]
                .iter()
                .all(|it| it.collective_on() != comm)
        {
            program.remove(at);
        }
    }
}
