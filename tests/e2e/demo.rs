//! The demo, and the options that all commands share.

use std::fs;

use testkit::*;

#[test]
fn each_demo_is_diagnosed_and_leaves_no_file() {
    for (name, expected) in [
        (None, "periodic_boundary.c:"),
        (Some("lost-message"), "tag 77"),
        (Some("Comm_Dup"), "MPI_Comm_dup"),
        (Some("recv_send"), "MPI_Recv"),
    ] {
        let scratch = tempfile::tempdir().unwrap();
        let mut command = limited(mpiwhy_path());
        command.arg("demo").args(name).env("TMPDIR", scratch.path());
        let text = Outcome::of(command.current_dir(&scratch)).success();
        assert_mentions(&text, &["DEADLOCK", expected]);
        let left = fs::read_dir(&scratch)
            .unwrap()
            .map(|entry| entry.unwrap().file_name());
        let left: Vec<_> = left
            .filter(|name| name.to_string_lossy().contains("trial"))
            .collect();
        assert!(left.is_empty(), "{left:?}");
    }
}

#[test]
fn an_output_that_cannot_be_written_is_refused_before_any_work() {
    for (file, expected) in [
        ("report.pdf", ".txt"),
        ("/no/such/folder/r.JSON", "cannot write"),
    ] {
        let outcome = mpiwhy(&["attach", "4999999", "-o", file]);
        assert_eq!(outcome.status, Some(2));
        assert_mentions(&outcome.stderr, &[file, expected]);
    }
}
