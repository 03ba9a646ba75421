//! Merges, analyses and renders generated jobs of 1,048,576 ranks. The method is in
//! `docs/contributing/benchmarks.md`.

use std::io::{self, BufWriter, Write};
use std::process::{Command, ExitCode, Stdio};
use std::time::Instant;

use analyzers::VerdictKind;
use mpiwhy::formats::{DiagnosisFormat, Options, Subject, text};
use mpiwhy::report::Report;
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use serde::{Deserialize, Serialize};
use snapshot::Snapshot;
use testkit::large_jobs::{Hang, HungJob};

/// Columns and rows.
const FULL: (u32, u32) = (1024, 1024);
const TENTH: (u32, u32) = (320, 328);
const ROUNDS: u32 = 3;

const MOST_MEMORY_MIB: i64 = 2048;
const MOST_RATIO: f64 = 12.0;
const MOST_LINES: usize = 60;

#[derive(Default, Serialize, Deserialize)]
struct Figures {
    /// Each stage's name and CPU time. Times are in seconds.
    stages: Vec<(String, f64)>,
    cpu: f64,
    wall: f64,
    peak_mib: i64,
    bytes_per_node: usize,
    report_bytes: usize,
    text: String,
}

fn cpu_time() -> f64 {
    let usage = getrusage(UsageWho::RUSAGE_SELF).unwrap();
    (usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e6
}

impl Figures {
    fn stage<T>(&mut self, name: &str, work: impl FnOnce() -> T) -> T {
        let (start, cpu_before) = (Instant::now(), cpu_time());
        let result = work();
        let cpu = cpu_time() - cpu_before;
        self.stages.push((name.into(), cpu));
        self.cpu += cpu;
        self.wall += start.elapsed().as_secs_f64();
        result
    }
}

struct ByteCount(usize);

impl Write for ByteCount {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0 += bytes.len();
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Does the front end's work. What the agents do, all at once on their own nodes, is not timed.
fn measure(job: HungJob) -> Figures {
    let encode = |node| {
        serde_json::to_vec(&job.node(node))
            .unwrap()
            .into_boxed_slice()
    };
    let parts: Vec<_> = (0..job.nodes()).map(encode).collect();
    let mut figures = Figures {
        bytes_per_node: parts.iter().map(|part| part.len()).sum::<usize>() / parts.len(),
        ..Figures::default()
    };
    let decode = |part: Box<[u8]>| serde_json::from_slice::<Snapshot>(&part).unwrap();
    let snapshot = figures.stage("merge", || Snapshot::merge(parts.into_iter().map(decode)));
    let report = figures.stage("analysis", || Report::new(snapshot));
    figures.text = figures.stage("text", || {
        let mut text = anstream::StripStream::new(Vec::new());
        text::diagnosis(&report, &Options::default(), &mut text).unwrap();
        String::from_utf8(text.into_inner()).unwrap()
    });
    figures.report_bytes = figures.stage("JSON", || {
        let mut out = BufWriter::new(ByteCount(0));
        let written =
            DiagnosisFormat::Json.write(Subject::Job(&report), &Options::default(), &mut out);
        written.unwrap();
        out.flush().unwrap();
        out.get_ref().0
    });
    figures.peak_mib = getrusage(UsageWho::RUSAGE_SELF).unwrap().max_rss() / 1024;

    let (culprits, cause) = job.answer();
    let (verdict, text) = (&report.diagnosis, &figures.text);
    assert_eq!(verdict.kind, VerdictKind::Deadlock, "{text}");
    assert_eq!(verdict.culprits, culprits, "{text}");
    assert_eq!(verdict.victims.len() + culprits.len(), job.size() as usize);
    assert_eq!(report.diagnosis.causes[0].name(), cause, "{text}");
    std::mem::forget(report);
    figures
}

/// Peak memory belongs to a process, so each run gets its own.
fn measure_apart(case: usize, (columns, rows): (u32, u32)) -> Figures {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args([case as u32, columns, rows].map(|number| number.to_string()));
    let output = command.stderr(Stdio::inherit()).output().unwrap();
    assert!(output.status.success());
    serde_json::from_slice(&output.stdout).unwrap()
}

fn summarize((columns, rows): (u32, u32), mut runs: Vec<Figures>) -> Figures {
    runs.sort_by(|a, b| a.cpu.total_cmp(&b.cpu));
    let (least, most) = (runs[0].cpu, runs[runs.len() - 1].cpu);
    let median = runs.swap_remove(runs.len() / 2);
    let stages = median.stages.iter();
    let stages = Vec::from_iter(stages.map(|(name, cpu)| format!("{name} {cpu:.2}")));
    println!(
        "  {} ranks: CPU {:.2} s (from {least:.2} to {most:.2}; {}), wall {:.2} s\n    \
         peak {} MiB, {} bytes per node, report {:.1} MB, {} lines of text",
        columns * rows,
        median.cpu,
        stages.join(", "),
        median.wall,
        median.peak_mib,
        median.bytes_per_node,
        median.report_bytes as f64 / 1e6,
        median.text.lines().count(),
    );
    median
}

fn main() -> ExitCode {
    let numbers: Vec<u32> = std::env::args().filter_map(|it| it.parse().ok()).collect();
    if let [case, columns, rows] = numbers[..] {
        let hang = Hang::ALL[case as usize];
        let figures = measure(HungJob {
            hang,
            columns,
            rows,
        });
        println!("{}", serde_json::to_string(&figures).unwrap());
        return ExitCode::SUCCESS;
    }
    let rounds = numbers.first().map_or(ROUNDS, |&rounds| rounds.max(1));
    let mut status = ExitCode::SUCCESS;
    for (case, hang) in Hang::ALL.iter().enumerate() {
        println!("{hang:?}, median of {rounds}");
        // The sizes take turns, so that a change in the machine's load falls on both.
        let round = |_| (measure_apart(case, TENTH), measure_apart(case, FULL));
        let (tenth, full) = (0..rounds).map(round).unzip();
        let (tenth, full) = (summarize(TENTH, tenth), summarize(FULL, full));
        let ratio = full.cpu / tenth.cpu;
        println!(
            "  ratio {ratio:.1} in CPU time, {:.1} in wall time",
            full.wall / tenth.wall
        );
        let targets = [
            ("memory", full.peak_mib <= MOST_MEMORY_MIB),
            ("ratio", ratio <= MOST_RATIO),
            ("lines", full.text.lines().count() <= MOST_LINES),
        ];
        for (target, _) in targets.iter().filter(|(_, is_met)| !is_met) {
            println!("  MISSED the target for {target}");
            status = ExitCode::FAILURE;
        }
    }
    status
}
