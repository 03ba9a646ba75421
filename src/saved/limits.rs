//! What a file may ask of us. `docs/tickets.md` states these limits.

use std::fs;
use std::path::Path;

use nix::sys::resource::{Resource, getrlimit};
use procfs::{Current, Meminfo};
use snapshot::{Rank, RankSet, Snapshot};

/// Of all text together, unpacked. Core files are not loaded, and do not count.
pub const MOST_GIB: u64 = 1;
/// Named, or in the folders that are named.
pub const MOST_FILES: usize = 1 << 17;
/// Ours nest 15 deep.
pub const MOST_LEVELS: usize = 64;
/// In all of a report's jobs together.
pub const MOST_RANKS: u64 = snapshot::MOST_RANKS as u64;

/// The memory that a report may take, by our estimate. Where there is plenty, none that an earlier
/// version has opened is refused.
pub fn most_gib_of_memory() -> u64 {
    let limits = [Resource::RLIMIT_AS, Resource::RLIMIT_DATA].map(getrlimit);
    let caps = limits
        .into_iter()
        .flatten()
        .map(|(soft, _)| soft)
        .chain(cgroup_caps());
    let free = Meminfo::current().ok().and_then(|it| it.mem_available);
    let usable = caps.fold(free.unwrap_or(0), u64::min) / 5 * 4;
    snapshot::MOST_GIB.max(usable >> 30)
}

/// Those of our control groups and their ancestors, in either version of the interface.
fn cgroup_caps() -> Vec<u64> {
    let groups = procfs::process::Process::myself().and_then(|it| it.cgroups());
    let mut caps = Vec::new();
    for group in groups.into_iter().flatten() {
        for (root, file) in [("", "memory.max"), ("/memory", "memory.limit_in_bytes")] {
            let folder = format!("/sys/fs/cgroup{root}{}", group.pathname);
            let cap = |it: &Path| fs::read_to_string(it.join(file)).ok()?.trim().parse().ok();
            caps.extend(Path::new(&folder).ancestors().filter_map::<u64, _>(cap));
        }
    }
    caps
}

/// The parser sets no limit within fields that it skips.
pub fn is_too_deep(json: &str) -> bool {
    let (mut depth, mut in_string) = (0_usize, false);
    let mut bytes = json.bytes();
    while let Some(byte) = bytes.next() {
        match (byte, in_string) {
            (b'"', _) => in_string = !in_string,
            (b'\\', true) => _ = bytes.next(),
            (b'[' | b'{', false) if depth == MOST_LEVELS => return true,
            (b'[' | b'{', false) => depth += 1,
            (b']' | b'}', false) => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    false
}

/// The most bytes that parsing takes. Two bytes of text can stand for a whole frame.
pub fn weight_of_parsing(json: &str) -> u64 {
    let weight = |byte| match byte {
        b'{' | b'[' => 320,
        b',' => 48,
        _ => 2,
    };
    json.bytes().map(weight).sum()
}

/// A member of a set that is no rank of the job. Work on a set takes time for each member.
pub fn stray_rank(snapshot: &Snapshot) -> Option<Rank> {
    let comms = snapshot.communicators.iter();
    let histories = snapshot.one_of_each().filter_map(|it| it.history());
    let epochs = histories.flat_map(|history| history.epochs.iter().flatten());
    let partners = epochs.filter_map(|epoch| epoch.kind.partners());
    let sets = (comms.flat_map(|comm| comm.first_group.iter().chain([&comm.members])))
        .chain(partners)
        .chain(
            snapshot
                .context
                .last_records
                .iter()
                .flat_map(|it| it.sets()),
        )
        .chain(snapshot.gaps.iter().map(|gap| &gap.ranks))
        .chain(snapshot.variables.iter().map(|variable| &variable.ranks))
        .chain(snapshot.context.programs.iter().map(|it| &it.ranks));
    let highest_read = snapshot.ranks.last().map(|state| state.rank);
    let highest = sets.filter_map(RankSet::last).chain(highest_read).max();
    highest.filter(|rank| rank.0 >= snapshot.job.size)
}
