//! Whom to blame where a collective lacks a neighbour, a member of its group or the other leader.

use itertools::Itertools;
use snapshot::RankSet;
use snapshot::calls::Partnership;

use super::context::{Context, Cycles};
use super::neighbours::one_sided;
use crate::facts::HashMap;
use crate::proof::Party;

/// `None` unless the cycles show a disagreement, or a partner that has gone on to a collective.
pub fn culprits(cx: &Context, cycles: &Cycles) -> Option<RankSet> {
    let may_have_partners = |&node| match *cx.party(node) {
        Party::Collective(id) => {
            let op = &cx.facts.collectives[id];
            op.meeting.is_some() || op.name.is_none()
        }
        _ => false,
    };
    cycles.nodes.iter().any(may_have_partners).then_some(())?;
    let (mut awaited, mut joined) = (Vec::new(), HashMap::default());
    for &(from, to) in &cycles.edges {
        match (cx.party(from), cx.party(to)) {
            (&Party::Collective(id), &Party::Rank(rank)) => awaited.push((id, rank)),
            (&Party::Thread(rank, _), &Party::Collective(id)) => _ = joined.insert(rank, id),
            _ => {}
        }
    }
    let ids = awaited.iter().map(|&(id, _)| id).unique().collect_vec();
    if let Some((_, pair)) = one_sided(cx.facts, &ids) {
        return Some([pair.rank, pair.peer].into_iter().collect());
    }
    let (mut culprits, ops) = (RankSet::new(), &cx.facts.collectives);
    for (id, rank) in awaited {
        let (Some(meeting), Some(&other)) = (ops[id].unmet(), joined.get(&rank)) else {
            continue;
        };
        let (op, other) = (&ops[id], &ops[other]);
        if other.meeting.is_some() || !meeting.lacking.contains(rank) {
            continue;
        }
        // That one rank made a call too many is likelier than that all its partners skipped it.
        if op.present.len() == 1 && other.absent == op.present && meeting.lacking.len() > 1 {
            culprits.insert_all(&op.present);
            continue;
        }
        culprits.insert(rank);
        match meeting.kind {
            // They are likely to be that leader's group.
            Partnership::Leaders if other.present.len() <= op.present.len() => {
                culprits.insert_all(&other.present);
            }
            // One call too many is as likely as one too few.
            _ if op.present.len() == 1 && !op.behind.contains(rank) => {
                culprits.insert_all(&op.present);
            }
            _ => {}
        }
    }
    (!culprits.is_empty()).then_some(culprits)
}
