//! What a report says of the job's circumstances.

use std::fs;

use snapshot::Snapshot;

use testkit::*;

#[track_caller]
fn assert_describes(snapshot: &Snapshot, program: &Program, size: u32) {
    let (context, path) = (&snapshot.context, program.path.to_str().unwrap());
    assert!(context.started_at.is_some() && context.started_at < context.sampled_at);
    assert!(
        context.launcher_command.iter().any(|word| word == path),
        "{context:?}"
    );
    assert_eq!(context.programs.len(), 1);
    assert_eq!(context.programs[0].command, [path]);
    assert_eq!(context.programs[0].ranks.len(), size as usize);
    let kernel = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    assert_eq!(context.machines[0].kernel, kernel.trim());
    assert_eq!(*context.machines[0].name, *snapshot.ranks[0].host);
    assert!(context.vitals.iter().map(|it| it.rank.0).eq(0..size));
    assert!(
        context
            .vitals
            .iter()
            .all(|it| 0 < it.resident_kib && it.resident_kib < it.virtual_kib)
    );

    let module = context.modules.iter().find(|it| it.path == path).unwrap();
    let notes = Outcome::of(limited("readelf").arg("-n").arg(path)).success();
    assert_mentions(
        &notes,
        &[&format!(
            "Build ID: {}\n",
            module.build_id.as_ref().unwrap()
        )],
    );

    let line = program.line_of("MPI_Recv(");
    let excerpt = context
        .source_at(program.source.to_str().unwrap(), line)
        .unwrap();
    assert_mentions(
        &excerpt.lines[(line - excerpt.first_line) as usize],
        &["MPI_Recv("],
    );
    assert!(snapshot.job.library.is_some());
}

fn snapshot_in(json: &str) -> Snapshot {
    let mut report: serde_json::Value = serde_json::from_str(json).unwrap();
    serde_json::from_value(report["snapshot"].take()).unwrap()
}

fn stacks_of(job: &Job) -> Snapshot {
    snapshot_in(&mpiwhy(&["stacks", "--format", "json", &job.pid().to_string()]).success())
}

on_newer_mpis!(attach_and_stacks_record_the_setting);
fn attach_and_stacks_record_the_setting(mpi: Mpi) {
    let program = mpi.build("locals/steps.c");
    let job = program.start(2);
    let attached = job.await_deadlock(&[("0-1", "MPI_Recv")]).snapshot;
    for snapshot in [attached, stacks_of(&job)] {
        assert_describes(&snapshot, &program, 2);
        let library = snapshot.job.library.unwrap();
        assert!(
            library.version.is_some() && (library.transport.is_some() || mpi == Mpi::Included),
            "{library:?}"
        );
        assert_eq!(snapshot.variables, []);
    }
}

#[test]
fn run_records_the_setting() {
    let program = Mpi::Included.build("locals/steps.c");
    let mut job = program.launch(2).under_watchdog(&["-o", "r.json"]).start();
    assert_eq!(job.finish().status, Some(123));
    assert_describes(&snapshot_in(&job.read("r.json")), &program, 2);
}

#[test]
fn source_that_changed_since_the_build_is_left_out() {
    let folder = tempfile::tempdir().unwrap();
    let source = folder.path().join("steps.c");
    fs::copy(fixture("locals/steps.c"), &source).unwrap();
    let program = Mpi::Included.build(&source);
    let job = program.start(1);
    assert_describes(
        &job.await_deadlock(&[("0", "MPI_Recv")]).snapshot,
        &program,
        1,
    );
    fs::write(&source, "\n".repeat(99)).unwrap();
    assert_eq!(stacks_of(&job).context.sources, []);
}
