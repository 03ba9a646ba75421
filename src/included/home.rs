//! `mpiwhy mpi-home`: a folder laid out as an MPI installation, for build systems.

use std::env;
use std::ffi::OsStr;
use std::fs;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::ExitCode;

use anyhow::Context;
use sha2::{Digest, Sha256};

use super::unpack;
use crate::output::print_verbatim;

/// The names under which the binary is one of its subcommands.
const LINKS: [(&str, &str); 5] = [
    ("mpicc", "mpicc"),
    ("mpicxx", "mpicxx"),
    ("mpic++", "mpicxx"),
    ("mpiexec", "mpiexec"),
    ("mpirun", "mpiexec"),
];

const FILES: [(&str, &str); 3] = [
    ("include", "mpi.h"),
    ("lib", "libmpi_abi.so"),
    ("lib", "libmpi_abi.so.1"),
];

pub fn command_named(file: &OsStr) -> Option<&'static str> {
    let link = LINKS.iter().find(|(name, _)| file == *name);
    link.map(|&(_, command)| command)
}

pub fn print_home() -> anyhow::Result<ExitCode> {
    let (runtime, binary) = (unpack::runtime()?, env::current_exe()?);
    // One for each copy of the binary, so that none takes over the builds of another.
    let digest = Sha256::digest(binary.as_os_str().as_bytes());
    let name: String = digest[..8].iter().map(|it| format!("{it:02x}")).collect();
    let home = runtime.join(format!("home-{name}"));
    unpack::make_private(&home)?;
    for (name, _) in LINKS {
        link(&binary, &home.join("bin"), name)?;
    }
    for (folder, name) in FILES {
        link(&runtime.join(name), &home.join(folder), name)?;
    }
    print_verbatim(home.as_os_str().as_bytes())?;
    Ok(ExitCode::SUCCESS)
}

fn link(target: &Path, folder: &Path, name: &str) -> anyhow::Result<()> {
    unpack::make_private(folder).with_context(|| format!("cannot use {folder:?}"))?;
    let path = folder.join(name);
    if path.symlink_metadata().is_ok() && fs::read_link(&path).ok().as_deref() != Some(target) {
        fs::remove_file(&path).with_context(|| format!("cannot replace {path:?}"))?;
    }
    match symlink(target, &path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
        result => result.with_context(|| format!("cannot make {path:?}")),
    }
}
