//! Python ranks: their frames, their calls and the GIL.

use std::fs;
use std::path::Path;

use snapshot::{Activity, Lock, Owner, Role, SystemWait, Thread, Tid};

use testkit::*;

/// Debian's: stripped and static, with an mpi4py for Debian's Open MPI.
pub const PYTHON: &str = "/usr/bin/python3";

pub fn has_mpi4py() -> bool {
    let is_installed = Path::new("/usr/lib/python3/dist-packages/mpi4py").exists();
    Mpi::OpenMpi4.is_available() && require(is_installed, "python3-mpi4py")
}

fn start(name: &str, ranks: u32) -> Option<(Program, Job)> {
    has_mpi4py().then(|| {
        let program = Mpi::OpenMpi4.script(format!("python/{name}"));
        let job = program.launch_behind(ranks, &[PYTHON, "-u"]).start();
        (program, job)
    })
}

fn gil_holder(thread: &Thread) -> Option<Tid> {
    match *thread.activity.system_wait()? {
        SystemWait::Lock {
            lock: Lock::Gil,
            holder,
        } => holder,
        _ => None,
    }
}

/// The user's functions and lines on a thread, outermost first.
fn path(report: &Report, thread: &Thread) -> Vec<(String, u32)> {
    let frames = thread
        .stack
        .iter()
        .flat_map(|&id| report.snapshot.frames_of(id));
    let own = frames.filter(|frame| frame.owner == Owner::User);
    own.map(|frame| {
        (
            frame.function.clone().unwrap_or_default(),
            frame.line.unwrap_or(0),
        )
    })
    .collect()
}

#[test]
fn the_call_site_is_the_line_of_the_script() {
    let Some((program, job)) = start("both_receive.py", 2) else {
        return;
    };
    let report = job.await_deadlock(&[("0", "MPI_Mprobe"), ("1", "MPI_Recv")]);
    report.assert_at("0", &program, "comm.recv(");
    report.assert_at("1", &program, "comm.Recv(");
    assert_mentions(
        &report.text,
        &["2 ranks of both_receive.py", "tag 7", "tag 8"],
    );
    assert_eq!(report.gaps, []);
    job.assert_unharmed();
}

#[test]
fn a_rank_that_raised_is_blamed_and_said_to_be_exiting() {
    let Some((program, job)) = start("uncaught.py", 3) else {
        return;
    };
    let report = job.await_deadlock(&[("0,2", "MPI_Barrier"), ("1", "MPI_Finalize")]);
    report.assert_culprits("1");
    report.assert_at("0,2", &program, "comm.Barrier(");
    assert_mentions(&report.text, &["Python is exiting"]);
    assert_eq!(report.gaps, []);
}

#[test]
fn a_call_that_keeps_the_gil_is_blamed() {
    let Some((program, job)) = start("gil_in_dup.py", 2) else {
        return;
    };
    let report = job.await_deadlock(&[("0", "MPI_Recv"), ("1", "MPI_Comm_dup")]);
    report.assert_culprits("1");
    report.assert_at("1", &program, "allreduce(");
    let threads = &report.rank(1).own_record().threads;
    let holder = threads
        .iter()
        .find(|it| it.activity.call().is_some())
        .unwrap();
    assert_eq!(
        (gil_holder(&threads[0]), holder.role),
        (Some(holder.tid), Role::Worker)
    );
    assert_mentions(&report.text, &["GIL", &holder.tid.to_string()]);
    job.assert_unharmed();
}

#[test]
fn threads_that_share_the_gil_are_not_accused() {
    let Some((_, mut job)) = start("late_thread.py", 2) else {
        return;
    };
    for _ in 0..3 {
        job.attach_until(|report| {
            let mut threads = report.snapshot.ranks.iter().flat_map(|rank| &rank.threads);
            report.shows(&[("0-1", "MPI_Recv")]) && threads.any(|it| gil_holder(it).is_some())
        });
    }
    fs::write(job.folder().join("stop"), "").unwrap();
    job.finish().success();
}

#[test]
fn a_users_library_and_exit_handler_stay_visible() {
    if !has_mpi4py() {
        return;
    }
    let library = Mpi::OpenMpi4.build_with("python/kernel.c", &["-g", "-shared", "-fPIC"]);
    let program = Mpi::OpenMpi4.script("python/in_extension.py");
    let job = program
        .launch_behind(2, &[PYTHON])
        .args([&library.path])
        .start();
    let report = job.await_deadlock(&[("0", "MPI_Recv"), ("1", "MPI_Barrier")]);
    let main_path = |rank| path(&report, &report.rank(rank).threads[0]);
    let at = |function: &str, line| (function.to_owned(), line);
    let receive = at("await_halo", library.line_of("MPI_Recv"));
    assert_eq!(
        main_path(0),
        [at("<module>", program.line_of("CDLL")), receive]
    );
    let barrier = at("leave", program.line_of("Barrier"));
    assert_eq!(main_path(1), [at("(Python is exiting)", 0), barrier]);
}

fn check_frames(python: &Path, wrapper: &[&str]) {
    if !require(python.exists(), &python.display().to_string()) {
        return;
    }
    let program = Mpi::Included.script("python/frames.py");
    let job = program
        .launch_behind(1, &[wrapper, &[python.to_str().unwrap()]].concat())
        .start();
    let at = |function: &str, marker| (function.to_owned(), program.line_of(marker));
    let holding = [
        at("hold", "# generator"),
        at("values", "# through C"),
        at("保持", "# holding"),
    ];
    let report = job.attach_until(|report| {
        let threads = report
            .snapshot
            .ranks
            .first()
            .map_or(&[][..], |rank| &rank.threads);
        threads.len() == 3
            && gil_holder(&threads[0]) == Some(threads[2].tid)
            && matches!(threads[2].activity, Activity::System(_))
    });
    let threads = &report.rank(0).threads;
    assert_eq!(path(&report, &threads[0]).last().unwrap().0, "<module>");
    assert_eq!(path(&report, &threads[1]), [at("größe", "# parked")]);
    assert_eq!(path(&report, &threads[2]), holding);
    assert_eq!(gil_holder(&threads[1]), None);
    assert_eq!(threads[1].role, Role::Worker);
}

#[test]
fn each_thread_has_its_own_frames_on_debians_python() {
    check_frames(Path::new(PYTHON), &[]);
}

fn check_frames_on_version(minor: u32) {
    check_frames(&cached(&format!("python-3.{minor}/bin/python3")), &[]);
}

#[test]
fn each_thread_has_its_own_frames_on_the_oldest_and_newest_version() {
    [8, 14].into_iter().for_each(check_frames_on_version);
}

#[test]
#[ignore = "MPIWHY_TEST_ALL installs these"]
fn each_thread_has_its_own_frames_on_the_versions_between() {
    [9, 10, 12, 13]
        .into_iter()
        .for_each(check_frames_on_version);
}

#[test]
fn each_thread_has_its_own_frames_with_a_shared_libpython() {
    let folder = cached("python-3.14/lib");
    let library = folder.join("libpython3.14.so");
    if require(library.exists(), "conda-forge's Python 3.14") {
        let search = format!("-Wl,-rpath,{}", folder.display());
        let flags = [library.to_str().unwrap(), &search];
        let python = Mpi::Included.build_with("python/shared_python.c", &flags);
        let home = format!("PYTHONHOME={}", cached("python-3.14").display());
        check_frames(&python.path, &["env", &home]);
    }
}
