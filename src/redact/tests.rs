//! Redaction of a job that has a secret wherever one can be.

use serde_json::json;
use snapshot::*;

use super::Redactor;
use crate::formats::json;
use crate::report::Report;
use testkit::sketch::sketch;

fn words(line: &str) -> Vec<String> {
    line.split(' ').map(String::from).collect()
}

fn gap(missing: Missing) -> Gap {
    Gap::new(RankSet::new(), missing)
}

fn refusal(host: &str, user: &str) -> Gap {
    let (user, privilege) = (user.into(), AS_ROOT.into());
    Gap {
        host: Some(host.into()),
        ..gap(Missing::OtherUser {
            user,
            privilege,
            pid: 7,
        })
    }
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
    job.gaps = vec![
        gap(Missing::HostUnreachable {
            host: "vault8".into(),
            complaint: "dave@gateway: Permission denied".into(),
        }),
        refusal("vault9", "erin"),
        gap(Missing::NoUnwindTable {
            file: program.into(),
        }),
    ];
    let command = vec![program.to_owned(), "--well=hunter2".into()];
    job.context = JobContext {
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
        ..JobContext::default()
    };
    job
}

#[test]
fn no_secret_is_left_and_the_verdict_stays() {
    let mut report = Report::new(secretive_job());
    let before = json!(json::Report::of(&report));
    Redactor::default().report(&mut report);
    let after = json!(json::Report::of(&report));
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
        context,
        communicators,
        gaps,
        ..
    } = &report.snapshot;
    assert_eq!([&*ranks[0].host, &context.machines[0].name], ["host1"; 2]);
    assert_eq!(communicators[1].name.as_deref(), Some("on-host1"));
    assert_eq!(job.program.as_deref(), Some("/dir1/app"));
    let site = report.diagnosis.groups[0].path.last().unwrap();
    assert_eq!(site.file.as_deref(), Some("/dir1/app.c"));
    assert_eq!(
        gaps[2].reason(),
        "a stack ends early, as /dir1/app has no unwind table there"
    );
    assert!(
        gaps[0].reason().starts_with("host host2 ")
            && gaps[0].reason().contains("Permission denied")
    );
    assert_eq!(
        context.launcher_command,
        words("/dir3/mpiexec -n 4 arg1 arg2 /dir1/app arg3")
    );
    assert_eq!(context.programs[0].command, words("/dir1/app arg3"));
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
    let (hosts, complaint) = ("master, build".into(), "no".into());
    job.gaps[0] = gap(Missing::ManyHostsUnreachable {
        hosts,
        complaint,
        more: 3,
    });
    job.gaps[1] = refusal("host", "user");
    job.gaps[2] = gap(Missing::NoLines { file: "app".into() });
    let mut report = Report::new(job);
    Redactor::default().report(&mut report);
    let (job, gaps) = (&report.snapshot, &report.snapshot.gaps);
    let files = job.frames.iter().take(3).flat_map(|it| &it.file);
    let names: Vec<_> = files.flat_map(|it| it.rsplit('/').next()).collect();
    assert_eq!(names, ["master.c", "x.c", "user4.c"]);
    assert_eq!(job.communicators[1].name.as_deref(), Some("row/column"));
    assert_eq!(
        [&gaps[0].reason(), &gaps[1].reason()],
        [
            "hosts host3, host4 and 3 more gave no usable answer (redacted)",
            "on host1, process 7 belongs to another user, user2; run mpiwhy as that user, \
             or run mpiwhy with sudo"
        ]
    );
    assert_eq!(gaps[2].remedy(), Some("build with -g"));
}

#[test]
fn words_that_fit_no_known_gap_are_kept_whole_and_never_trusted() {
    let reason = "on vault9, the moon of erin is full (Permission denied)";
    let saved = json!({"ranks": "3", "kind": "rank", "reason": reason, "remedy": "wait"});
    let mut with_code = saved.clone();
    with_code["missing"] = json!({"code": "full_moon", "user": "erin"});
    with_code["host"] = json!("vault9");
    for saved in [saved, with_code] {
        let mut job = sketch("0: Recv from 1\n1-3: missing");
        job.gaps = vec![serde_json::from_value(saved).unwrap()];
        let mut report = Report::new(job);
        assert_eq!(report.snapshot.gaps[0].reason(), reason);
        Redactor::default().report(&mut report);
        let redacted = "on host2, redacted; it says \"Permission denied\"";
        assert_eq!(report.snapshot.gaps[0].reason(), redacted);
        assert_eq!(report.snapshot.gaps[0].remedy(), Some("wait"));
    }
}
