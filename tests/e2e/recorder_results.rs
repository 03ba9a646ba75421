//! A program gets the same results with the recorder as without.

use std::collections::BTreeSet;

use itertools::Itertools;

use testkit::*;

/// The recorder has a stub for each, under the function's own name.
fn modelled_calls() -> Vec<String> {
    let symbols = Outcome::of(limited("nm").arg(env!("RECORDER_LIBRARY"))).success();
    let names = symbols.lines().filter_map(|line| line.split(' ').nth(2));
    // A call that ends the job has no result. `run_deaths` makes that one.
    let calls = names.filter(|name| name.starts_with("MPI_") && *name != "MPI_Abort");
    calls.map(str::to_owned).collect()
}

/// What the job printed, and each rank's transcript.
fn transcribe(launch: Launch) -> (String, [String; 2]) {
    let mut job = launch.start();
    let stdout = job.finish().success();
    (
        stdout,
        ["transcript0", "transcript1"].map(|it| job.read(it)),
    )
}

#[track_caller]
fn assert_same(bare: &str, recorded: &str) {
    let lines = bare.lines().zip(recorded.lines()).collect_vec();
    if let Some(at) = lines.iter().position(|(one, other)| one != other) {
        let before = lines[at.saturating_sub(12)..at]
            .iter()
            .map(|it| it.0)
            .join("\n");
        let (bare, recorded) = lines[at];
        panic!("after\n{before}\nbare: {bare}\nrecorded: {recorded}");
    }
    assert_eq!(bare.len(), recorded.len());
}

on_mpis!(every_modelled_call_gives_the_same_results, open_mpi_5: OpenMpi5, mpich_4: Mpich4,
    #[ignore] open_mpi_4: OpenMpi4, #[ignore] mpich_5: Mpich5);
fn every_modelled_call_gives_the_same_results(mpi: Mpi) {
    let calls = modelled_calls();
    assert!(calls.iter().any(|it| it == "MPI_Sendrecv"), "{calls:?}");
    let program = mpi.build_with("recorder/every_call/main.c", &["-w"]);
    let mut covered = BTreeSet::new();
    // The recorder takes other ways when threads may call MPI at once.
    for level in ["single", "multiple"] {
        let launch = || program.launch(2).args([level]).args(&calls);
        let (_, bare) = transcribe(launch());
        let (stdout, recorded) = transcribe(launch().under_watchdog(&[]));
        assert_mentions(&stdout, &["libmpiwhy_recorder.so"]);
        for (bare, recorded) in bare.iter().zip(&recorded) {
            assert_same(bare, recorded);
        }
        let lines = stdout.lines().chain(recorded[0].lines());
        covered.extend(lines.filter_map(|line| Some(line.split_once(' ')?.0.to_owned())));
    }
    let mut missed = calls.iter().filter(|it| !covered.contains(*it));
    assert_eq!(
        missed.join(" "),
        "",
        "the program does not make these calls"
    );
}

on_mpis!(a_failed_sendrecv_is_done_with_its_buffer, open_mpi_4: OpenMpi4, mpich_4: Mpich4,
    #[ignore] open_mpi_5: OpenMpi5, #[ignore] mpich_5: Mpich5);
fn a_failed_sendrecv_is_done_with_its_buffer(mpi: Mpi) {
    let program = mpi.build("recorder/failures.c");
    for options in [&[][..], &["--strict"]] {
        let launch = program.launch(2).args(["sendrecv"]);
        launch.under_watchdog(options).start().finish().success();
    }
}

on_mpis!(a_waitall_returns_at_a_failure, open_mpi_4: OpenMpi4, #[ignore] open_mpi_5: OpenMpi5);
fn a_waitall_returns_at_a_failure(mpi: Mpi) {
    let launch = mpi.build("recorder/failures.c").launch(2).args(["waitall"]);
    launch.under_watchdog(&[]).start().finish().success();
}

// The other builds leak by themselves.
on_mpis!(leak_sanitizer_passes_a_clean_program, mpich_5: Mpich5);
fn leak_sanitizer_passes_a_clean_program(mpi: Mpi) {
    let program = mpi.build_with("recorder/leak_checked.c", &["-w", "-fsanitize=address"]);
    // Test suites often replace the options that `run` has set.
    let launch = program.launch_behind(1, &["env", "ASAN_OPTIONS=detect_leaks=1"]);
    launch.under_watchdog(&[]).start().finish().success();
}

on_mpis!(valgrind_passes_a_clean_program, mpich_5: Mpich5);
fn valgrind_passes_a_clean_program(mpi: Mpi) {
    if require(which::which("valgrind").is_ok(), "valgrind") {
        let known = format!(
            "--suppressions={}",
            fixture("recorder/loader.supp").display()
        );
        let valgrind = [
            "valgrind",
            "--leak-check=full",
            "--error-exitcode=9",
            &known,
        ];
        let launch = (mpi.build("recorder/leak_checked.c")).launch_behind(1, &valgrind);
        launch.under_watchdog(&[]).start().finish().success();
    }
}

on_mpis!(mpi_is_found_only_where_it_is_loaded, mpich_5: Mpich5);
fn mpi_is_found_only_where_it_is_loaded(mpi: Mpi) {
    let plugin = mpi.build_with("recorder/plugin.c", &["-shared", "-fPIC"]);
    let tool = plugin.path.with_file_name("tool");
    let source = fixture("recorder/optional_mpi.c");
    Outcome::of(limited("cc").arg(source).arg("-o").arg(&tool).arg("-ldl")).success();
    let launch = Launch::of([&tool, &plugin.path]).using(&plugin);
    assert_eq!(
        launch.under_watchdog(&[]).start().finish().success(),
        "weak 0 0\nfound 0, error 1\nfound 0, error 1\nfound 1, error 0\n"
    );
}

on_mpis!(a_function_leads_to_its_library_beside_a_wrapper_of_the_loader, mpich_5: Mpich5);
fn a_function_leads_to_its_library_beside_a_wrapper_of_the_loader(mpi: Mpi) {
    let wrapper = mpi.build_with("recorder/early_wrapper.c", &["-shared", "-fPIC"]);
    let flags = ["-Wl,--no-as-needed", wrapper.path.to_str().unwrap(), "-ldl"];
    let program = mpi.build_with("recorder/find_library.c", &flags);
    let found = program
        .launch(1)
        .under_watchdog(&[])
        .start()
        .finish()
        .success();
    assert_mentions(&found, &["/libmpi.so"]);
}

#[test]
fn the_recorder_brings_no_library_with_it() {
    let launch = Launch::of(["cat", "/proc/self/maps"]).under_watchdog(&[]);
    let maps = launch.start().finish().success();
    assert_mentions(&maps, &["libmpiwhy_recorder"]);
    assert_omits(&maps, &["libgcc"]);
}

on_mpis!(a_signal_handler_may_call_mpi_at_any_moment, open_mpi_4: OpenMpi4);
fn a_signal_handler_may_call_mpi_at_any_moment(mpi: Mpi) {
    let program = mpi.build("recorder/signalled.c");
    for level in [&[][..], &["multiple"]] {
        let launch = program.launch(1).args(level).under_watchdog(&[]);
        assert_eq!(launch.start().finish().success(), "survived\n");
    }
}

on_mpis!(threads_may_call_mpi_at_once_without_asking, open_mpi_4: OpenMpi4);
fn threads_may_call_mpi_at_once_without_asking(mpi: Mpi) {
    let launch = mpi.build("recorder/overlapping.c").launch(1);
    let mut job = launch.under_watchdog(&[]).start();
    assert_eq!(job.finish().success(), "survived\n");
}
