//! Patterns of small messages. A bare and a watched job take turns every few milliseconds, since the
//! time that a message takes between two cores drifts within seconds.

use std::cell::RefCell;
use std::fs::File;
use std::io::{BufRead, BufReader, Write};

use testkit::rounds::in_turns;
use testkit::{Job, Mpi, Program};

use crate::pairs::{Choice, Way, judge};

const BOUND: f64 = 25.0;
const MPIS: [(&str, Mpi); 4] = [
    ("open-mpi-4", Mpi::OpenMpi4),
    ("open-mpi-5", Mpi::OpenMpi5),
    ("mpich-4", Mpi::Mpich4),
    ("mpich-5", Mpi::Mpich5),
];
/// Each with its rounds in one launch. A round of the last takes up to a second.
const PATTERNS: [(&str, usize); 5] = [
    ("ping-pong", 12),
    ("halo", 12),
    ("allreduce", 12),
    ("test", 12),
    ("waitany", 2),
];
/// Where a launch happens to get its memory makes all its rounds a little faster or slower.
const LAUNCHES: usize = 5;

/// A running `fixtures/speed/patterns.c`.
struct Timer {
    way: Way,
    orders: [File; 2],
    answers: RefCell<BufReader<File>>,
    job: Job,
}

impl Timer {
    fn start(program: &Program, level: &str, way: Way) -> Self {
        let launch = way.of(program.launch(2).args([level]));
        let job =
            (launch.within_script(r#"mkfifo orders.0 orders.1 answers && exec "$@""#)).start();
        let (path, missing) = (|name| job.folder().join(name), || "no FIFO yet".to_owned());
        job.wait_for(|| path("answers").exists().then_some(()).ok_or_else(missing));
        Self {
            way,
            orders: ["orders.0", "orders.1"].map(|name| File::create(path(name)).unwrap()),
            answers: BufReader::new(File::open(path("answers")).unwrap()).into(),
            job,
        }
    }

    fn nanoseconds(&self, pattern: &str) -> f64 {
        for mut orders in &self.orders {
            writeln!(orders, "{pattern}").unwrap();
        }
        let mut answer = String::new();
        self.answers.borrow_mut().read_line(&mut answer).unwrap();
        let (time, way) = answer.trim().split_once(' ').unwrap();
        assert_eq!(way == "recorded", self.way == Way::Watched);
        time.parse().unwrap()
    }

    fn finish(mut self) {
        drop(self.orders);
        self.job.finish().success();
    }
}

pub fn compare(choice: &Choice) -> Vec<bool> {
    let mut results = Vec::new();
    for (library, mpi) in MPIS {
        for level in ["single", "multiple"] {
            let part = |pattern| format!("{pattern}/{library}/{level}");
            let wanted = Vec::from_iter(PATTERNS.into_iter().filter(|it| choice.has(&part(it.0))));
            if wanted.is_empty() || !mpi.is_available() {
                continue;
            }
            let program = mpi.build("speed/patterns.c");
            let mut times = vec![(Vec::new(), Vec::new()); wanted.len()];
            for _ in 0..LAUNCHES {
                let timers =
                    [Way::Bare, Way::Watched].map(|way| Timer::start(&program, level, way));
                for (&(pattern, rounds), times) in wanted.iter().zip(&mut times) {
                    let [bare, watched] = timers.each_ref().map(|it| || it.nanoseconds(pattern));
                    let (bare, watched) = in_turns(choice.rounds.unwrap_or(rounds), bare, watched);
                    times.extend(bare.into_iter().zip(watched));
                }
                timers.into_iter().for_each(Timer::finish);
            }
            let all = wanted.iter().zip(times);
            results.extend(all.map(|(it, times)| judge(&part(it.0), "ns", times, BOUND)));
        }
    }
    results
}
