//! Generated jobs, and what each of their hosts would report.

use mpiwhy_snapshot::*;
use proptest::prelude::*;

/// One rank. Partners are offsets from the rank if `is_relative`.
#[derive(Clone, Debug)]
pub struct Plan {
    pub host: u32,
    pub pid: i32,
    pub line: u32,
    pub context: u64,
    pub partners: Vec<(u32, bool)>,
    pub is_recorded: bool,
}

pub fn plans() -> impl Strategy<Value = Vec<Plan>> {
    let partners = prop::collection::vec((0u32..3, any::<bool>()), 0..3);
    let fields = (0u32..3, 1..6, 1u32..3, 0u64..2, partners, any::<bool>());
    let plan = fields.prop_map(|(host, pid, line, context, partners, is_recorded)| Plan {
        host,
        pid,
        line,
        context,
        partners,
        is_recorded,
    });
    let kinds = prop::collection::vec(plan, 1..5);
    let picks = prop::collection::vec((0usize..4, 0u32..3, 0..3), 1..24);
    (kinds, picks).prop_map(|(kinds, picks)| {
        let pick = |(kind, host, pid): (usize, u32, i32)| {
            let kind = kinds[kind % kinds.len()].clone();
            Plan {
                host: kind.host.min(host),
                pid: kind.pid + pid,
                ..kind
            }
        };
        picks.into_iter().map(pick).collect()
    })
}

/// A ring of alike ranks, four to a host.
pub fn ring(size: u32) -> Vec<Plan> {
    let plan = |rank| Plan {
        host: rank / 4,
        pid: 100 + (rank % 4) as i32,
        line: 7,
        context: 0,
        partners: vec![(1, true), (0, false)],
        is_recorded: false,
    };
    (0..size).map(plan).collect()
}

/// What a collector would make of the ranks on the hosts that it `sees`.
pub fn snapshot(plans: &[Plan], sees: impl Fn(u32) -> bool) -> Snapshot {
    let size = plans.len() as u32;
    let mut builder = SnapshotBuilder::default();
    let mut absent = RankSet::new();
    for (rank, plan) in (0..).zip(plans) {
        if sees(plan.host) {
            add_rank(&mut builder, rank, size, plan);
        } else {
            absent.insert(Rank(rank));
        }
    }
    if !absent.is_empty() {
        builder.gap(Gap::new(absent, Missing::NoProcess));
    }
    builder.finish(Job {
        size,
        ..Job::default()
    })
}

fn add_rank(builder: &mut SnapshotBuilder, rank: u32, size: u32, plan: &Plan) {
    let mut stack = |line| {
        let frames = [0, line].map(|line| {
            builder.frame(Frame {
                line: Some(line),
                ..Frame::default()
            })
        });
        Some(builder.stack(Stack {
            frames: frames.into(),
            truncated: false,
        }))
    };
    let (here, site, made) = (stack(plan.line), stack(plan.line + 10), stack(20));
    let comm = builder.communicator(Communicator {
        context: plan.context,
        members: RankSet::world(size),
        created_at: made,
        ..Communicator::default()
    });
    let peers = (plan.partners.iter())
        .map(|&(peer, is_relative)| Rank((peer + if is_relative { rank } else { 0 }) % size));
    let requests = peers.clone().map(|peer| Request {
        operation: Operation::Receive(Envelope {
            comm: Some(comm),
            peer: Peer::Rank(peer),
            tag: Tag::Value(5),
            bytes: Some(8),
        }),
        certainty: Certainty::Exact,
        internal: false,
        matched: false,
        unmatched: false,
        posted_at: site,
    });
    let tallies = peers.clone().take(1).map(|peer| Tally {
        comm,
        peer,
        sent: plan.line as u16,
        arrived: 1,
    });
    let epochs = peers.map(|target| Epoch {
        window: comm,
        kind: EpochKind::Lock {
            target,
            exclusive: true,
        },
        stage: Stage::Held,
        site,
    });
    let history = History {
        epochs: Some(epochs.collect()),
        ..History::default()
    };
    let mut call = Call::named("MPI_Waitall");
    call.wait = Wait::All((0..plan.partners.len() as u32).map(RequestId).collect());
    let join = SystemWait::Join {
        thread: Some(Tid(plan.pid)),
    };
    let thread = |offset, role, activity| Thread {
        tid: Tid(plan.pid + offset),
        role,
        stack: here,
        activity,
        motion: Motion::Settled,
        circumstances: Default::default(),
        also_seen: Vec::new(),
    };
    builder.rank(RankState::new(
        Rank(rank),
        format!("node{:02}", plan.host).into(),
        Pid(plan.pid),
        Record {
            condition: Condition::Alive,
            progressed: false,
            threads: vec![
                thread(0, Role::Main, Activity::Mpi(call.into())),
                thread(plan.pid, Role::Worker, Activity::System(join.into())),
            ],
            mpi: Some(
                MpiState {
                    requests: requests.collect(),
                    tallies: Some(tallies.collect()),
                    collectives_entered: Some(vec![(comm, 3)]),
                    history: plan.is_recorded.then(|| history.into()),
                    ..MpiState::default()
                }
                .into(),
            ),
        },
    ));
    if plan.line == 1 {
        let file = "app".into();
        builder.gap(Gap::new(Rank(rank), Missing::NoLines { file }));
    }
}
