//! Hung jobs of any size, as each node's agent would see them on Open MPI.

mod recorded;

use snapshot::*;

use self::recorded::Recorder;

pub const RANKS_PER_NODE: u32 = 128;
/// The rank that skips the collective. A low one gives all the others a partner in every round.
const ABSENTEE: u32 = 5;
const WORLD: CommId = CommId(0);
const FIRST_STEP: u32 = 40;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Hang {
    /// One rank skipped a send in a halo exchange whose tag is the step. Every other rank has got
    /// as many steps further as it is hops away.
    Halo,
    /// Every rank sends to the next before it receives.
    Ring,
    /// One rank skipped an `MPI_Allreduce`, done by recursive doubling, and is in `MPI_Finalize`.
    Collective,
}

/// A job on a periodic grid with an even number of rows and of columns.
#[derive(Clone, Copy)]
pub struct HungJob {
    pub hang: Hang,
    pub columns: u32,
    pub rows: u32,
    /// It ran under `mpiwhy run`.
    pub is_recorded: bool,
}

impl Hang {
    pub const ALL: [Self; 3] = [Self::Halo, Self::Ring, Self::Collective];
}

impl HungJob {
    pub fn size(self) -> u32 {
        self.columns * self.rows
    }

    pub fn nodes(self) -> u32 {
        self.size().div_ceil(RANKS_PER_NODE)
    }

    /// The ranks that a report must blame, and the kind of its first cause.
    pub fn answer(self) -> (RankSet, &'static str) {
        match self.hang {
            Hang::Halo => {
                let pair = [self.starved(), self.starved() + 1];
                (pair.into_iter().map(Rank).collect(), "never_sent")
            }
            Hang::Ring => (RankSet::world(self.size()), "head_to_head_sends"),
            Hang::Collective => (Rank(ABSENTEE).into(), "already_in_finalize"),
        }
    }

    pub fn node(self, node: u32) -> Snapshot {
        let mut builder = SnapshotBuilder::default();
        builder.communicator(Communicator {
            members: RankSet::world(self.size()),
            name: Some("MPI_COMM_WORLD".into()),
            ..Communicator::default()
        });
        let helpers = ["progress_engine", "listen_thread"].map(|name| {
            let frames = [
                frames(Owner::System, &["clone3", "start_thread"]),
                frames(Owner::Mpi, &[name, "event_base_loop", "epoll_dispatch"]),
                frames(Owner::System, &["epoll_wait"]),
            ];
            stack(&mut builder, frames.concat())
        });
        let recorder = self.is_recorded.then(|| Recorder::new(self, &mut builder));
        let host: HostName = format!("node{node:05}").into();
        let mut stacks = std::collections::HashMap::new();
        let first = node * RANKS_PER_NODE;
        for rank in first..self.size().min(first + RANKS_PER_NODE) {
            let pid = (3000 + node * 37 % 20_000 + rank - first) as i32;
            let (call, mpi) = match &recorder {
                Some(it) => it.state(&mut builder, rank, Tid(pid)),
                None => self.state(rank),
            };
            // A sample catches each rank somewhere in the library's polling loop.
            let spot = (rank.wrapping_mul(0x9e37_79b9) >> 29) as usize;
            let main = *(stacks.entry((call.name.clone(), spot)))
                .or_insert_with(|| stack(&mut builder, main_frames(&call.name, spot)));
            let thread = |tid, role, stack, activity, motion| Thread {
                tid: Tid(tid),
                role,
                stack: Some(stack),
                activity,
                motion,
                circumstances: Vec::new(),
                also_seen: Vec::new(),
            };
            let helper = |index: usize| {
                let syscall = "epoll_wait".into();
                let asleep = Activity::System(SystemWait::Other { syscall }.into());
                let tid = pid + 200 * (index as i32 + 1) + spot as i32;
                let motion = Motion::Unproved(Doubt::NotBlocked);
                thread(tid, Role::Helper, helpers[index], asleep, motion)
            };
            let main = thread(
                pid,
                Role::Main,
                main,
                Activity::Mpi(call.into()),
                Motion::Settled,
            );
            builder.rank(RankState::new(
                Rank(rank),
                host.clone(),
                Pid(pid),
                Record {
                    condition: Condition::Alive,
                    progressed: false,
                    threads: vec![main, helper(0), helper(1)],
                    mpi: Some(mpi.into()),
                },
            ));
        }
        let mut snapshot = builder.finish(Job {
            size: self.size(),
            program: Some("/opt/solver/bin/solver".into()),
            ..Job::default()
        });
        snapshot.drop_unused_self_communicators();
        snapshot
    }

    /// The rank that lacks the lost message, which the next rank should have sent.
    fn starved(self) -> u32 {
        self.rows / 3 * self.columns + self.columns / 3
    }

    fn neighbours(self, rank: u32) -> [u32; 4] {
        let Self { columns, rows, .. } = self;
        let (x, y) = (rank % columns, rank / columns);
        [(1, 0), (columns - 1, 0), (0, 1), (0, rows - 1)]
            .map(|(dx, dy)| (y + dy) % rows * columns + (x + dx) % columns)
    }

