//! `-o` over something that exists.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt, chown, lchown, symlink};
use std::path::Path;

use nix::unistd::{geteuid, mkfifo};
use rustix::fs::{XattrFlags, getxattr, setxattr};

use testkit::*;

const REPORT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/saved/schema-1.json");
const NOBODY: u32 = 65534;

fn write_to(path: &Path) -> Outcome {
    mpiwhy(&["show", REPORT, "-o", path.to_str().unwrap()])
}

fn make_file(path: &Path, mode: u32) {
    fs::write(path, "old").unwrap();
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

/// The mode, owner and group of a file that must hold the report.
#[track_caller]
fn access_of_report(path: &Path) -> (u32, u32, u32) {
    assert_mentions(&fs::read_to_string(path).unwrap(), &["DEADLOCK"]);
    let it = path.metadata().unwrap();
    (it.mode() & 0o7777, it.uid(), it.gid())
}

#[test]
fn a_file_keeps_its_mode_and_a_new_one_follows_the_umask() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("report.txt");
    let mut shell = limited("sh");
    shell.args([
        "-c",
        r#"umask 027; "$0" show "$1" -o "$2""#,
        mpiwhy_path(),
        REPORT,
    ]);
    Outcome::of(shell.arg(&path)).success();
    assert_eq!(access_of_report(&path).0, 0o640);
    for mode in [0o600, 0o666, 0o400] {
        make_file(&path, mode);
        write_to(&path).success();
        assert_eq!(access_of_report(&path).0, mode);
    }
}

#[test]
fn a_file_keeps_its_owner_and_no_other_group_gains() {
    if !require(geteuid().is_root(), "root, to act as two users") {
        return;
    }
    let Some(user) = OrdinaryUser::new() else {
        return;
    };
    let path = user.home().join("report.txt");
    make_file(&path, 0o640);
    chown(&path, Some(NOBODY), Some(1)).unwrap();
    write_to(&path).success();
    assert_eq!(access_of_report(&path), (0o640, NOBODY, 1));

    fs::copy(REPORT, user.home().join("saved.json")).unwrap();
    Outcome::of(
        user.mpiwhy()
            .args(["show", "saved.json", "-o", "report.txt"]),
    )
    .success();
    assert_eq!(access_of_report(&path), (0o600, NOBODY, NOBODY));

    let link = user.home().join("link.txt");
    symlink("saved.json", &link).unwrap();
    lchown(&link, Some(NOBODY), None).unwrap();
    let refusal = write_to(&link);
    assert_eq!(refusal.status, Some(2));
    assert_mentions(&refusal.stderr, &["another user's link"]);
}

#[test]
fn a_file_keeps_its_acl_and_takes_none_from_the_folder() {
    // The kernel's form of user::rw-, user:nobody:r--, group::---, mask::r--, other::---.
    let any = u32::MAX;
    let entries = [
        (1, 6, any),
        (2, 4, NOBODY),
        (4, 0, any),
        (16, 4, any),
        (32, 0, any),
    ];
    let words = entries.map(|(tag, rights, id): (u32, u32, u32)| [tag | rights << 16, id]);
    let words = [2].into_iter().chain(words.concat());
    let acl: Vec<u8> = words.flat_map(u32::to_le_bytes).collect();
    let set = |path: &Path, name| setxattr(path, name, &acl, XattrFlags::empty()).is_ok();
    let acl_of = |path: &Path| {
        let mut bytes = [0; 256];
        let size = getxattr(path, "system.posix_acl_access", &mut bytes[..]).ok()?;
        Some(bytes[..size].to_vec())
    };

    let folder = tempfile::tempdir().unwrap();
    let [with, without] = ["with.txt", "without.txt"].map(|name| folder.path().join(name));
    make_file(&with, 0o640);
    make_file(&without, 0o640);
    let are_set =
        set(&with, "system.posix_acl_access") && set(folder.path(), "system.posix_acl_default");
    if !require(are_set, "a temporary folder with ACLs") {
        return;
    }
    for (path, expected) in [(with, Some(acl.clone())), (without, None)] {
        write_to(&path).success();
        assert_eq!(
            (access_of_report(&path).0, acl_of(&path)),
            (0o640, expected)
        );
    }
}

#[test]
fn a_link_stays_and_what_it_leads_to_is_written() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name| folder.path().join(name);
    make_file(&path("private"), 0o600);
    symlink("private", path("link.txt")).unwrap();
    write_to(&path("link.txt")).success();
    assert!(path("link.txt").is_symlink());
    assert_eq!(access_of_report(&path("private")).0, 0o600);

    symlink("loop.txt", path("loop.txt")).unwrap();
    assert_eq!(write_to(&path("loop.txt")).status, Some(2));

    symlink("/dev/stdout", path("out.dot")).unwrap();
    let piped = write_to(&path("out.dot")).success();
    assert_mentions(&piped, &["DEADLOCK", "digraph"]);
    let mut redirected = limited(mpiwhy_path());
    redirected.args(["show", REPORT, "-o"]).arg(path("out.dot"));
    Outcome::of(redirected.stdout(File::create(path("log")).unwrap())).success();
    assert_eq!(fs::read_to_string(path("log")).unwrap(), piped);
}

#[test]
fn a_fifo_stays_and_gets_one_report_of_a_whole_run() {
    let folder = tempfile::tempdir().unwrap();
    let fifo = folder.path().join("fifo.json");
    mkfifo(&fifo, nix::sys::stat::Mode::S_IRWXU).unwrap();
    let launch = Mpi::Included.build("recv_send.c").launch(2);
    let mut job = launch
        .under_watchdog(&["-o", fifo.to_str().unwrap()])
        .start();
    let report = json_of(Outcome::of(limited("cat").arg(&fifo)));
    assert_eq!(job.finish().status, Some(123));
    assert_eq!(report["run"]["status"], 123);
    assert_ne!(report["run"]["ending"], "running");
    assert!(fifo.metadata().unwrap().file_type().is_fifo());
}
