//! A copy of a rank reaches nothing, whatever its MPI library does. The library here is made up.

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::geteuid;
use procfs::process::{Process, Status};
use snapshot::{Missing, Pid};
use tempfile::TempDir;

use testkit::*;

const MOST_KIB: u64 = 64 << 10;
/// A copy that has this much has run the library's mischief.
const MISCHIEF_KIB: u64 = 2 << 10;
/// Far more than an attach needs, and less than what the kernel lets one copy have.
const MOST_PROCESSOR_TIME: Duration = Duration::from_secs(8);

/// The made-up library and its program.
struct Build(TempDir);

impl Build {
    /// `None`, and the test is skipped, without MPICH's launcher.
    fn new() -> Option<Self> {
        Mpi::Mpich4.is_available().then_some(())?;
        let build = Self(TempDir::with_prefix("mpiwhy-build-").unwrap());
        build.compile("libmpi.c", "libmpi.so", &["-shared", "-fPIC"]);
        let flags = ["-pthread", "-L.", "-lmpi", "-Wl,-rpath,$ORIGIN"];
        build.compile("rank.c", "rank", &flags);
        Some(build)
    }

    fn compile(&self, source: &str, output: &str, flags: &[&str]) -> PathBuf {
        let mut command = limited("cc");
        command.current_dir(&self.0).args(["-g", "-o", output]);
        Outcome::of(command.arg(fixture("sandbox").join(source)).args(flags)).success();
        self.0.path().join(output)
    }

    fn start(&self, mischief: &str) -> Job {
        let mut program = Mpi::Mpich4.script("sandbox/rank.c");
        program.path = self.0.path().join("rank");
        let job = program.launch(2).args([mischief]).start();
        job.wait_for_output("ready", 2);
        job
    }
}

/// Ends the job, whose ranks then check all that the library aims at.
#[track_caller]
fn assert_untouched(mut job: Job) {
    job.assert_unharmed();
    let stdout = job.stop();
    assert_eq!(stdout.matches("untouched").count(), 2, "{stdout}");
    assert_omits(&stdout, &["from the copy"]);
}

fn status_of(pid: Pid) -> Option<Status> {
    Process::new(pid.0).and_then(|it| it.status()).ok()
}

fn signal(pid: Pid, signal: Signal) {
    // It may have ended by itself just now.
    let _ = kill(nix::unistd::Pid::from_raw(pid.0), signal);
}

/// A running `mpiwhy attach`. Its only children are copies.
struct Attach {
    child: Child,
    folder: TempDir,
    copies: BTreeSet<Pid>,
}

/// What was seen of an attach. Memory is in KiB, at its highest.
struct Watched {
    report: Report,
    /// Resident in one copy.
    copy: u64,
    /// The same with its page tables, and all of `mpiwhy`'s private memory.
    total: u64,
}

impl Attach {
    fn start(job: &Job, wrapper: &[&Path]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        // The job's own time limit does not bound this, but dropping it does.
        let mut command = std::process::Command::new("env");
        command
            .args(wrapper)
            .arg(mpiwhy_path())
            .current_dir(&folder);
        command.args(["attach", "--interval=100ms", "-o", "report.json"]);
        command.arg(job.pid().to_string()).stdin(Stdio::null());
        command.stdout(fs::File::create(folder.path().join("stdout")).unwrap());
        Self {
            child: command.spawn().unwrap(),
            folder,
            copies: BTreeSet::new(),
        }
    }

    fn pid(&self) -> Pid {
        Pid(self.child.id() as i32)
    }

    /// The copies that live now. Until it has its own memory, a child shows `mpiwhy`'s.
    fn look(&mut self) -> Vec<(Pid, Status)> {
        let children = descendants(self.pid()).split_off(1);
        self.copies.extend(&children);
        let statuses = children.into_iter().map(|it| Some((it, status_of(it)?)));
        let has_own_memory = |it: &Status| it.rssfile == Some(0);
        statuses
            .flatten()
            .filter(|it| has_own_memory(&it.1))
            .collect()
    }

    /// Its own, and that of its copies, past and present.
    fn processor_time(&self) -> Duration {
        let ticks = |pid: Pid| {
            let stat = Process::new(pid.0).and_then(|it| it.stat()).ok()?;
            Some(stat.utime + stat.stime + (stat.cutime + stat.cstime) as u64)
        };
        let copies = self.copies.iter().copied();
        let ticks: u64 = [self.pid()]
            .into_iter()
            .chain(copies)
            .filter_map(ticks)
            .sum();
        Duration::from_millis(1000 * ticks / procfs::ticks_per_second())
    }

    /// Polls far more often than [`wait_until`], since a copy's life is short.
    fn poll<T>(&mut self, mut look: impl FnMut(&mut Self) -> Option<T>) -> Option<T> {
        let start = Instant::now();
        while is_alive(self.pid()) {
            if let Some(found) = look(self) {
                return Some(found);
            }
            let time = self.processor_time();
            assert!(time < MOST_PROCESSOR_TIME, "mpiwhy has run for {time:?}");
            assert!(start.elapsed().as_secs() < 90, "mpiwhy hangs");
            std::thread::sleep(Duration::from_millis(10));
        }
        None
    }

