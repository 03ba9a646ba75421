//! Programs load what mpiwhy unpacks, so nobody else may be able to change it.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};
use std::path::{Path, PathBuf};

use nix::sys::stat::Mode;
use nix::unistd::{geteuid, mkfifo};
use tempfile::TempDir;

use testkit::*;

const OTHER_USER: Option<u32> = Some(65534);

/// A way to make a file or a folder unsafe, and what is then said of a folder.
type Fault = (fn(&Path), &'static str);

/// A cache and a temporary folder.
struct Place(TempDir);

impl Place {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn cache(&self) -> PathBuf {
        self.0.path().join("cache")
    }

    fn run(&self, arguments: &[&str]) -> Outcome {
        let mut command = limited("sh");
        command.args(["-c", r#"umask 0; exec "$0" "$@""#, mpiwhy_path()]);
        command.env("XDG_CACHE_HOME", self.cache());
        command.env("TMPDIR", self.0.path());
        command
            .env_remove("LD_LIBRARY_PATH")
            .env_remove("LD_PRELOAD");
        Outcome::of(command.args(arguments))
    }

    fn path_from(&self, arguments: &[&str]) -> PathBuf {
        self.run(arguments).success().trim().into()
    }

    fn runtime(&self) -> PathBuf {
        let folder = self.path_from(&["mpiexec", "printenv", "LD_LIBRARY_PATH"]);
        folder.join("libmpi_abi.so.1")
    }

    fn recorder(&self) -> PathBuf {
        self.path_from(&["run", "--", "printenv", "LD_PRELOAD"])
    }
}

fn open_to_all(path: &Path) {
    fs::set_permissions(path, Permissions::from_mode(0o777)).unwrap();
}

fn faults() -> Vec<Fault> {
    let link_elsewhere = |path: &Path| {
        let moved = path.with_extension("moved");
        fs::rename(path, &moved).unwrap();
        symlink(moved, path).unwrap();
    };
    let mut faults: Vec<Fault> = vec![
        (open_to_all, "other users can write to it"),
        (link_elsewhere, "it is a symbolic link"),
    ];
    if require(geteuid().is_root(), "root, to give a file away") {
        let give_away = |path: &Path| chown(path, OTHER_USER, None).unwrap();
        faults.push((give_away, "it belongs to another user"));
    }
    faults
}

#[track_caller]
fn assert_private(path: &Path) {
    let found = path.symlink_metadata().unwrap();
    let facts = (found.uid(), found.mode() & 0o077);
    assert_eq!(facts, (geteuid().as_raw(), 0), "{path:?}");
}

/// Others may need to load the recorder.
#[track_caller]
fn assert_ours(path: &Path) {
    let found = path.symlink_metadata().unwrap();
    let facts = (found.uid(), found.mode() & 0o022);
    assert_eq!(facts, (geteuid().as_raw(), 0), "{path:?}");
}

#[test]
fn a_library_that_was_or_could_be_changed_is_written_anew() {
    let damage: fn(&Path) = |path| {
        let mut bytes = fs::read(path).unwrap();
        *bytes.last_mut().unwrap() ^= 1;
        fs::write(path, bytes).unwrap();
    };
    let block_readers: fn(&Path) = |path| {
        fs::remove_file(path).unwrap();
        mkfifo(path, Mode::S_IRWXU).unwrap();
    };
    for unpack in [Place::runtime, Place::recorder] {
        let place = Place::new();
        let library = unpack(&place);
        assert!(library.starts_with(place.cache()));
        library.ancestors().take(4).for_each(assert_ours);
        let original = fs::read(&library).unwrap();
        let faults = faults().into_iter().map(|(fault, _)| fault);
        for fault in faults.chain([damage, block_readers]) {
            fault(&library);
            assert_eq!(unpack(&place), library);
            assert_ours(&library);
            assert!(fs::read(&library).unwrap() == original);
        }
    }
}

#[test]
fn an_unsafe_folder_is_passed_over_and_named_if_none_is_left() {
    for (fault, words) in faults() {
        for levels_up in [1, 2] {
            let place = Place::new();
            fault(place.runtime().ancestors().nth(levels_up).unwrap());
            let second = place.runtime();
            assert!(!second.starts_with(place.cache()));
            second.ancestors().take(3).for_each(assert_private);

            fault(second.ancestors().nth(levels_up).unwrap());
            let refusal = place.run(&["mpiexec", "true"]);
            assert_eq!(refusal.status, Some(125));
            assert_eq!(refusal.stderr.matches(words).count(), 2, "{refusal:?}");
            assert_mentions(&refusal.stderr, &["set XDG_CACHE_HOME"]);
        }
    }
}

#[test]
fn a_cache_in_which_anyone_could_swap_our_folder_is_passed_over() {
    let place = Place::new();
    fs::create_dir(place.cache()).unwrap();
    open_to_all(&place.cache());
    assert!(!place.runtime().starts_with(place.cache()));
    assert!(!place.recorder().starts_with(place.cache()));

    fs::set_permissions(place.cache(), Permissions::from_mode(0o1777)).unwrap();
    assert!(place.runtime().starts_with(place.cache()));
}

#[test]
fn a_child_that_changes_user_can_load_the_recorder_and_cannot_replace_it() {
    if !geteuid().is_root() {
        return announce_skip("root, to change user");
    }
    for mode in [0o755, 0o700] {
        let place = Place::new();
        fs::set_permissions(place.0.path(), Permissions::from_mode(mode)).unwrap();
        let change_user = [
            "setpriv",
            "--reuid=65534",
            "--regid=65534",
            "--clear-groups",
        ];
        let child = ["grep", "-c", "libmpiwhy_recorder", "/proc/self/maps"];
        let outcome = place.run(&[&["run", "--"], &change_user[..], &child].concat());
        assert_eq!((outcome.status, &*outcome.stderr), (Some(0), ""));
        place.recorder().ancestors().take(3).for_each(assert_ours);
    }
}

#[test]
fn a_link_of_the_mpi_home_that_leads_elsewhere_is_mended() {
    let place = Place::new();
    let link = place.path_from(&["mpi-home"]).join("bin/mpicc");
    let original = link.read_link().unwrap();
    fs::remove_file(&link).unwrap();
    symlink("/bin/false", &link).unwrap();
    place.run(&["mpi-home"]).success();
    assert_eq!(link.read_link().unwrap(), original);
}
