//! Putting the libraries that the binary carries on disk, where programs can load them.

use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::{env, iter};

use anyhow::{Context, ensure};
use nix::sys::statvfs::{FsFlags, statvfs};
use nix::unistd::geteuid;
use tempfile::{NamedTempFile, TempDir};

struct Bundle {
    what: &'static str,
    folder: &'static str,
    /// What would split its path in the variable that names it.
    separators: &'static str,
    /// Every child loads it, even one that has become another user.
    is_preloaded: bool,
    files: &'static [(&'static str, &'static [u8])],
}

const SYSTEM_CACHE: &str = "/var/cache/mpiwhy";

const RECORDER_FILE: &str = "libmpiwhy_recorder.so";

const RECORDER: Bundle = Bundle {
    what: "the recorder",
    folder: concat!("recorder-", env!("RECORDER_HASH")),
    separators: ": $",
    is_preloaded: true,
    files: &[(RECORDER_FILE, include_bytes!(env!("RECORDER_LIBRARY")))],
};

const RUNTIME: Bundle = Bundle {
    what: "the included runtime",
    folder: concat!("runtime-", env!("RUNTIME_HASH")),
    separators: ":;$",
    is_preloaded: false,
    files: &[
        ("libmpi_abi.so.1", include_bytes!(env!("RUNTIME_LIBRARY"))),
        // A linker script, in place of the usual symbolic link.
        ("libmpi_abi.so", b"INPUT(libmpi_abi.so.1)\n"),
        ("mpi.h", include_bytes!("../../runtime/include/mpi.h")),
    ],
};

/// The folder that holds the library and its header. It lasts, since programs name it.
pub fn runtime() -> anyhow::Result<PathBuf> {
    let temporary = std::path::absolute(env::temp_dir())?.join(format!("mpiwhy-{}", geteuid()));
    unpack(&RUNTIME, || Ok(temporary))
}

/// The recorder's library, for `LD_PRELOAD`, and any temporary folder that it needs.
///
/// Other nodes load the same path, so another user there must not be able to guess one in `/tmp`.
pub fn recorder() -> anyhow::Result<(PathBuf, Option<TempDir>)> {
    let mut temporary = None;
    let folder = unpack(&RECORDER, || {
        let folder = temporary.insert(temporary_folder(&env::temp_dir())?);
        Ok(folder.path().to_owned())
    })?;
    // A child that becomes another user must be able to load it too, or the loader complains.
    let is_hidden = may_change_user() && !is_open_to_all(&folder) && !is_on_network(&folder);
    let public = is_hidden.then(public_recorder).flatten();
    let (folder, temporary) = public.unwrap_or((folder, temporary));
    Ok((folder.join(RECORDER_FILE), temporary))
}

/// In a place that every user can reach, and none can change.
fn public_recorder() -> Option<(PathBuf, Option<TempDir>)> {
    let under = |base: &Path| {
        let is_safe = open_folder_above(base).is_none();
        let folder = is_safe.then(|| unpack_under(base, &RECORDER))?.ok();
        folder.filter(|it| is_open_to_all(it))
    };
    if let Some(folder) = under(Path::new(SYSTEM_CACHE)) {
        return Some((folder, None));
    }
    let temporary = temporary_folder(Path::new("/tmp")).ok()?;
    Some((under(temporary.path())?, Some(temporary)))
}

fn temporary_folder(parent: &Path) -> io::Result<TempDir> {
    let mut builder = tempfile::Builder::new();
    builder.prefix("mpiwhy-").rand_bytes(16);
    builder.permissions(fs::Permissions::from_mode(0o700));
    builder.tempdir_in(parent)
}

/// Whether our children can become other users. Through `sudo` or `su` they lose `LD_PRELOAD`.
pub fn may_change_user() -> bool {
    const CAP_SETUID: u64 = 1 << 7;
    let status = procfs::process::Process::myself().and_then(|it| it.status());
    status.is_ok_and(|it| it.capeff & CAP_SETUID != 0)
}

/// Whether every user can reach what is in a folder, given its name.
fn is_open_to_all(folder: &Path) -> bool {
    let lets_through = |it: &Path| it.metadata().is_ok_and(|it| it.mode() & 0o011 == 0o011);
    let real = folder.canonicalize().unwrap_or_default();
    folder.ancestors().chain(real.ancestors()).all(lets_through)
}

/// Other nodes probably share such a folder, and would not find the recorder in any other.
fn is_on_network(folder: &Path) -> bool {
    // NFS, Lustre, GPFS, BeeGFS, CephFS and PanFS.
    const KINDS: [u32; 6] = [
        0x6969,
        0x0bd0_0bd0,
        0x4750_4653,
        0x1983_0326,
        0x00c3_6400,
        0xaad7_aaea,
    ];
    rustix::fs::statfs(folder).is_ok_and(|it| KINDS.contains(&(it.f_type as u32)))
}