    /// Waits for the report, and checks that no copy is left.
    fn finish(mut self) -> Watched {
        let (mut copy, mut total) = (0, 0);
        self.poll(|attach| {
            let own = status_of(attach.pid())?.rssanon?;
            total = total.max(own);
            for (_, status) in attach.look() {
                copy = copy.max(status.vmhwm?);
                total = total.max(own + status.vmrss? + status.vmpte?);
            }
            None::<()>
        });
        let status = self.child.wait().unwrap();
        let read = |name| fs::read_to_string(self.folder.path().join(name)).unwrap();
        let text = read("stdout");
        assert!(matches!(status.code(), Some(123 | 124)), "{status}: {text}");
        let left: Vec<_> = self.copies.iter().filter(|&&it| is_alive(it)).collect();
        assert!(left.is_empty(), "{left:?} are left");
        let report = serde_json::from_str(&read("report.json")).unwrap();
        let report = Report { text, ..report };
        assert!(report.shows(&[("0-1", "MPI_Barrier")]), "{}", report.text);
        Watched {
            report,
            copy,
            total,
        }
    }

    /// Stops `mpiwhy` while a copy is at its mischief, so that the copy stays.
    fn catch_copy(job: &Job) -> (Self, Pid, Status) {
        let at_mischief = |attach: &mut Self| {
            let mut copies = attach.look().into_iter();
            copies.find(|it| it.1.vmrss > Some(MISCHIEF_KIB))
        };
        job.wait_for(|| {
            let mut attach = Self::start(job, &[]);
            let caught = attach.poll(|attach| {
                at_mischief(attach)?;
                signal(attach.pid(), Signal::SIGSTOP);
                wait_until("mpiwhy to stop", || {
                    let tasks = Process::new(attach.pid().0).unwrap().tasks().unwrap();
                    let mut stats = tasks.flatten().filter_map(|it| it.stat().ok());
                    stats.all(|it| "TZ".contains(it.state))
                });
                at_mischief(attach).or_else(|| {
                    signal(attach.pid(), Signal::SIGCONT);
                    None
                })
            });
            let (copy, status) = caught.ok_or("no copy was seen")?;
            Ok((attach, copy, status))
        })
    }
}

