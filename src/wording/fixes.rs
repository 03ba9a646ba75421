//! Fits a fix to the program's language and to the moment.

use analyzers::{Cause, Group};
use itertools::Itertools;
use snapshot::{Evidence, RankSet, Watchdog};

use super::grammar::agree;
use super::sentences::Sentences;
use super::shapes::List;

/// Opens a fix that is needed only if the wait lasts. What follows is in lower case.
const LATER: &str = "{later}";

const HOSTS: usize = 3;
const PIDS: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Language {
    Cpp,
    Python,
    /// One that no fix is special to.
    Other,
}

impl Sentences<'_> {
    /// The fix as the user is to read it.
    pub(super) fn fitted(&self, cause: &Cause, fix: &str) -> String {
        if let Cause::Stopped(ranks) = cause
            && !self.is_beyond_reach()
        {
            return format!("{} {fix}", self.resume(ranks));
        }
        let later = match self.is_beyond_reach() {
            true => "Unless the job was only slow, ",
            false => "Attach again in a while. If it is still there, ",
        };
        let mut fix = fix.replace(LATER, later);
        if fix.contains("MPI_Abort") && self.language(&self.diagnosis.culprits) == Language::Python
        {
            fix += " In mpi4py that is comm.Abort(), and `python -m mpi4py SCRIPT` calls it for an \
                    uncaught exception.";
        }
        fix
    }

    /// Whether the reader can no longer attach to the job.
    pub(super) fn is_beyond_reach(&self) -> bool {
        let seen = self.names.snapshot.job.observation;
        seen.watchdog.is_some_and(|it| it != Watchdog::LeavesIt) || seen.evidence != Evidence::Live
    }

    /// Also if we have attached to such a job.
    pub(super) fn is_under_run(&self) -> bool {
        let snapshot = self.names.snapshot;
        snapshot.job.observation.watchdog.is_some()
            || snapshot.ranks.iter().any(|it| it.history().is_some())
    }

    pub(super) fn is_strict(&self) -> bool {
        self.names.snapshot.ranks.iter().any(|it| it.is_strict())
    }

    /// That of the source file in which the first of `ranks` is.
    pub(super) fn language(&self, ranks: &RankSet) -> Language {
        let group = ranks.first().and_then(|rank| self.group_of(rank));
        group.map_or(Language::Other, language_of)
    }

    /// ``Resume it with `kill -CONT 77` on n3.``
    fn resume(&self, ranks: &RankSet) -> String {
        let (names, snapshot) = (self.names, self.names.snapshot);
        let here = nix::unistd::gethostname().unwrap_or_default();
        let is_all_here = snapshot.ranks.iter().all(|it| *it.host == *here);
        let stopped = snapshot.ranks.iter().filter(|it| ranks.contains(it.rank));
        let by_host = stopped.into_group_map_by(|it| &*it.host);
        let by_host = by_host
            .into_iter()
            .sorted_by_key(|(_, states)| states[0].rank);
        let mut is_cut = false;
        let commands = by_host.map(|(host, states)| {
            is_cut |= states.len() > names.limit(PIDS);
            let pids = states
                .iter()
                .take(names.limit(PIDS))
                .map(|it| it.pid)
                .join(" ");
            match is_all_here {
                true => format!("`kill -CONT {pids}`"),
                false => format!("`kill -CONT {pids}` on {}", names.name(host)),
            }
        });
        let List { shown, omitted } = List::new(commands, names.limit(HOSTS), "host");
        let rest = match is_cut || omitted.is_some() {
            true => " (--full shows all)",
            false => "",
        };
        let them = agree(ranks, "it", "them");
        format!("Resume {them} with {}{rest}.", shown.join(", and "))
    }
}

/// A header may be of C or of C++, so the innermost file that tells counts.
fn language_of(group: &Group) -> Language {
    if group.path.iter().any(analyzers::Place::is_pythons_exit) {
        return Language::Python;
    }
    let files = group.path.iter().rev().filter_map(|it| it.file.as_deref());
    let mut extensions = files.filter_map(|it| Some(it.rsplit_once('.')?.1));
    match extensions.find(|&it| it != "h").unwrap_or_default() {
        "C" | "cc" | "cpp" | "cxx" | "c++" | "cu" | "hh" | "hpp" | "hxx" | "ipp" | "tcc" => {
            Language::Cpp
        }
        "py" | "pyx" => Language::Python,
        _ => Language::Other,
    }
}