fn unpack(
    bundle: &Bundle,
    temporary: impl FnOnce() -> io::Result<PathBuf>,
) -> anyhow::Result<PathBuf> {
    let absolute = |name| {
        env::var_os(name)
            .map(PathBuf::from)
            .filter(|path| path.is_absolute())
    };
    let cache = absolute("XDG_CACHE_HOME").or_else(|| Some(absolute("HOME")?.join(".cache")));
    let mut faults = Vec::new();
    // Containers and batch jobs often have no home that can be written.
    let cache = cache.map(|cache| cache.join("mpiwhy")).filter(|base| {
        let open = open_folder_above(base);
        let fault = |open: &PathBuf| format!("{}: any user can write to it", open.display());
        faults.extend(open.as_ref().map(fault));
        open.is_none()
    });
    for base in cache
        .into_iter()
        .chain(iter::once_with(temporary).flatten())
    {
        match unpack_under(&base, bundle) {
            Ok(folder) => return Ok(folder),
            Err(error) => faults.push(format!("{}: {error:#}", base.display())),
        }
    }
    anyhow::bail!(
        "cannot unpack {} ({}); set XDG_CACHE_HOME to a folder of your own",
        bundle.what,
        faults.join("; ")
    )
}

fn unpack_under(base: &Path, bundle: &Bundle) -> anyhow::Result<PathBuf> {
    let splits_search_paths = |byte| bundle.separators.as_bytes().contains(byte);
    ensure!(
        !base
            .as_os_str()
            .as_encoded_bytes()
            .iter()
            .any(splits_search_paths),
        "a library path cannot hold any of {:?}",
        bundle.separators
    );
    let folder = base.join(bundle.folder);
    if let Some(cache) = base.parent().filter(|_| may_change_user()) {
        // Whichever bundle comes first, the way to the recorder must stay open.
        DirBuilder::new()
            .recursive(true)
            .mode(0o711)
            .create(cache)?;
    }
    make_private(base)?;
    make_private(&folder)?;
    let is_shared = bundle.is_preloaded && may_change_user();
    if is_shared {
        for folder in [base, &folder] {
            permit(folder, 0o011)?;
        }
    }
    let flags = statvfs(&folder)?.flags();
    ensure!(!flags.contains(FsFlags::ST_NOEXEC), "it is mounted noexec");
    for &(name, contents) in bundle.files {
        let path = folder.join(name);
        if !is_intact(&path, contents) {
            // A rename, so that a concurrent command or a running job never sees half a file.
            let mut file = NamedTempFile::new_in(&folder)?;
            file.as_file_mut()
                .write_all(contents)
                .and_then(|()| Ok(file.persist(&path)?))
                .with_context(|| format!("cannot write {name}"))?;
        }
        if is_shared {
            permit(&path, 0o044)?;
        }
    }
    Ok(folder)
}

/// Adds to a file's mode. A file system that is mounted read-only may have it right already.
fn permit(path: &Path, bits: u32) -> io::Result<()> {
    match path.metadata()?.mode() & 0o777 {
        mode if mode & bits == bits => Ok(()),
        mode => fs::set_permissions(path, fs::Permissions::from_mode(mode | bits)),
    }
}

/// Whether a file holds `contents`, and nobody else could change that before it is loaded.
fn is_intact(path: &Path, contents: &[u8]) -> bool {
    let is_ours = |file: fs::Metadata| file.is_file() && check_owner_and_mode(&file).is_ok();
    fs::symlink_metadata(path).is_ok_and(is_ours)
        && fs::read(path).is_ok_and(|found| found == contents)
}

/// A folder on the way to `path` in which any user could swap ours for theirs.
fn open_folder_above(path: &Path) -> Option<PathBuf> {
    let mut existing = path.ancestors().skip(1).flat_map(Path::canonicalize);
    let is_open =
        |found: fs::Metadata| found.mode() & (libc::S_IWOTH | libc::S_ISVTX) == libc::S_IWOTH;
    existing.find_map(|real| {
        let mut folders = real.ancestors().filter(|it| it.is_dir());
        let open = folders.find(|it| it.metadata().is_ok_and(is_open));
        open.map(Path::to_owned)
    })
}

/// Code is loaded from here, so nobody else may be able to put any here.
pub(super) fn make_private(folder: &Path) -> anyhow::Result<()> {
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(folder)?;
    let found = fs::symlink_metadata(folder)?;
    ensure!(found.is_dir(), "it is a symbolic link");
    check_owner_and_mode(&found)
}

fn check_owner_and_mode(found: &fs::Metadata) -> anyhow::Result<()> {
    ensure!(
        found.uid() == geteuid().as_raw(),
        "it belongs to another user"
    );
    ensure!(found.mode() & 0o022 == 0, "other users can write to it");
    Ok(())
}
