//! Runs random programs on a model of MPI, stops them anywhere, and checks each `deadlock` by
//! letting the program go on. The model shares no code with the analysis.
//!
//! `MPIWHY_SEEDS` sets the number of programs.

mod machine;
mod program;
mod sources;

use std::sync::Arc;
use std::thread::{self, ScopedJoinHandle};

use fastrand::Rng;
use mpiwhy_analyzers::{Analysis, VerdictKind, diagnose};
use snapshot::{Activity, Certainty, Operation, Peer, Snapshot, Tag, Wait};

use machine::Machine;
use program::{Job, Statement};
use sources::{Library, Source};

const STOPS: usize = 6;
/// How many ways of going on are tried against an accusation.
const FUTURES: usize = 8;

fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("MPIWHY_SEEDS").map_or(1000, |count| count.parse().unwrap())
}

fn sources(job: &Job) -> Vec<Source> {
    use Library::*;
    let mut all = vec![Queues, Opaque];
    all.extend((!job.is_all_eager).then_some(Counting));
    let recorded = all.clone().into_iter().map(Source::Recorder);
    all.extend(
        job.hosts
            .iter()
            .all(|&it| it == job.hosts[0])
            .then_some(Ledger),
    );
    let direct = all
        .into_iter()
        .map(Source::Direct)
        .filter(|_| !job.is_strict);
    direct.chain(recorded).collect()
}

/// Takes from one rank something that a collector may fail to read.
fn blur(rng: &mut Rng, snapshot: &mut Snapshot) {
    let (place, kind) = (rng.usize(..snapshot.ranks.len()), rng.u8(..7));
    let state = &mut snapshot.ranks[place];
    let mpi = state.mpi.as_mut().unwrap();
    // A recorder knows its envelopes.
    for request in mpi.requests.iter_mut().filter(|_| mpi.history.is_none()) {
        if let Operation::Send(envelope, _) | Operation::Receive(envelope) = &mut request.operation
        {
            match kind {
                0 => envelope.peer = Peer::Unknown,
                1 => (envelope.comm, envelope.tag) = (None, Tag::Unknown),
                2 => (envelope.tag, request.certainty) = (Tag::Value(9), Certainty::Inferred),
                _ => {}
            }
        }
    }
    match (kind, mpi.history.as_mut().map(Arc::make_mut)) {
        (3, Some(history)) => history.is_counted = false,
        (3, None) => (mpi.requests_complete, mpi.unexpected, mpi.tallies) = (false, None, None),
        (4, Some(history)) => history.underlying = Some(Box::default()),
        (5, _) => {
            for thread in &mut state.threads {
                if let Activity::Mpi(call) = &mut thread.activity {
                    Arc::make_mut(call).wait = Wait::Unknown;
                }
            }
        }
        (6, _) => _ = snapshot.ranks.remove(place),
        _ => {}
    }
}

/// Whether the snapshot is called a deadlock. Panics if a rank that it names can go on.
fn check(rng: &mut Rng, machine: &Machine, snapshot: &Snapshot, context: &str) -> bool {
    let diagnosis = diagnose(snapshot);
    if diagnosis.kind != VerdictKind::Deadlock {
        return false;
    }
    assert!(!diagnosis.culprits.is_empty(), "{context}");
    for _ in 0..FUTURES {
        let mut future = machine.clone();
        future.run(rng, usize::MAX);
        for rank in diagnosis.culprits.union(&diagnosis.victims).iter() {
            let threads = [machine, &future].map(|it| &it.threads[rank.0 as usize]);
            let mut threads = threads[0].iter().zip(threads[1]);
            assert!(
                threads.any(|(then, now)| then.awaited.is_some() && then.place == now.place),
                "{context}: rank {rank} can go on\n{:?}\n{:?}\n{:?}",
                machine.job,
                machine.threads,
                snapshot.ranks,
            );
        }
    }
    true
}

/// A job that has been read back shares its records, and must get the same diagnosis.
fn check_sharing(snapshot: &Snapshot, context: &str) {
    let shared = serde_json::from_slice(&serde_json::to_vec(snapshot).unwrap()).unwrap();
    let [own, shared] = [snapshot, &shared].map(|it| format!("{:?}", diagnose(it)));
    assert_eq!(own, shared, "{context}");
}

/// Checks one program at each of its stops, and counts the deadlocks that were reported.
fn check_program(seed: u64) -> u64 {
    let rng = &mut Rng::with_seed(seed);
    let job = Job::random(rng);
    let mut machine = Machine::new(&job);
    let mut proofs = 0;
    for stop in 0..STOPS {
        let steps = rng.usize(1..6 * job.programs.len());
        machine.run(rng, steps);
        machine.settle();
        for source in sources(&job) {
            let mut snapshot = machine.snapshot(source);
            if rng.u8(..4) == 0 {
                blur(rng, &mut snapshot);
            }
            let context = format!("seed {seed}, stop {stop}, {source:?}");
            if stop == STOPS - 1 && seed.is_multiple_of(3) {
                check_sharing(&snapshot, &context);
            }
            proofs += u64::from(check(rng, &machine, &snapshot, &context));
        }
    }
    proofs
}

#[test]
fn no_rank_that_is_called_deadlocked_can_go_on() {
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let check_share = |core| seeds().skip(core).step_by(cores).map(check_program).sum();
    let proofs: u64 = thread::scope(|scope| {
        let start = |core| scope.spawn(move || check_share(core));
        let shares: Vec<ScopedJoinHandle<u64>> = (0..cores).map(start).collect();
        shares.into_iter().map(|it| it.join().unwrap()).sum()
    });
    assert!(
        proofs > seeds().end,
        "only {proofs} verdicts were put to the test"
    );
}

#[test]
fn a_plain_job_that_is_wholly_stuck_is_called_deadlocked() {
    let is_plain = |statement: &Statement| match statement {
        Statement::Blocking(_) | Statement::Waitall | Statement::Finalize => true,
        Statement::Collective(it) => it.is_blocking && matches!(it.name, "Barrier" | "Allreduce"),
        _ => false,
    };
    let mut stuck = 0;
    for seed in seeds() {
        let rng = &mut Rng::with_seed(seed);
        let mut job = Job::random(rng);
        for threads in &mut job.programs {
            threads.truncate(1);
            threads[0].retain(is_plain);
            threads[0].retain(|it| !matches!(it, Statement::Collective(it) if it.comm > 0));
        }
        let mut machine = Machine::new(&job);
        machine.run(rng, usize::MAX);
        let is_stuck = machine.threads[0][0].awaited.is_some();
        stuck += u64::from(is_stuck);
        for source in [Source::Direct, Source::Recorder].map(|it| it(Library::Counting)) {
            let is_proved = diagnose(&machine.snapshot(source)).kind == VerdictKind::Deadlock;
            assert_eq!(
                is_proved, is_stuck,
                "seed {seed}, {source:?}\n{job:?}\n{:?}",
                machine.threads
            );
        }
        // The watchdog inspects a job only if the recorders alone give it cause.
        let mut look = machine.snapshot(Source::Recorder(Library::Opaque));
        let histories = look
            .ranks
            .iter_mut()
            .flat_map(|it| &mut it.mpi)
            .flat_map(|it| &mut it.history);
        histories.for_each(|it| Arc::make_mut(it).underlying = None);
        let is_suspected = Analysis::of(&look).may_be_deadlocked(&look);
        assert_eq!(
            is_suspected, is_stuck,
            "seed {seed}\n{job:?}\n{:?}",
            machine.threads
        );
    }
    assert!(stuck > seeds().end / 10, "only {stuck} jobs were stuck");
}
