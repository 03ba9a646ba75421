//! The host's process tree, and what `/proc` tells about one process.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::{fs, io, iter};

use itertools::Itertools;
use procfs::process::StatFlags;
use snapshot::Pid;

use crate::launchers::{self, Claims, LAUNCHERS, TORCHRUN};
use crate::process::{environ, task};
use crate::{environment, name_patterns};

/// The parent of every process whose own parent can't be seen.
pub(super) const ROOT: Pid = Pid(0);

pub(super) struct Process {
    pub pid: Pid,
    pub parent: Pid,
    /// The kernel's name for it, of at most 15 bytes.
    pub name: String,
    pub owner: u32,
    /// It still runs its parent's program.
    pub is_fork: bool,
    /// In clock ticks after the boot.
    pub started: u64,
    /// Its folder in `/proc`, or a live thread's if the main thread has exited.
    folder: PathBuf,
}

/// What a process's mappings show, the strongest sign of a rank first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Linkage {
    Mpi,
    Torch,
    Static,
    Other,
}

/// Every live process but the kernel's own.
pub(super) struct ProcessTree {
    processes: HashMap<Pid, Process>,
    children: HashMap<Pid, Vec<Pid>>,
}

impl ProcessTree {
    pub fn read() -> Self {
        let listed = procfs::process::all_processes().into_iter().flatten();
        Self::of(listed.filter_map(|entry| Process::read(&entry.ok()?)))
    }

    /// At least `tops` and their descendants, at a cost that the rest of the host doesn't raise.
    pub fn read_families(tops: &[Pid]) -> Self {
        if !Path::new("/proc/thread-self/children").exists() {
            return Self::read();
        }
        let mut seen: HashSet<Pid> = tops.iter().copied().collect();
        let mut unread: Vec<Pid> = seen.iter().copied().collect();
        let mut found = Vec::new();
        while let Some(pid) = unread.pop() {
            let Ok(entry) = procfs::process::Process::new(pid.0) else {
                continue;
            };
            let threads = entry.tasks().into_iter().flatten().flatten();
            let children = threads.flat_map(|thread| thread.children().unwrap_or_default());
            let children = children.map(|pid| Pid(pid as i32));
            unread.extend(children.filter(|&pid| seen.insert(pid)));
            found.extend(Process::read(&entry));
        }
        Self::of(found.into_iter())
    }

    fn of(found: impl Iterator<Item = Process>) -> Self {
        let mut processes: HashMap<Pid, Process> =
            found.map(|process| (process.pid, process)).collect();
        let pids = processes.keys().copied().sorted_unstable().collect_vec();
        for process in processes.values_mut() {
            if pids.binary_search(&process.parent).is_err() {
                process.parent = ROOT;
            }
        }
        let children = pids
            .into_iter()
            .into_group_map_by(|pid| processes[pid].parent);
        Self {
            processes,
            children,
        }
    }

    pub fn get(&self, pid: Pid) -> Option<&Process> {
        self.processes.get(&pid)
    }

    /// Empty if there is no such process.
    pub fn name_of(&self, pid: Pid) -> &str {
        self.get(pid).map_or("", |process| &process.name)
    }

    pub fn children(&self, parent: Pid) -> impl Iterator<Item = &Process> {
        let pids = self.children.get(&parent).into_iter().flatten();
        pids.filter_map(|&pid| self.get(pid))
    }

    /// A process, its parent and so on. Bounded, since a PID reused during the scan can form a loop.
    pub fn lineage(&self, pid: Pid) -> impl Iterator<Item = &Process> {
        iter::successors(self.get(pid), |process| self.get(process.parent))
            .take(self.processes.len())
    }

    /// A process and its descendants, generation by generation.
    pub fn family(&self, top: Pid) -> Vec<&Process> {
        let mut pids = vec![top];
        let mut next = 0;
        while let Some(pid) = pids.get(next) {
            let children = self.children.get(pid).into_iter().flatten();
            pids.extend(children.filter(|&&child| child != top));
            next += 1;
        }
        pids.into_iter().filter_map(|pid| self.get(pid)).collect()
    }
}

