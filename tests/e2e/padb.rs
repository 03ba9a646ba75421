//! padb's commands.

use testkit::*;

fn padb(job: &Job, flags: &str) -> Outcome {
    let line = format!("padb {flags} {}", job.pid());
    mpiwhy(&line.split(' ').collect::<Vec<_>>())
}

/// The part of the tree that shows which ranks have a well.
fn assert_split(tree: &str, size: u32, wells: &str) {
    let (all, wells) = (ranks(&format!("0-{}", size - 1)), ranks(wells));
    let lines: Vec<_> = tree.lines().map(str::trim).collect();
    for (set, function) in [
        (&all.difference(&wells), "advance_rock"),
        (&wells, "advance_well"),
    ] {
        let header = format!("[{set}] ({} processes)", set.len());
        let mut below = lines.iter().skip_while(|line| **line != header).skip(2);
        let frame = format!("{function}() at lost_message.c:");
        let found = below
            .by_ref()
            .take_while(|it| !it.starts_with('-'))
            .any(|it| it.starts_with(&frame));
        assert!(found, "no {frame} under {header} in\n{tree}");
    }
}

/// Tries every mode on a job of `lost_message.c` that has hung.
pub fn check_lost_message(job: &Job, program: &Program, size: u32, wells: &str) {
    let receive = [
        "Operation 1 (pending_receive)",
        "Rank global 0",
        "Tag desired 77",
    ];
    let queues = padb(job, "-Q -r 2").success();
    assert_mentions(&queues, &receive);
    assert_mentions(&queues, &["name: 'MPI_COMM_WORLD'"]);

    let letters = padb(job, "--mpi-watch").success();
    let last = letters.lines().last().unwrap();
    assert_eq!(last.len(), size as usize, "{letters}");
    assert!(last.chars().all(|it| "rmU".contains(it)), "{letters}");

    let table = padb(job, "--proc-summary").success();
    let rows: Vec<Vec<_>> = table
        .lines()
        .map(|it| it.split_whitespace().collect())
        .collect();
    assert_eq!(rows.len(), size as usize + 1, "{table}");
    assert_eq!(rows[0][..3], ["rank", "hostname", "pid"]);
    assert_eq!([rows[3][0], rows[3].last().unwrap()], ["2", "lost_message"]);
    assert!(!table.contains("??"), "{table}");
    let executable = std::fs::read_link(format!("/proc/{}/exe", rows[3][2])).unwrap();
    assert_eq!(executable, program.path.canonicalize().unwrap());

    // On a busy machine a rank may get no time to show that it stays put.
    let report = job.wait_for(|| {
        let report = mpiwhy(&["padb", &format!("--full-report={}", job.pid())]).success();
        if report.contains("DEADLOCK") {
            Ok(report)
        } else {
            Err(report)
        }
    });
    assert_mentions(&report, &receive);
    assert_mentions(&report, &["    locals\n"]);
    assert_split(&report, size, wells);
}

#[test]
fn the_line_from_the_mailing_lists_splits_64_ranks() {
    if !require(has_namespaces(), "namespaces") {
        return;
    }
    let program = Mpi::Included.build("lost_message.c");
    let job = program.launch(64).with_private_pids().start();
    job.wait_for(|| {
        let Outcome { stdout, stderr, .. } = job.inside(&["padb", "-A", "--deadlock"]);
        stdout
            .contains("DEADLOCK")
            .then_some(())
            .ok_or(stdout + &stderr)
    });
    let tree = job.wait_for(|| {
        let line = [
            "padb",
            "-Ormgr=orte",
            "--all",
            "--stack-trace",
            "--tree",
            "--all",
        ];
        let tree = job.inside(&line).success();
        if tree.contains("(57 processes)") {
            Ok(tree)
        } else {
            Err(tree)
        }
    });
    assert!(tree.starts_with("Stack trace(s) for thread: 1\n"), "{tree}");
    assert_split(&tree, 64, "2,11,20,29,38,47,56");
    let listed = job.inside(&["padb", "--show-jobs"]).success();
    assert_eq!(listed, format!("{}\n", job.pid()));
    let others = job.inside(&["padb", "-axt", "-u", "nobody"]);
    assert_eq!(others.status, Some(125));
    assert_mentions(&others.stderr, &["no MPI job of user \"nobody\""]);
    job.assert_unharmed();
}

#[test]
fn a_link_named_padb_repeats_until_nobody_reads() {
    let job = Mpi::Included.build("comm_dup.c").start(4);
    job.await_deadlock(&[("0-3", "MPI_Comm_dup")]);
    let link = job.folder().join("padb");
    std::os::unix::fs::symlink(mpiwhy_path(), &link).unwrap();
    let script = r#""$0" --mpi_watch --watch -Ointerval=0.1 "$1" | grep -m 3 -x '[a-z]*'"#;
    let mut shell = limited("sh");
    shell
        .args(["-c", script])
        .arg(link)
        .arg(job.pid().to_string());
    assert_eq!(Outcome::of(&mut shell).success(), "wwww\n".repeat(3));

    let groups = padb(&job, "-j").success();
    assert_mentions(
        &groups,
        &["solver", "[0,2] in MPI_Comm_dup", "[1,3] not in it"],
    );
    let stripped = padb(&job, "-x -r0").success();
    let whole = padb(&job, "-x -r0 --no-strip-below-main --no-strip-above-wait").success();
    assert!(stripped.starts_with("main() at comm_dup.c:"), "{stripped}");
    assert!(whole.starts_with("_start()"), "{whole}");
    for (flags, words) in [
        ("--kill", "--kill is unsupported"),
        ("-x -r9", "it has [0-3]"),
    ] {
        let refusal = padb(&job, flags);
        assert_eq!(refusal.status, Some(2));
        assert_mentions(&refusal.stderr, &[words]);
    }
    job.assert_unharmed();
}
