//! `attach` on 100 and on 1,000 ranks of the included runtime.

use crate::cost::{self, Cost};
use crate::{Bound, ROUNDS, Ratio};
use testkit::Mpi;
use testkit::rounds::{in_turns, summarize};

pub fn measure() -> Vec<Ratio> {
    let program = Mpi::Included.build("lost_message.c");
    let [small, large] = [100, 1000].map(|ranks| {
        let job = program.start(ranks);
        job.await_deadlock(&[(&format!("0-{}", ranks - 1), "MPI_Waitall")]);
        job
    });
    let (small, large) = in_turns(ROUNDS, || cost::attach(&small), || cost::attach(&large));
    println!("attach on the included runtime, beyond its interval, {ROUNDS} rounds");
    let growth = |unit, of: fn(&Cost) -> f64| {
        let small = summarize("100 ranks", unit, small.iter().map(of).collect());
        summarize("1,000 ranks", unit, large.iter().map(of).collect()) / small
    };
    let time = growth("ms", |cost| cost.milliseconds);
    let memory = growth("MiB", |cost| cost.peak_mib);
    vec![
        Ratio::new("time, 1,000 / 100 ranks", time, Bound::AtMost(12.0)),
        Ratio::new("memory, 1,000 / 100 ranks", memory, Bound::AtMost(12.0)),
    ]
}
