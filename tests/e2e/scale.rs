//! The jobs of `benches/scale.rs` at a size that takes a moment, and small files that stand for much.

use analyzers::VerdictKind;
use collectors::remote::protocol::PackedSnapshot;
use mpiwhy::formats::{Options, text};
use mpiwhy::report::Report;
use serde_json::{Value, json};
use snapshot::{Snapshot, Unpacker};
use testkit::large_jobs::{Hang, HungJob};
use testkit::{Outcome, limited, mpiwhy_path};

/// Checks the answer, and gives the text.
fn diagnose(job: HungJob, parts: impl Iterator<Item = Snapshot>) -> String {
    let report = Report::new(Snapshot::merge(parts));
    let mut text = anstream::StripStream::new(Vec::new());
    text::diagnosis(&report, &Options::default(), &mut text).unwrap();
    let text = String::from_utf8(text.into_inner()).unwrap();

    let ((culprits, cause), diagnosis) = (job.answer(), &report.diagnosis);
    assert_eq!(diagnosis.kind, VerdictKind::Deadlock, "{text}");
    assert_eq!(diagnosis.culprits, culprits, "{text}");
    assert_eq!(
        diagnosis.victims.len() + culprits.len(),
        job.size() as usize
    );
    assert_eq!(diagnosis.causes[0].name(), cause, "{text}");
    assert!(text.lines().count() <= 50 && text.len() < 4000, "{text}");
    text
}

/// So many that the work is shared among threads.
#[test]
fn ten_thousand_ranks_get_the_right_culprits_on_one_screen() {
    for hang in Hang::ALL {
        let job = HungJob {
            hang,
            columns: 80,
            rows: 128,
            is_recorded: false,
        };
        diagnose(job, (0..job.nodes()).map(|node| job.node(node)));
    }
}

#[test]
fn packing_the_hosts_snapshots_changes_no_diagnosis() {
    for (hang, is_recorded) in itertools::iproduct!(Hang::ALL, [false, true]) {
        let job = HungJob {
            hang,
            columns: 16,
            rows: 16,
            is_recorded,
        };
        let (parts, unpacker) = ([0, 1].map(|node| job.node(node)), Unpacker::default());
        let sent = parts.clone().map(|it| PackedSnapshot::new(it).unwrap());
        let sent = sent.iter().map(|it| it.unpack(&unpacker).unwrap());
        assert_eq!(diagnose(job, sent), diagnose(job, parts.into_iter()));
    }
}

/// A saved report of a ring of sends.
fn ring(size: u32) -> Value {
    let all = format!("0-{}", size - 1);
    let envelope = |peer| json!({"comm": 0, "peer": peer, "tag": 7, "bytes": 8});
    let call = json!({"name": "MPI_Send", "wait": {"all": [0]}, "certainty": "exact"});
    json!({"schema": 1, "verdict": {"kind": "deadlock", "culprits": all}, "snapshot": {
        "job": {"size": size, "observation": {"samples": 2, "watched_ms": 1000, "held_us": 1}},
        "ranks": [{
            "ranks": all, "condition": "alive", "progressed": false,
            "threads": [
                {"tid": 9, "role": "main", "stack": 0, "activity": {"mpi": call}, "motion": "settled"},
            ],
            "mpi": {
                "phase": "running", "requests_complete": true,
                "requests": [{"operation": {"send": [envelope(1), "standard"]}, "certainty": "exact"}],
                "unexpected": [{"envelope": envelope(size - 1)}],
            },
        }],
        "hosts": [{"name": "a", "ranks": all, "processes": [{"pid": 9, "count": size, "tid_offsets": [0]}]}],
        "communicators": [{"context": 0, "members": all}],
        "stacks": [{"frames": [0]}], "frames": [{"function": "main"}], "gaps": [],
    }})
}

fn show_within(mib: u32, report: &Value) -> Outcome {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, report.to_string()).unwrap();
    let mut command = limited("prlimit");
    command.arg(format!("--data={}", mib << 20));
    Outcome::of(command.args([mpiwhy_path(), "show"]).arg(file.path()))
}

#[test]
fn alike_ranks_open_in_little_memory() {
    let shown = show_within(80, &ring(100_000));
    assert!(
        shown.stdout.starts_with("DEADLOCK: ranks 0-99999"),
        "{shown:?}"
    );
}

#[test]
fn the_members_of_a_group_are_not_weighed_once_for_each_other() {
    let mut report = ring(10_000);
    let call = report.pointer_mut("/snapshot/ranks/0/threads/0/activity/mpi");
    let call = call.unwrap();
    call["name"] = json!("MPI_Comm_create_group");
    call["wait"] = json!({"collective": {"comm": 0, "partners": {"named": "0-9999"}}});
    let shown = show_within(80, &report);
    assert!(shown.stdout.contains("MPI_Comm_create_group"), "{shown:?}");
}

#[test]
fn a_small_report_that_stands_for_too_much_is_refused_unexpanded() {
    let with = |size, place: &str, value: Value| {
        let mut report = ring(size);
        *report.pointer_mut(place).unwrap() = value;
        report
    };
    let mut several_jobs = ring(1_000_000);
    several_jobs["others"] = json!([several_jobs, several_jobs]);
    let wait = "/snapshot/ranks/0/threads/0/activity/mpi/wait";
    let barrier = |name: u32, part: &Value| {
        let operation = json!({"collective": [format!("MPI_Ibarrier{name}"), part]});
        json!({"operation": operation, "certainty": "exact"})
    };
    let collectives = |part: Value| {
        let requests = (0..99).map(|name| barrier(name, &part));
        let mut report = with(1, "/snapshot/ranks/0/mpi/requests", requests.collect());
        report["snapshot"]["job"]["size"] = json!(1_000_000);
        report["snapshot"]["communicators"][0]["members"] = json!("0-999999");
        report
    };
    let mut long_paths = with(1, "/snapshot/stacks/0/frames", json!(vec![0; 50_000]));
    long_paths["snapshot"]["frames"][0]["function"] = json!("f".repeat(50_000));
    let reports = [
        ring(1 << 24),
        several_jobs,
        with(1_000_000, wait, json!({"all": vec![0; 500]})),
        collectives(json!({"comm": 0})),
        collectives(json!({"comm": 0, "partners": {}})),
        long_paths,
    ];
    for report in reports {
        let shown = show_within(80, &report);
        assert_eq!(shown.status, Some(2), "{shown:?}");
        assert!(shown.stderr.contains("more than 3 GiB"), "{shown:?}");
    }
}