impl Process {
    pub fn of(pid: Pid) -> Option<Self> {
        Self::read(&procfs::process::Process::new(pid.0).ok()?)
    }

    fn read(entry: &procfs::process::Process) -> Option<Self> {
        let stat = entry.stat().ok()?;
        let flags = StatFlags::from_bits_retain(stat.flags);
        if flags.contains(StatFlags::PF_KTHREAD) {
            return None;
        }
        let mut folder = PathBuf::from(format!("/proc/{}", stat.pid));
        if stat.state == 'Z' {
            let mut threads = entry.tasks().ok()?.flatten();
            let live = threads.find(|thread| thread.tid != stat.pid)?;
            folder.push(format!("task/{}", live.tid));
        }
        Some(Self {
            pid: Pid(stat.pid),
            parent: Pid(stat.ppid),
            name: stat.comm,
            owner: entry.uid().ok()?,
            is_fork: flags.contains(StatFlags::PF_FORKNOEXEC),
            started: stat.starttime,
            folder,
        })
    }

    pub fn environment(&self) -> io::Result<Vec<u8>> {
        environ::read(self.pid, &self.folder, || self.may_be_in_a_job())
    }

    /// Servers set their titles too, and their memory is none of our business.
    fn may_be_in_a_job(&self) -> bool {
        let passes_claims = |parent: Self| {
            let starts_ranks = LAUNCHERS.iter().any(|it| it.starts_ranks(&parent.name));
            (starts_ranks && !self.is_fork) || parent.claims().iter().any(Option::is_some)
        };
        matches!(self.linkage(), Linkage::Mpi | Linkage::Torch)
            || Self::of(self.parent).is_some_and(passes_claims)
    }

    pub fn claims(&self) -> Claims {
        launchers::claims(&self.environment().unwrap_or_default())
    }

    pub fn variable(&self, name: &str) -> Option<String> {
        let environment = self.environment().ok()?;
        Some(String::from_utf8_lossy(environment::value(&environment, name)?).into_owned())
    }

    pub fn executable(&self) -> Option<String> {
        let path = fs::read_link(self.folder.join("exe")).ok()?;
        let path = path.to_string_lossy();
        Some(path.trim_end_matches(" (deleted)").to_owned())
    }

    pub fn working_folder(&self) -> Option<PathBuf> {
        fs::read_link(self.folder.join("cwd")).ok()
    }

    pub fn is_python(&self) -> bool {
        (self.executable()).is_some_and(|it| crate::binary::is_interpreter(it.as_ref()))
    }

    /// The kernel's name for it depends on how it was started, and on PyTorch's version.
    pub fn is_torchrun(&self) -> bool {
        let modules = "torch.distributed.run torch.distributed.launch";
        let program = self.program().unwrap_or_default();
        let name = program.rsplit(['/', ' ']).next().unwrap_or_default();
        name == TORCHRUN || name_patterns::matches(modules, name)
    }

    /// Whether Python's `multiprocessing` started it, as a data loader has it do.
    pub fn is_pool_worker(&self) -> bool {
        let is_mark = |word: &String| word.starts_with("from multiprocessing.");
        self.is_fork || self.arguments().iter().any(is_mark)
    }

    /// Its executable, or the script if that is Python.
    pub fn program(&self) -> Option<String> {
        let executable = self.executable()?;
        let script = crate::binary::is_interpreter(executable.as_ref())
            .then(|| snapshot::python_program(self.text_of("cmdline").split('\0').skip(1)));
        script.flatten().or(Some(executable))
    }

    pub fn arguments(&self) -> Vec<String> {
        let text = self.text_of("cmdline");
        text.split('\0').map(String::from).collect()
    }

    /// The values that follow the given options on its command line.
    pub fn option_values(&self, options: &[&str]) -> Vec<String> {
        let pairs = self.arguments().into_iter().tuple_windows();
        let given = pairs.filter(|(option, _)| options.contains(&option.as_str()));
        given.map(|(_, value)| value).collect()
    }

