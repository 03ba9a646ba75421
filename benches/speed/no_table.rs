//! One program on 64 ranks, as a table reads it and as copies of the ranks do.

use std::time::Duration;

use snapshot::Pid;

use crate::cost::{self, milliseconds};
use crate::{Bound, ROUNDS, Ratio, bare};
use testkit::rounds::summarize;
use testkit::{Mpi, Program};

const RANKS: u32 = 64;

pub fn measure() -> Vec<Ratio> {
    let (mpi, file) = (Mpi::OpenMpi4, "lost_message.c");
    assert!(mpi.is_available());
    let [_, _, by_table] = medians(&mpi.build(file), "with a table");
    let [bare, held, by_copies] = medians(&mpi.build_without_table(file), "without a table");
    vec![
        Ratio::new(
            "attach, without / with a table",
            by_copies / by_table,
            Bound::AtMost(3.0),
        ),
        Ratio::new(
            "hold without a table / bare pass",
            held / bare,
            Bound::AtMost(5.0),
        ),
    ]
}

/// The bare pass, the longest hold and the whole `attach`.
fn medians(program: &Program, how: &str) -> [f64; 3] {
    let launch = program.launch(RANKS);
    let job = launch.with_time_limit(Duration::from_secs(900)).start();
    let report = job.await_deadlock(&[("0-63", "MPI_Waitall")]);
    let ranks: Vec<Pid> = report.snapshot.ranks.iter().map(|rank| rank.pid).collect();
    let round = |_| {
        let (bare, attach) = (milliseconds(|| bare::pass(&ranks)), cost::attach(&job));
        let held = attach.observation().held_us as f64 / 1e3;
        [bare, held, attach.milliseconds + cost::INTERVAL_MS]
    };
    let rounds: Vec<_> = (0..ROUNDS).map(round).collect();
    println!("{RANKS} ranks under Debian's Open MPI, {how}, {ROUNDS} rounds");
    [(0, "bare pass"), (1, "longest hold"), (2, "attach")]
        .map(|(index, name)| summarize(name, "ms", rounds.iter().map(|it| it[index]).collect()))
}
