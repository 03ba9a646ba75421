//! What a file may ask of us. `docs/tickets.md` states these limits.

use snapshot::{Rank, RankSet, Snapshot};

/// Of all text together, unpacked. Core files are not loaded, and do not count.
pub const MOST_GIB: u64 = 1;
/// Named, or in the folders that are named.
pub const MOST_FILES: usize = 1 << 17;
/// Ours nest 15 deep.
pub const MOST_LEVELS: usize = 64;
/// In all of a report's jobs together.
pub const MOST_RANKS: u64 = snapshot::MOST_RANKS as u64;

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