impl Drop for Attach {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn watch(job: &Job) -> Watched {
    Attach::start(job, &[]).finish()
}

/// In which the library tells what it did.
fn names(report: &Report) -> HashSet<&str> {
    let communicators = report.snapshot.communicators.iter();
    communicators.filter_map(|it| it.name.as_deref()).collect()
}

/// The ranks whose copies failed, and how.
fn failures(report: &Report) -> Vec<(String, Missing)> {
    use Missing::*;
    let gaps = report.snapshot.gaps.iter();
    let gaps = gaps.filter(|it| matches!(it.missing, CopyCrashed | CopyOverran | NoSandbox { .. }));
    gaps.map(|it| (it.ranks.to_string(), it.missing.clone()))
        .collect()
}

#[track_caller]
fn assert_each_gives(mischiefs: &[&str], missing: Missing) {
    let Some(build) = Build::new() else { return };
    for mischief in mischiefs {
        let job = build.start(mischief);
        let Watched { report, copy, .. } = watch(&job);
        let expected = [("0".to_owned(), missing.clone())];
        assert_eq!(failures(&report), expected, "{mischief}: {}", report.text);
        assert!(report.mpi(1).unexpected.is_some(), "{}", report.text);
        assert!(copy < MOST_KIB, "{mischief}: {copy} KiB");
        assert_untouched(job);
    }
}

#[test]
fn a_copy_reaches_no_file_socket_shared_memory_or_process() {
    let Some(build) = Build::new() else { return };
    let job = build.start("reach");
    let report = watch(&job).report;
    assert_untouched(job);
    assert_eq!(failures(&report), [], "{}", report.text);
    assert_eq!(names(&report), ["tried 24, reached [ ]"].into());
    assert_omits(&report.text, &["from the copy"]);
}

#[test]
fn a_copy_reaches_nothing_by_int_0x80() {
    let Some(build) = Build::new() else { return };
    let job = build.start("reach-32");
    let has_calls = !job.read("stdout").contains("no int 0x80");
    let report = watch(&job).report;
    assert_untouched(job);
    match has_calls {
        true => assert_eq!(names(&report), ["tried 7, reached [ ]"].into()),
        false => assert_eq!(failures(&report), [("0-1".into(), Missing::CopyCrashed)]),
    }
}

#[test]
fn a_copy_has_only_the_data_of_its_own_rank() {
    let Some(build) = Build::new() else { return };
    // Both copies read the address of rank 0's secret.
    let job = build.start("peek");
    let report = watch(&job).report;
    assert_eq!(failures(&report), [("1".into(), Missing::CopyCrashed)]);
    assert!(names(&report).contains("read secret"), "{}", report.text);
    assert_untouched(job);
}

#[test]
fn a_copy_that_loops_is_a_gap() {
    let loops = [
        "loop",
        "loop-answered",
        "loop-waiting",
        "loop-refused",
        "loop-unalarmed",
    ];
    assert_each_gives(&loops, Missing::CopyOverran);
}

#[test]
fn a_copy_that_allocates_without_end_is_a_gap() {
    assert_each_gives(&["allocate"], Missing::CopyOverran);
}

#[test]
fn a_copy_that_crashes_or_sends_a_signal_is_a_gap() {
    let ends = ["fault", "trap", "abort", "exit", "kill"];
    assert_each_gives(&ends, Missing::CopyCrashed);
}

#[test]
fn a_copy_of_a_rank_with_4_gib_takes_under_64_mib() {
    let Some(build) = Build::new() else { return };
    let usual = watch(&build.start("none")).total;
    let job = build.start("touch");
    let seen = job.wait_for(|| {
        let seen = Some(watch(&job)).filter(|it| it.copy > MISCHIEF_KIB);
        seen.ok_or("no copy was seen".into())
    });
    assert_eq!(failures(&seen.report), [("0".into(), Missing::CopyOverran)]);
    assert_untouched(job);
    assert!(seen.copy < MOST_KIB, "{} KiB", seen.copy);
    let total = seen.total.saturating_sub(usual);
    assert!(
        total < MOST_KIB,
        "{} KiB in the copy, but {total} KiB with what mpiwhy keeps for it",
        seen.copy
    );
}

/// The attach must end in time, and still have read the other rank.
#[track_caller]
fn assert_withstands(mischief: &str) {
    let Some(build) = Build::new() else { return };
    let job = build.start(mischief);
    let report = watch(&job).report;
    assert!(report.mpi(1).unexpected.is_some(), "{}", report.text);
    assert_untouched(job);
}

#[test]
fn a_copy_cannot_keep_mpiwhy_busy_by_replacing_its_code() {
    assert_withstands("usurp");
}

#[test]
fn a_copy_cannot_keep_mpiwhy_busy_with_false_objects() {
    assert_withstands("decoys");
}

#[test]
fn a_copy_has_no_privileges_and_ends_with_mpiwhy() {
    let Some(build) = Build::new() else { return };
    let job = build.start("loop");
    let (attach, copy, status) = Attach::catch_copy(&job);

    let capabilities = [status.capinh, status.capprm, status.capeff];
    assert_eq!((capabilities, status.capamb), ([0; 3], Some(0)));
    assert_eq!((status.nonewprivs, status.seccomp), (Some(1), Some(2)));
    assert!(status.vmhwm.unwrap() < MOST_KIB, "{status:?}");
    // Only root may look into a process that is not dumpable.
    let users = fs::read_to_string("/proc/self/uid_map").unwrap_or_default();
    if geteuid().is_root() && users.contains("4294967295") {
        let users = [status.ruid, status.euid, status.suid, status.fuid];
        let groups = [status.rgid, status.egid, status.sgid, status.fgid];
        assert!(!users.contains(&0) && !groups.contains(&0), "{status:?}");
        assert!(status.groups.is_empty(), "{status:?}");
        let own = "/memfd:sandbox (deleted)";
        let open = fs::read_dir(format!("/proc/{copy}/fd")).unwrap();
        let open = open.map(|it| fs::read_link(it.unwrap().path()).unwrap());
        assert_eq!(open.collect::<Vec<_>>(), [Path::new(own)]);
        let maps = fs::read_to_string(format!("/proc/{copy}/maps")).unwrap();
        let is_foreign = |line: &&str| !line.ends_with(own) && !line.ends_with("[vsyscall]");
        assert_eq!(maps.lines().find(is_foreign), None);
    }

    let copies = attach.copies.clone();
    drop(attach);
    wait_until("the copies to end", || {
        !copies.iter().any(|&it| is_alive(it))
    });
    assert_untouched(job);
}

#[test]
fn without_a_sandbox_no_copy_runs() {
    let Some(build) = Build::new() else { return };
    let refuse = build.compile("refuse.c", "refuse", &[]);
    let job = build.start("reach");
    let attach = Attach::start(&job, &[&refuse, Path::new("seccomp")]);
    let report = attach.finish().report;
    // Unconfined, the library would have emptied and removed the ranks' files.
    assert_untouched(job);
    let failures = failures(&report);
    assert!(
        matches!(&failures[..], [(set, Missing::NoSandbox { .. })] if set == "0-1"),
        "{failures:?}"
    );
    assert!(!names(&report).iter().any(|it| it.contains("tried")));
    assert_mentions(&report.text, &["no sandbox"]);
}
