//! Unwinding and symbols, on real processes.

use std::path::Path;

use serde::Deserialize;
use snapshot::{Frame, GapKind, Owner, Role, Snapshot};

use testkit::*;

#[derive(Deserialize)]
struct Glance {
    snapshot: Snapshot,
}

/// The stacks of a job of one rank, once its main thread sleeps.
fn sleeping(job: &Job) -> Snapshot {
    job.wait_for_output("ready", 1);
    job.wait_for(|| {
        let json = mpiwhy(&["stacks", "--format", "json", &job.pid().to_string()]).success();
        let Glance { snapshot } = serde_json::from_str(&json).unwrap();
        let innermost = main_stack(&snapshot)
            .pop()
            .and_then(|frame| frame.function.clone());
        let sleeps = innermost.is_some_and(|name| name.contains("pause") || name.contains("epoll"));
        sleeps.then_some(snapshot).ok_or(json)
    })
}

fn main_stack(snapshot: &Snapshot) -> Vec<&Frame> {
    let stack = snapshot.ranks[0].threads[0].stack;
    stack
        .into_iter()
        .flat_map(|id| snapshot.frames_of(id))
        .collect()
}

/// The user's functions and lines on the stack of `frames.c` in `mode`.
fn user_frames(program: &Program, mode: &str) -> (Vec<(String, Option<u32>)>, Snapshot) {
    let job = program.launch(1).args([mode]).start();
    let snapshot = sleeping(&job);
    job.assert_unharmed();
    assert_eq!(job.read("stdout"), "ready\n");
    let users = main_stack(&snapshot)
        .into_iter()
        .filter(|frame| frame.owner == Owner::User);
    let brief = users.map(|frame| (frame.function.clone().unwrap_or_default(), frame.line));
    (brief.collect(), snapshot)
}

fn functions(program: &Program, mode: &str) -> Vec<String> {
    let frames = user_frames(program, mode).0;
    frames.into_iter().map(|(function, _)| function).collect()
}

#[track_caller]
fn assert_has_lines(program: &Program) {
    let expected = [
        ("main", "/* outermost"),
        ("with_array", "/* inlined here"),
        ("inlined_wait", "/* innermost"),
    ];
    let expected = expected.map(|(name, marker)| (name.to_owned(), Some(program.line_of(marker))));
    let (frames, snapshot) = user_frames(program, "plain");
    assert_eq!(frames, expected);
    assert_eq!(snapshot.gaps, []);
}

fn build(flags: &[&str]) -> Program {
    Mpi::Included.build_with("stacks/frames.c", flags)
}

fn objcopy(flags: &[&str], files: &[&Path]) {
    Outcome::of(limited("objcopy").args(flags).args(files)).success();
}

#[test]
fn lines_and_inlined_frames_however_the_program_was_built() {
    for flags in [
        &["-g", "-O0"][..],
        &["-g", "-O2", "-gz"],
        &["-gdwarf-4", "-O2", "-no-pie", "-fno-plt"],
        &["-g", "-O2", "-gsplit-dwarf"],
        &["-g", "-O2", "-fno-asynchronous-unwind-tables"],
    ] {
        assert_has_lines(&build(flags));
    }
}

#[test]
fn a_separate_debug_file_is_used_unless_it_is_stale() {
    for build_id in ["-Wl,--build-id", "-Wl,--build-id=none"] {
        let program = build(&["-g", "-O2", build_id]);
        let debug = program.path.with_extension("debug");
        let split = ["--only-keep-debug", "--compress-debug-sections"];
        objcopy(&split, &[&program.path, &debug]);
        let link = format!("--add-gnu-debuglink={}", debug.display());
        objcopy(&["--strip-all", &link], &[&program.path]);
        assert_has_lines(&program);

        objcopy(&split, &[&build(&["-g", "-O0", build_id]).path, &debug]);
        let frames = user_frames(&program, "plain").0;
        assert!(frames.len() >= 2 && frames.iter().all(|frame| *frame == (String::new(), None)));
    }
}

#[test]
fn without_debug_information_functions_are_named_and_the_remedy_too() {
    let (frames, snapshot) = user_frames(&build(&["-O2"]), "plain");
    assert_eq!(
        frames,
        [("main".to_owned(), None), ("with_array".to_owned(), None)]
    );
    assert_eq!(snapshot.gaps[0].kind(), GapKind::SourceLines);
    assert_eq!(snapshot.gaps[0].remedy(), Some("build with -g"));
}

#[test]
fn a_signal_handler_on_its_own_stack_leads_back_to_main() {
    assert_eq!(
        functions(&build(&["-g", "-O2"]), "signal"),
        [
            "main",
            "raise_on_own_stack",
            "on_signal",
            "with_array",
            "inlined_wait"
        ]
    );
}

#[test]
fn deep_recursion_keeps_both_ends() {
    let names = functions(&build(&["-g", "-O1"]), "deep");
    assert_eq!(
        (names[0].as_str(), names.last().unwrap().as_str()),
        ("main", "inlined_wait")
    );
    let left_out = names
        .iter()
        .find_map(|name| name.strip_prefix('(')?.strip_suffix(" more frames)"));
    let shown = names.iter().filter(|name| *name == "recurse").count();
    assert_eq!(shown + left_out.unwrap().parse::<usize>().unwrap(), 100_001);
}

#[test]
fn a_call_that_a_stop_would_break_is_unwound_without_one() {
    for flag in ["-O0", "-O2", "-DVARIABLE_FRAME"] {
        assert_eq!(
            functions(&build(&["-g", flag]), "epoll"),
            ["main", "await_event"]
        );
    }
}

on_open_mpi!(threads_have_roles_and_cpp_names);
fn threads_have_roles_and_cpp_names(mpi: Mpi) {
    let job = mpi.build("stacks/names.cpp").start(1);
    let report = job.attach_to_deadlock_until(|report| report.shows(&[("0", "MPI_Recv")]));
    let threads = &report.rank(0).threads;
    let workers: Vec<_> = threads
        .iter()
        .filter(|thread| thread.role == Role::Worker)
        .collect();
    assert_eq!(workers.len(), 1, "{threads:?}");
    assert!(threads.iter().any(|thread| thread.role == Role::Helper));
    let mut frames = report.snapshot.frames_of(workers[0].stack.unwrap());
    let innermost = frames.rfind(|frame| frame.owner == Owner::User).unwrap();
    assert_eq!(
        innermost.function.as_deref(),
        Some("solver::Halo<double>::receive")
    );
}
