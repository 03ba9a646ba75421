//! Times jobs with and without `mpiwhy run`. See `docs/contributing/benchmarks.md`.

use std::time::Duration;

use testkit::rounds::{in_turns, summarize};
use testkit::{Launch, Mpi};

const ROUNDS: usize = 5;
const HPCC_ORDER: u32 = 1500;
const PING_PONGS: [(&str, Mpi); 4] = [
    ("ping-pong/open-mpi-4", Mpi::OpenMpi4),
    ("ping-pong/open-mpi-5", Mpi::OpenMpi5),
    ("ping-pong/mpich-4", Mpi::Mpich4),
    ("ping-pong/mpich-5", Mpi::Mpich5),
];

/// The tests' ranks yield and roam, which would slow the bare job and flatter the recorder.
const FULL_SPEED: [(&str, &str); 4] = [
    ("OMPI_MCA_mpi_yield_when_idle", "0"),
    ("OMPI_MCA_hwloc_base_binding_policy", "core"),
    ("PRTE_MCA_hwloc_default_binding_policy", "core"),
    ("HYDRA_BINDING", "core"),
];

#[derive(Clone, Copy, PartialEq)]
enum Way {
    Bare,
    Watched,
}

impl Way {
    fn of(self, launch: Launch) -> Launch {
        let settings = FULL_SPEED.iter();
        let launch = settings.fold(launch, |launch, (name, value)| launch.env(name, value));
        match self {
            Self::Bare => launch,
            Self::Watched => launch.under_watchdog(&[]),
        }
    }
}

fn ping_pong(mpi: Mpi) -> impl Fn(Way) -> f64 {
    let program = mpi.build("applications/ping_pong.c");
    move |way| {
        let output = way.of(program.launch(2)).start().finish().success();
        let (nanoseconds, library) = output.split_once(' ').unwrap();
        let is_direct = library.contains("/libmpi.so") || library.contains("/libmpich.so");
        assert_eq!(is_direct, way == Way::Bare, "MPI_Send is in {library}");
        nanoseconds.parse().unwrap()
    }
}

/// Seconds from launch to exit. The shell reads the clock, since the harness only polls.
fn hpcc(way: Way) -> f64 {
    let timed = r#"start=$(date +%s%N) && "$@" && echo $(($(date +%s%N) - start)) > elapsed"#;
    let launch = way.of(testkit::hpcc(HPCC_ORDER)).within_script(timed);
    let mut job = launch.start();
    job.finish().success();
    testkit::assert_mentions(&job.read("hpccoutf.txt"), &["\nSuccess=1\n"]);
    Duration::from_nanos(job.read("elapsed").trim().parse().unwrap()).as_secs_f64()
}

fn compare(part: &str, unit: &str, rounds: usize, measure: impl Fn(Way) -> f64) {
    let (bare, watched) = in_turns(rounds, || measure(Way::Bare), || measure(Way::Watched));
    println!("{part}, {rounds} rounds");
    let bare = summarize("bare", unit, bare);
    let watched = summarize("mpiwhy run", unit, watched);
    println!("  added        {:.1}%", (watched / bare - 1.0) * 100.0);
}

fn main() {
    let (mut wanted, mut rounds) = (String::new(), ROUNDS);
    // Cargo adds flags of its own.
    for word in std::env::args().skip(1).filter(|it| !it.starts_with('-')) {
        match word.parse::<usize>() {
            Ok(number) => rounds = number.max(1),
            Err(_) => wanted = word.to_lowercase(),
        }
    }
    let parts = [PING_PONGS.map(|(part, _)| part).as_slice(), &["hpcc"]].concat();
    let is_wanted = |part: &str| part.contains(&wanted);
    let is_known = parts.iter().copied().any(is_wanted);
    assert!(is_known, "{wanted:?} is in none of {parts:?}");

    for (part, mpi) in PING_PONGS {
        if is_wanted(part) && mpi.is_available() {
            compare(part, "ns", rounds, ping_pong(mpi));
        }
    }
    if is_wanted("hpcc") && testkit::has_hpcc() {
        compare("hpcc", "s", rounds, hpcc);
    }
}
