//! Times the included runtime beside MPICH 5. See `docs/contributing/benchmarks.md`.

use std::time::Duration;

use testkit::rounds::{in_turns, summarize};
use testkit::{Mpi, Program};

/// Ranks, rounds, and the seconds that one job may take. MPICH's 64 ranks spin, and start slowly.
const SIZES: [(u32, usize, u64); 2] = [(2, 3, 5), (64, 1, 35)];
const PARTS: [&str; 2] = ["ping-pong", "Allreduce"];

/// Microseconds for each of [`PARTS`], or none if the time ran out.
fn measure(program: &Program, ranks: u32, seconds: u64) -> Option<Vec<f64>> {
    let launch = program.launch(ranks);
    let mut job = launch.with_time_limit(Duration::from_secs(seconds)).start();
    let outcome = job.finish();
    let numbers = outcome.stdout.split_whitespace().take(PARTS.len());
    let times: Vec<f64> = numbers.map_while(|it| it.parse().ok()).collect();
    if times.len() < PARTS.len() {
        assert!(
            matches!(outcome.status, Some(124 | 137) | None),
            "{outcome:?}"
        );
        println!("{:?} on {ranks} ranks took over {seconds} s", program.mpi);
        return None;
    }
    Some(times.iter().map(|nanoseconds| nanoseconds / 1e3).collect())
}

fn main() {
    testkit::leave_sessions_alone();
    assert!(Mpi::Mpich5.is_available());
    let [ours, mpich] = [Mpi::Included, Mpi::Mpich5].map(|mpi| mpi.build("runtime/speed.c"));
    for (ranks, rounds, seconds) in SIZES {
        let time = |program| measure(program, ranks, seconds);
        let (ours, mpich) = in_turns(rounds, || time(&ours), || time(&mpich));
        for (index, part) in PARTS.iter().enumerate() {
            println!("{part}, {ranks} ranks, {rounds} rounds");
            let median = |name, jobs: &[Option<Vec<f64>>]| {
                let times: Vec<_> = jobs.iter().flatten().map(|it| it[index]).collect();
                (!times.is_empty()).then(|| summarize(name, "µs", times))
            };
            if let (Some(ours), Some(mpich)) = (median("included", &ours), median("MPICH", &mpich))
            {
                println!("  MPICH takes {:.2} times as long", mpich / ours);
            }
        }
    }
}
