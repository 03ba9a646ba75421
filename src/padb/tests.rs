//! The forms of output, for sketched jobs.

use clap::{Args, Command, FromArgMatches};
use snapshot::{Rank, Snapshot, Variable, Vitals};

use super::{PadbArgs, Settings, respell, unsupported_flag, write};
use crate::report::Report;
use testkit::sketch::sketch;

const JOB: &str = "
    0,2: Recv from 1 tag 7 bytes 8; at main:31 halo:9
    1: Barrier number 2; holds from 0 tag 5; at main:31 sync:4
    3: Barrier number 2; at main:31 sync:4";

fn settings(line: &str) -> Result<Settings, String> {
    let command = PadbArgs::augment_args(Command::new("padb").no_binary_name(true));
    let mut words: Vec<_> = line.split(' ').map(Into::into).collect();
    words.iter_mut().for_each(respell);
    let matches = command.try_get_matches_from(words);
    let matches = matches.map_err(|it| unsupported_flag(&it).map_or(it.to_string(), |it| it.0))?;
    Settings::of(&PadbArgs::from_arg_matches(&matches).unwrap()).map_err(|error| error.0)
}

fn printed(snapshot: Snapshot, line: &str) -> String {
    let mut out = anstream::StripStream::new(Vec::new());
    write(
        &Report::new(snapshot),
        &settings(line).unwrap(),
        true,
        &mut out,
    )
    .unwrap();
    String::from_utf8(out.into_inner()).unwrap()
}

#[test]
fn the_tree_has_a_header_wherever_the_ranks_change() {
    let expected = "\
Stack trace(s) for thread: 1
-----------------
[0-3] (4 processes)
-----------------
main() at app.c:31
  -----------------
  [0,2] (2 processes)
  -----------------
  halo() at app.c:9
    PMPI_Recv() at ?:?
  -----------------
  [1,3] (2 processes)
  -----------------
  sync() at app.c:4
    PMPI_Barrier() at ?:?
";
    for line in [
        "-Ormgr=orte --all --stack-trace --tree --all",
        "-axt -t -O RMGR=Slurm -Oslurm_job_step=0",
        "-xtr0 -r [1-2] --rank=3,9 --stack_trace --config-option watch_clears_screen=no 4711",
    ] {
        assert_eq!(printed(sketch(JOB), line), expected, "{line}");
    }
}

#[test]
fn lines_follow_their_rank_or_are_printed_once() {
    let stack = "main() at app.c:31\nhalo() at app.c:9\nPMPI_Recv() at ?:?\n";
    assert_eq!(printed(sketch(JOB), "-x -r2"), stack);
    assert!(printed(sketch(JOB), "-x").contains("\n2:halo() at app.c:9\n"));
    let merged = format!("----------------\n[0,2]\n----------------\n{stack}");
    for line in ["-xc -r0,2", "-xC -r0,2"] {
        assert_eq!(printed(sketch(JOB), line), merged);
    }
}

#[test]
fn variables_are_merged_by_value() {
    let mut job = sketch(JOB);
    for (rank, step) in [(0, 2), (1, 3), (2, 3), (3, 2)] {
        let stack = job.ranks[rank].threads[0].stack.unwrap();
        let is_main = |frame: &snapshot::Frame| frame.function.as_deref() == Some("main");
        let depth = job.frames_of(stack).position(is_main).unwrap() as u32;
        job.variables.push(Variable {
            stack,
            depth,
            name: "step".into(),
            is_parameter: false,
            value: Some(step.to_string()),
            ranks: Rank(rank as u32).into(),
        });
    }
    let merged = "main() at app.c:31\n    locals\n      step = '2' [0,3]\n      step = '3' [1-2]\n";
    assert!(printed(job.clone(), "-Xt").contains(merged));
    assert!(printed(job.clone(), "-x -Ostack_shows_locals=yes").contains("1:      step = '3'\n"));
    assert!(!printed(job, "-xt -Ostack-shows-params=1").contains("step"));
}

#[test]
fn queues_collectives_and_letters() {
    let queues = printed(sketch(JOB), "-q");
    let receive = "0:msg0: Operation 1 (pending_receive) status 0 (pending)
0:msg0: Rank global 1\n0:msg0: Tag desired 7\n0:msg0: Size desired 8\n";
    assert!(queues.contains(receive), "{queues}");
    assert!(queues.ends_with("3:The queues are empty.\n"), "{queues}");
    let unread = printed(sketch("0: computing; incomplete"), "-Q");
    assert_eq!(unread, "The queues could not be read in full.\n");

    let groups = printed(sketch(JOB), "-j");
    let barrier = "  [1,3] in MPI_Barrier, collective 2\n    [0,2] not in it\n";
    assert!(
        groups.contains(barrier) && groups.contains("DEADLOCK"),
        "{groups}"
    );
    assert!(printed(sketch(JOB), "--mpi-watch").ends_with("\n0...\nrurb\n"));
}

#[test]
fn processes_are_sorted_by_number() {
    let mut job = sketch(JOB);
    let vitals = [(0, 900), (1, 10_000)].map(|(rank, resident_kib)| Vitals {
        rank: Rank(rank),
        state: 'R',
        cpu_ms: 0,
        cpu_percent: 0,
        resident_kib,
        virtual_kib: 0,
    });
    job.context.vitals = vitals.into();
    let line = "--proc-summary --proc_format=rank,VmRSS=memory -Oproc-sort-key=vmrss \
                -Oreverse-sort-order=yes -Onprocs-output=3";
    let expected = "rank    memory\n   1  10000 kB\n   0    900 kB\n   3        ??\n";
    assert_eq!(printed(job, line), expected);
}

#[test]
fn what_we_lack_is_named_with_the_nearest_thing() {
    for (line, words) in [
        ("-a --kill", "--kill is unsupported: use scancel"),
        ("-axg", "-g is unsupported: use --deadlock"),
        ("--input_file=old.txt", "--input-file is unsupported"),
        ("--core core.1", "--core is unsupported"),
        (
            "-x -Ompi_dll=a.so",
            "mpi-dll is unsupported: queues are read",
        ),
        ("-x -Ormgr=lsf", "unsupported: use slurm"),
        ("-x -Onothing=1", "no such option"),
        ("-x -Ointerval=0", "100ms or more"),
        ("-x -r 3-1", "runs backwards"),
        ("-a", "say what to print"),
    ] {
        let error = settings(line).err().unwrap();
        assert!(error.contains(words), "{line}: {error}");
    }
}
