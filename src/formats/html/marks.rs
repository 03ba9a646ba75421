//! How ranks are coloured and linked to, throughout the page.

use analyzers::{Group, Situation, Standing};
use snapshot::RankSet;

/// How many colours the style sheet has for ranks that are not culprits.
const HUES: usize = 6;

/// For each group, the class that colours it throughout the page.
pub fn colours(groups: &[Group]) -> Vec<String> {
    let mut hues = (0..HUES).cycle();
    let colour = |group: &Group| match (group.standing, &group.situation) {
        (Standing::Culprit, _) => "culprit".into(),
        (_, Situation::Unseen) => "unseen".into(),
        _ => format!("hue{}", hues.next().unwrap_or_default()),
    };
    groups.iter().map(colour).collect()
}

/// The address within the page that shows the lowest of these ranks.
pub fn link(ranks: &RankSet) -> Option<String> {
    ranks.first().map(|rank| format!("#rank={rank}"))
}