    /// The step of the halo exchange that a rank has got to.
    fn step(self, rank: u32) -> u32 {
        let Self { columns, rows, .. } = self;
        let hops = |a: u32, b, around: u32| a.abs_diff(b).min(around - a.abs_diff(b));
        let across = hops(rank % columns, self.starved() % columns, columns);
        let down = hops(rank / columns, self.starved() / columns, rows);
        FIRST_STEP
            + if self.hang == Hang::Halo {
                across + down
            } else {
                0
            }
    }

    fn state(self, rank: u32) -> (Call, MpiState) {
        let internal = self.hang == Hang::Collective;
        let envelope = |peer, tag: u32, bytes| Envelope {
            comm: Some(WORLD),
            peer: Peer::Rank(Rank(peer)),
            tag: Tag::Value(if internal { -12 } else { tag as i32 }),
            bytes: Some(bytes),
        };
        let (mut operations, mut arrived) = (Vec::new(), Vec::new());
        let name = match self.hang {
            Hang::Halo => {
                let step = self.step(rank);
                for peer in self.neighbours(rank) {
                    let is_lost = (rank, peer) == (self.starved(), self.starved() + 1);
                    if is_lost || self.step(peer) < step {
                        operations.push(Operation::Receive(envelope(peer, step, 2048)));
                    }
                    if self.step(peer) > step {
                        arrived.push(envelope(peer, step + 1, 2048));
                    }
                }
                "MPI_Waitall"
            }
            Hang::Ring => {
                let size = self.size();
                let next = envelope((rank + 1) % size, 7, 1 << 20);
                operations.push(Operation::Send(next, SendMode::Standard));
                arrived.push(envelope((rank + size - 1) % size, 7, 1 << 20));
                "MPI_Send"
            }
            Hang::Collective => {
                let round = (rank ^ ABSENTEE).checked_ilog2();
                let partner = |round: u32| envelope(rank ^ (1 << round), 0, 8);
                operations.extend(round.map(partner).map(Operation::Receive));
                let later = round.map_or(0, |round| round + 1)..u32::BITS;
                arrived.extend(
                    later
                        .filter(|it| rank ^ (1 << it) < self.size())
                        .map(partner),
                );
                round.map_or("MPI_Finalize", |_| "MPI_Allreduce")
            }
        };
        let ids = (0..operations.len() as u32).map(RequestId).collect();
        let wait = match self.hang {
            Hang::Halo | Hang::Ring => Wait::All(ids),
            Hang::Collective => Wait::Collective(Collective {
                comm: Some(WORLD),
                steps: ids,
                ..Collective::default()
            }),
        };
        let request = |operation| Request {
            operation,
            certainty: Certainty::Exact,
            internal,
            matched: false,
            unmatched: false,
            posted_at: None,
        };
        let sent = |from, to| {
            let is_lost = (to, from) == (self.starved(), self.starved() + 1);
            self.step(from) as u16 - u16::from(is_lost && self.hang == Hang::Halo)
        };
        let tallies = self.neighbours(rank).map(|peer| Tally {
            comm: WORLD,
            peer: Rank(peer),
            sent: sent(rank, peer),
            arrived: sent(peer, rank),
        });
        let message = |envelope| Message {
            envelope,
            internal,
            eager: self.hang != Hang::Ring,
        };
        let mpi = MpiState {
            thread_level: Some(ThreadLevel::Single),
            requests: operations.into_iter().map(request).collect(),
            requests_complete: true,
            unexpected: Some(arrived.into_iter().map(message).collect()),
            tallies: Some(tallies.into()),
            ..MpiState::default()
        };
        (
            Call {
                wait,
                ..Call::named(name)
            },
            mpi,
        )
    }
}

fn frames(owner: Owner, functions: &[&str]) -> Vec<Frame> {
    let module = match owner {
        Owner::User => "/opt/solver/bin/solver",
        Owner::Mpi => "/usr/lib/x86_64-linux-gnu/libmpi.so.40.30.4",
        Owner::System => "/usr/lib/x86_64-linux-gnu/libc.so.6",
    };
    let frame = |function: &&str| {
        let line: u32 = function.bytes().map(u32::from).sum();
        Frame {
            function: Some((*function).into()),
            file: (owner == Owner::User).then(|| "/opt/solver/src/solver.c".into()),
            line: (owner == Owner::User).then_some(line),
            module: Some(module.into()),
            address: Some(format!("{:#x}", line * 96)),
            owner,
            ..Frame::default()
        }
    };
    functions.iter().map(frame).collect()
}

fn main_frames(call: &str, spot: usize) -> Vec<Frame> {
    let own: &[&str] = match call {
        "MPI_Finalize" => &["main", "shut_down"],
        _ => &["main", "solve", "advance", "communicate"],
    };
    let (entry, poll) = (format!("P{call}"), format!("poll_transport_{spot}"));
    let library = [&entry, "ompi_request_wait", "opal_progress", &poll];
    let start = ["_start", "__libc_start_main", "__libc_start_call_main"];
    [
        frames(Owner::System, &start),
        frames(Owner::User, own),
        frames(Owner::Mpi, &library),
    ]
    .concat()
}

fn stack(builder: &mut SnapshotBuilder, frames: Vec<Frame>) -> StackId {
    let frames = frames.into_iter().map(|it| builder.frame(it)).collect();
    builder.stack(Stack {
        frames,
        truncated: false,
    })
}
