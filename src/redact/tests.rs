//! Redaction of a job that has a secret wherever one can be.

use serde_json::json;
use snapshot::*;

use super::Redactor;
use crate::report::Report;
use crate::sketch::sketch;

fn words(line: &str) -> Vec<String> {
    line.split(' ').map(String::from).collect()
}

fn secretive_job() -> Snapshot {
    let mut job = sketch(
        "comm on-vault7 0-1
         0: Recv from 1 on on-vault7; at main:10\n1: Recv from 0 on on-vault7; at main:10
         2: sleeping; at main:30\n3: missing",
    );
    let program = "/home/carol/Project Falcon/app";
    job.job.program = Some(program.into());
    for state in &mut job.ranks {
        state.host = "vault7.acme.example".into();
    }
    let lock = SystemWait::FileLock {
        path: Some("/data/merger.db".into()),
        holder: None,
    };
    job.ranks[2].threads[0].activity = Activity::System(lock.into());
    for frame in job.frames.iter_mut().filter(|it| it.file.is_some()) {
        frame.file = Some(format!("{program}.c"));
        frame.module = Some(program.into());
    }
    job.unreachable_hosts = words("vault8");
    job.backlogs.push(Backlog {
        rank: Rank(0),
        destination: "192.0.2.7:1024".into(),
        bytes: 1,
    });
    job.gaps = [
        "host vault8 gave no usable answer (dave@gateway: Permission denied)",
        "on vault9, process 7 belongs to another user, erin; ask",
        &format!("{program} has no line table"),
    ]
    .map(|reason| Gap {
        ranks: RankSet::new(),
        kind: GapKind::Rank,
        reason: reason.into(),
        remedy: None,
    })
    .into();
    let command = vec![program.to_owned(), "--well=hunter2".into()];
    job.setting = Setting {
        launcher_command: [
            words("/opt/acme/mpiexec -n 4 -H vault7,vault8"),
            command.clone(),
        ]
        .concat(),
        programs: vec![Program {
            ranks: RankSet::world(3),
            command,
        }],
        machines: vec![Machine {
            name: "vault7.acme.example".into(),
            kernel: "6.1.0-vault7".into(),
            cpus: 1,
            memory_kib: 1,
            available_kib: None,
        }],
        modules: vec![Module {
            path: program.into(),
            build_id: Some("ab12".into()),
        }],
        sources: vec![Excerpt {
            file: format!("{program}.c"),
            first_line: 10,
            lines: words("formula"),
        }],
        ..Setting::default()
    };
    job
}

#[test]
fn no_secret_is_left_and_the_verdict_stays() {
    let mut report = Report::new(secretive_job());
    let before = json!(report);
    Redactor::default().report(&mut report);
    let after = json!(report);
    let secrets = "vault acme carol dave erin gateway Falcon merger 192.0.2 hunter2 formula";
    for secret in secrets.split(' ') {
        assert!(before.to_string().contains(secret), "{secret}");
        assert!(!after.to_string().contains(secret), "{secret} in {after:#}");
    }
    assert_eq!(after["verdict"]["kind"], "deadlock");
    assert_eq!(after["verdict"]["culprits"], before["verdict"]["culprits"]);
    assert_eq!(after["redacted"], true);
}

#[test]
fn a_name_has_one_stand_in_wherever_it_appears() {
    let mut report = Report::new(secretive_job());
    Redactor::default().report(&mut report);
    let Snapshot {
        job,
        ranks,
        setting,
        communicators,
        gaps,
        ..
    } = &report.snapshot;
    assert_eq!([&*ranks[0].host, &setting.machines[0].name], ["host1"; 2]);
    assert_eq!(communicators[1].name.as_deref(), Some("on-host1"));
    assert_eq!(job.program.as_deref(), Some("/dir1/app"));
    assert_eq!(report.groups[0].file.as_deref(), Some("/dir1/app.c"));
    assert_eq!(gaps[2].reason, "/dir1/app has no line table");
    assert!(
        gaps[0].reason.starts_with("host host2 ") && gaps[0].reason.contains("Permission denied")
    );
    assert_eq!(
        setting.launcher_command,
        words("/dir3/mpiexec -n 4 arg1 arg2 /dir1/app arg3")
    );
    assert_eq!(setting.programs[0].command, words("/dir1/app arg3"));
}

#[test]
fn names_that_are_ordinary_words_spoil_no_other_text() {
    let mut job = secretive_job();
    job.ranks[0].host = "host".into();
    job.unreachable_hosts = words("master build");
    job.communicators[1].name = Some("row/column".into());
    let files = ["/home/c/master.c", "/home/user/x.c", "/u/e/edna/edna.c"];
    for (frame, file) in job.frames.iter_mut().zip(files) {
        frame.file = Some(file.into());
    }
    job.gaps[0].reason = "hosts master, build and 3 more gave no usable answer (no)".into();
    job.gaps[1].reason = "on host, process 7 belongs to another user, user; be that user".into();
    job.gaps[2] = Gap::general(Rank(3).into());
    job.gaps[2].remedy = Some("build with -g".into());
    let mut report = Report::new(job);
    Redactor::default().report(&mut report);
    let (job, gaps) = (&report.snapshot, &report.gaps);
    let files = job.frames.iter().take(3).flat_map(|it| &it.file);
    let names: Vec<_> = files.flat_map(|it| it.rsplit('/').next()).collect();
    assert_eq!(names, ["master.c", "x.c", "user4.c"]);
    assert_eq!(job.communicators[1].name.as_deref(), Some("row/column"));
    assert_eq!(
        [&gaps[0].reason, &gaps[1].reason],
        [
            "hosts host3, host4 and 3 more gave no usable answer (redacted)",
            "on host1, process 7 belongs to another user, user2; be that user"
        ]
    );
    assert!(gaps[2].is_general());
    assert_eq!(gaps[2].remedy.as_deref(), Some("build with -g"));
}
