//! Merges, analyses and renders generated jobs of 1,048,576 ranks, in turns with the first release.
//! The method is in `docs/contributing/benchmarks.md`.

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};
use std::time::Instant;

use analyzers::VerdictKind;
use collectors::remote::protocol::PackedSnapshot;
use itertools::Itertools;
use mpiwhy::formats::{DiagnosisFormat, Options, Subject, text};
use mpiwhy::report::Report;
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use serde::{Deserialize, Serialize};
use snapshot::{Snapshot, Unpacker, parallel};
use tempfile::NamedTempFile;
use testkit::large_jobs::{Hang, HungJob};

/// Columns and rows.
const SIZES: [(u32, u32); 2] = [(1024, 1024), (320, 328)];
const ROUNDS: usize = 3;

const MOST_GROWTH: f64 = 11.0;
const MOST_LINES: usize = 60;

#[derive(Default, Serialize, Deserialize)]
struct Figures {
    /// Each stage's name and wall time. Times are in seconds.
    stages: Vec<(String, f64)>,
    cpu: f64,
    wall: f64,
    peak_mib: u64,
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
        let wall = start.elapsed().as_secs_f64();
        self.stages.push((name.into(), wall));
        self.cpu += cpu_time() - cpu_before;
        self.wall += wall;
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

/// The snapshots of a job's hosts, one to a line: as our agents pack them, and if it is wanted, as
/// the release's encode them. That is not timed, since the agents do it all at once.
fn encode(job: HungJob, for_release: bool) -> io::Result<[NamedTempFile; 2]> {
    let mut files = [NamedTempFile::new()?, NamedTempFile::new()?];
    let lines = |node| -> io::Result<_> {
        let part = job.node(node);
        let old = for_release
            .then(|| serde_json::to_string(&part))
            .transpose()?;
        Ok([
            Some(serde_json::to_string(&PackedSnapshot::new(part)?)?),
            old,
        ])
    };
    let threads = parallel::threads_for(job.size() as usize);
    parallel::map(threads, 0..job.nodes(), lines, |all| {
        for lines in all {
            for (file, line) in files.iter_mut().zip(lines?) {
                line.map_or(Ok(()), |it| writeln!(file, "{it}"))?;
            }
        }
        io::Result::Ok(())
    })?;
    Ok(files)
}

/// Does the front end's work on what [`encode`] wrote, which is on the standard input.
fn measure(job: HungJob) -> Figures {
    let (mut bytes, mut figures) = (0, Figures::default());
    let lines = io::stdin().lines().map(Result::unwrap);
    let lines = lines.inspect(|it| bytes += it.len());
    let parts: Vec<PackedSnapshot> = lines.map(|it| serde_json::from_str(&it).unwrap()).collect();
    figures.bytes_per_node = bytes / parts.len();
    let snapshot = figures.stage("merge", || {
        let (threads, unpacker) = (
            parallel::threads_for(job.size() as usize),
            Unpacker::default(),
        );
        let unpack = |part: PackedSnapshot| part.unpack(&unpacker).unwrap();
        parallel::map(threads, parts, unpack, |parts| Snapshot::merge(parts))
    });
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
    // `getrusage` would give the parent's peak, if that is higher.
    let status = procfs::process::Process::myself().and_then(|it| it.status());
    figures.peak_mib = status.unwrap().vmhwm.unwrap() / 1024;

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
fn measure_apart(program: &Path, job: HungJob, parts: &NamedTempFile) -> Figures {
    let mut command = Command::new(program);
    command.args([job.hang as u32, job.columns, job.rows].map(|number| number.to_string()));
    command.stdin(parts.reopen().unwrap());
    let output = command.stderr(Stdio::inherit()).output().unwrap();
    assert!(output.status.success());
    serde_json::from_slice(&output.stdout).unwrap()
}

fn summarize(name: &str, job: HungJob, mut runs: Vec<Figures>) -> Figures {
    runs.sort_by(|a, b| a.wall.total_cmp(&b.wall));
    let (least, most) = (runs[0].wall, runs[runs.len() - 1].wall);
    let median = runs.swap_remove(runs.len() / 2);
    let stages = median.stages.iter();
    let stages = Vec::from_iter(stages.map(|(name, wall)| format!("{name} {wall:.2}")));
    println!(
        "  {name}, {} ranks: {:.3} s (from {least:.3} to {most:.3}; {}), CPU {:.2} s\n    \
         peak {} MiB, {} bytes per node, report {:.1} MB, {} lines of text",
        job.size(),
        median.wall,
        stages.join(", "),
        median.cpu,
        median.peak_mib,
        median.bytes_per_node,
        median.report_bytes as f64 / 1e6,
        median.text.lines().count(),
    );
    median
}

/// Tells whether every bound was met.
fn compare(hang: Hang, is_recorded: bool, rounds: usize, release: &Path) -> bool {
    let [large, small] = SIZES.map(|(columns, rows)| HungJob {
        hang,
        columns,
        rows,
        is_recorded,
    });
    // The release would need tens of GiB for the larger of the recorded jobs.
    let compared = if is_recorded { small } else { large };
    let [large_parts, small_parts] =
        [large, small].map(|it| encode(it, it.size() == compared.size()).unwrap());
    let old_parts = &if is_recorded {
        &small_parts
    } else {
        &large_parts
    }[1];
    let own = std::env::current_exe().unwrap();
    let contestants = [
        ("now", &*own, (large, &large_parts[0])),
        ("now", &own, (small, &small_parts[0])),
        ("release", release, (compared, old_parts)),
    ];
    // They take turns, so that a change in the machine's load falls on all.
    let round =
        |_| contestants.map(|(_, program, (job, parts))| measure_apart(program, job, parts));
    let mut runs = [const { Vec::new() }; 3];
    for figures in (0..rounds).map(round) {
        (runs.iter_mut().zip(figures)).for_each(|(all, one)| all.push(one));
    }
    let medians = contestants.iter().zip(runs);
    let medians = medians.map(|((name, _, (job, _)), runs)| summarize(name, *job, runs));
    let (large, small, release) = medians.collect_tuple().unwrap();

    let (most_share, most_mib) = match hang {
        Hang::Halo => (1.0 / 3.0, 1024),
        Hang::Ring | Hang::Collective => (1.0 / 5.0, 256),
    };
    let share = if is_recorded { &small } else { &large }.wall / release.wall;
    let growth = large.wall / small.wall;
    println!(
        "  {share:.3} of the release's time; {growth:.1} times as long for ten times the ranks"
    );
    let bounds = [
        ("time", share <= most_share),
        ("memory", large.peak_mib <= most_mib),
        ("growth", growth <= MOST_GROWTH),
        ("lines", large.text.lines().count() <= MOST_LINES),
    ];
    let missed = bounds.iter().filter(|(_, is_met)| !is_met);
    missed
        .map(|(name, _)| println!("  MISSED the bound on {name}"))
        .count()
        == 0
}

fn build_release() -> PathBuf {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/build-scale-baseline");
    let built = Command::new(script)
        .stderr(Stdio::inherit())
        .output()
        .unwrap();
    assert!(built.status.success());
    String::from_utf8(built.stdout).unwrap().trim_end().into()
}

fn main() -> ExitCode {
    let has = |word: &str| std::env::args().any(|it| it == word);
    let numbers: Vec<u32> = std::env::args().filter_map(|it| it.parse().ok()).collect();
    if let [case, columns, rows] = numbers[..] {
        let figures = measure(HungJob {
            hang: Hang::ALL[case as usize],
            columns,
            rows,
            is_recorded: false,
        });
        println!("{}", serde_json::to_string(&figures).unwrap());
        return ExitCode::SUCCESS;
    }
    let rounds = numbers.first().map_or(ROUNDS, |&it| it.max(1) as usize);
    let (release, mut status) = (build_release(), ExitCode::SUCCESS);
    let parts = [("plain", false), ("recorded", true)];
    let wants_all = !parts.iter().any(|(name, _)| has(name));
    for (name, is_recorded) in parts.into_iter().filter(|(name, _)| wants_all || has(name)) {
        for hang in Hang::ALL {
            println!("{hang:?}, {name}, median of {rounds}");
            if !compare(hang, is_recorded, rounds, &release) {
                status = ExitCode::FAILURE;
            }
        }
    }
    status
}