    /// Costs a read of `maps`, which is slow for an MPI process.
    pub fn linkage(&self) -> Linkage {
        linkage(&self.maps())
    }

    pub fn maps(&self) -> String {
        self.text_of("maps")
    }

    fn text_of(&self, file: &str) -> String {
        let bytes = task::read_whole(self.folder.join(file)).unwrap_or_default();
        String::from_utf8_lossy(&bytes).into_owned()
    }
}

pub(crate) fn is_mpi_library(file_name: &str) -> bool {
    let starts = ["libmpi.", "libmpi_", "libmpi-", "libmpich"];
    starts.iter().any(|start| file_name.starts_with(start))
}

pub(super) fn linkage(maps: &str) -> Linkage {
    let code = maps.lines().filter(|line| line.contains(" r-xp "));
    let files: Vec<&str> = code
        .filter_map(|line| Some(line.rsplit_once('/')?.1))
        .collect();
    let is_mpi = |file: &&str| is_mpi_library(file);
    let has = |start: &str| files.iter().any(|it| it.starts_with(start));
    // Some builds of PyTorch load Open MPI, whether or not the program uses it.
    let is_unused = has("libmpi.so.40") && !has("mca_") && !maps.contains("/mpi4py/");
    if has("libtorch_python.") && (is_unused || !files.iter().any(is_mpi)) {
        Linkage::Torch
    } else if files.iter().any(is_mpi) {
        Linkage::Mpi
    } else if files.len() == 1 {
        Linkage::Static
    } else {
        Linkage::Other
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn a_process_that_ends_never_shows_a_part_of_its_environment() {
        let value = "x".repeat(100_000);
        for _ in 0..30 {
            let variables = ["A", "B", "C", "D"].map(|name| (name, &value));
            let mut command = Command::new("/bin/sleep");
            let mut child = (command.arg("100").env_clear().envs(variables).spawn()).unwrap();
            let process = Process::of(Pid(child.id() as i32)).unwrap();
            let length = || process.environment().map_or(0, |it| it.len());
            let whole = variables.len() * ("A=\0".len() + value.len());
            testkit::wait_until("it has started", || length() == whole);
            child.kill().unwrap();
            let first_other = iter::repeat_with(length).find(|&it| it != whole);
            child.wait().unwrap();
            assert_eq!(first_other, Some(0));
        }
    }

    #[test]
    fn only_an_mpi_library_mapped_as_code_counts() {
        let with = |mode: &str, file: &str| {
            linkage(&format!(
                "1000-2000 r-xp 0 fe:00 7 /bin/app\n3000-4000 {mode} 0 fe:00 8 /lib/{file}\n"
            ))
        };
        for file in [
            "libmpi.so.40.30.4",
            "libmpi.so.40 (deleted)",
            "libmpi_abi.so.1",
            "libmpich.so.12",
            "libmpi_gnu_123.so.12",
        ] {
            assert_eq!(with("r-xp", file), Linkage::Mpi, "{file}");
        }
        assert_eq!(with("r-xp", "libmpir.so.23"), Linkage::Other);
        assert_eq!(with("r-xp", "libmpi.so/libc.so.6"), Linkage::Other);
        assert_eq!(with("r--p", "libmpi.so.40"), Linkage::Static);
        assert_eq!(linkage(""), Linkage::Other);
        let torch = |file: &str| format!("libtorch_python.so\n5000-6000 r-xp 0 fe:00 9 /{file}");
        assert_eq!(with("r-xp", &torch("libmpi.so.40")), Linkage::Torch);
        assert_eq!(with("r-xp", &torch("libmpich.so.12")), Linkage::Mpi);
        let started = torch("libmpi.so.40\n7000-8000 r-xp 0 fe:00 9 /mca_pml_ob1.so");
        assert_eq!(with("r-xp", &started), Linkage::Mpi);
    }
}
