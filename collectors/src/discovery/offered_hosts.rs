//! The hosts that a launcher was given to choose from. Its remote shells don't show them all, since
//! daemons start other daemons.

use std::fs::File;
use std::io::Read;
use std::path::PathBuf;

use itertools::Itertools;

use super::processes::Process;
use crate::{hosts, launchers};

const INTEL_LIST_OPTIONS: &[&str] = &[
    "-hosts",
    "-host",
    "-hostlist",
    "-hosts-group",
    "-machines",
    "-machinelist",
];
const INTEL_FILE_OPTIONS: &[&str] = &["-f", "-hostfile", "-machine", "-machinefile"];

/// Each may have one dash or two.
const OPEN_MPI_FILE_OPTIONS: &[&str] = &[
    "hostfile",
    "machinefile",
    "default-hostfile",
    "rankfile",
    "rf",
];

/// Where PBS, LSF and Grid Engine list an allocation's hosts.
const FILE_VARIABLES: [&str; 3] = ["PBS_NODEFILE", "LSB_DJOB_HOSTFILE", "PE_HOSTFILE"];

const MOST_FILE_BYTES: u64 = 64 << 20;

pub(super) fn to_open_mpi(launcher: &Process) -> Vec<String> {
    let lists = launcher.option_values(&launchers::HOST_OPTIONS);
    read(launcher, &lists, open_mpi_files(&launcher.arguments()))
}

/// In the order in which it uses them. Words that are no hosts may follow.
pub(super) fn to_intel_mpi(launcher: &Process) -> Vec<String> {
    let mut files = launcher.option_values(INTEL_FILE_OPTIONS);
    files.extend(launcher.variable("I_MPI_HYDRA_HOST_FILE"));
    read(launcher, &intel_lists(&launcher.arguments()), files)
}

fn open_mpi_files(arguments: &[String]) -> Vec<String> {
    let file = |(option, value): (&String, &String)| match option.trim_start_matches('-') {
        _ if !option.starts_with('-') => None,
        // Open MPI 5's way to name a rankfile is `--map-by rankfile:file=NAME`.
        "map-by" => value.split(':').find_map(|qualifier| {
            let (name, file) = qualifier.split_once('=')?;
            name.eq_ignore_ascii_case("file").then(|| file.to_owned())
        }),
        name => OPEN_MPI_FILE_OPTIONS.contains(&name).then(|| value.clone()),
    };
    arguments.iter().tuple_windows().filter_map(file).collect()
}

/// Hydra overwrites the separators in its own command line, so `n1:2,n2:2` shows as four words.
fn intel_lists(arguments: &[String]) -> Vec<String> {
    let mut is_in_list = false;
    let is_listed = |word: &&String| match word.starts_with('-') {
        true => {
            is_in_list = INTEL_LIST_OPTIONS.contains(&word.as_str());
            false
        }
        false => is_in_list && word.parse::<u32>().is_err(),
    };
    arguments.iter().filter(is_listed).cloned().collect()
}

fn read(launcher: &Process, lists: &[String], files: Vec<String>) -> Vec<String> {
    let in_files = |files: Vec<String>| {
        let texts = files.into_iter().filter_map(|it| text_of(launcher, &it));
        texts.flat_map(|text| hosts::parse_file(&text)).flatten()
    };
    let listed = lists.iter().flat_map(|list| hosts::parse_list(list));
    let mut found = listed.flatten().chain(in_files(files)).collect_vec();
    // A rankfile may name its hosts by their places in the allocation.
    if found.is_empty() {
        let files = FILE_VARIABLES.iter().filter_map(|it| launcher.variable(it));
        found.extend(in_files(files.collect()));
    }
    found.into_iter().unique().collect()
}

/// Only a regular file is opened: a pipe would block, or lose what we read.
pub(super) fn text_of(launcher: &Process, file: &str) -> Option<String> {
    let path = PathBuf::from(format!("/proc/{}/cwd", launcher.pid)).join(file);
    let file = path.is_file().then(|| File::open(&path))?.ok()?;
    let mut bytes = Vec::new();
    file.take(MOST_FILE_BYTES).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

#[cfg(test)]
mod tests {
    use std::process::{Command, Stdio};

    use snapshot::Pid;

    use super::*;

    /// What is offered to a process with these arguments, under Grid Engine.
    fn offered(find: fn(&Process) -> Vec<String>, arguments: &str) -> String {
        let folder = tempfile::tempdir().unwrap();
        for (name, text) in [
            ("pe", "g1 4 all.q@g1 UNDEFINED\ng2 4 all.q@g2 UNDEFINED\n"),
            ("ranks", "rank 0=r1 slot=0\nrank 1=r2 slot=0:1\n"),
            ("relative", "rank 0=+n1 slot=0\n"),
            ("plain", "p1\np2\n"),
        ] {
            std::fs::write(folder.path().join(name), text).unwrap();
        }
        let mut command = Command::new("sh");
        command.args(["-c", "echo; read _", "mpirun"]);
        command.args(arguments.split(' ')).current_dir(&folder);
        command.env_clear().env("PE_HOSTFILE", "pe");
        let command = command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let output = child.stdout.as_mut().unwrap();
        output.read_exact(&mut [0]).unwrap();
        let hosts = find(&Process::of(Pid(child.id() as i32)).unwrap());
        child.wait().unwrap();
        hosts.join(" ")
    }

    #[test]
    fn open_mpi_takes_a_rankfile_or_else_the_allocation() {
        for (arguments, hosts) in [
            ("-n 2 app rf plain", "g1 g2"),
            ("-rf ranks app", "r1 r2"),
            ("--rankfile relative app", "g1 g2"),
            ("--map-by RANKFILE:FILE=ranks:oversubscribe app", "r1 r2"),
            ("-H h1:2 --hostfile plain app", "h1 p1 p2"),
        ] {
            assert_eq!(offered(to_open_mpi, arguments), hosts, "{arguments}");
        }
    }

    #[test]
    fn intel_mpis_hosts_are_read_from_its_overwritten_arguments() {
        for (arguments, hosts) in [
            ("-n 2 app", "g1 g2"),
            ("-hosts h1 2 h2 2 -n 4 app", "h1 h2"),
            ("-hosts-group h[1-2] -ppn 1 app", "h1 h2"),
            ("-f plain app", "p1 p2"),
        ] {
            assert_eq!(offered(to_intel_mpi, arguments), hosts, "{arguments}");
        }
    }
}
