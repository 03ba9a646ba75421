//! Joining a ledger's communicators with their members.

use std::collections::HashMap;

use itertools::Itertools;
use ledger::read::Contents;
use ledger::{ContextKind, Run, Site};
use snapshot::{CommId, Communicator, Rank, RankSet, StackId};

use crate::mpi::common::communicator;

/// How many members of strided runs are spelled out for one rank.
pub(super) const STRIDED_MEMBERS: u32 = 1 << 22;

#[derive(Default)]
pub(super) struct Communicators {
    pub table: Vec<Communicator>,
    pub collectives_entered: Vec<(CommId, u64)>,
    /// No communicator of the rank is missing.
    pub complete: bool,
    by_context: HashMap<u64, CommId>,
}

impl Communicators {
    /// Leaves out a communicator unless all of its members are known.
    pub fn of(contents: &Contents, mut site: impl FnMut(Site) -> StackId) -> Self {
        let runs = contents
            .runs
            .records
            .iter()
            .into_group_map_by(|run| run.context);
        let records = contents.communicators.records.iter();
        let mut budget = STRIDED_MEMBERS;
        let mut found = Self::default();
        for record in records
            .unique_by(|it| it.context)
            .sorted_by_key(|it| it.context)
        {
            let runs = runs.get(&record.context);
            let runs = runs.filter(|runs| runs.len() == record.runs as usize);
            let groups = runs.and_then(|runs| groups(runs, contents.process.size, &mut budget));
            let Some([local, remote]) = groups else {
                continue;
            };
            let remote = Some(&remote).filter(|it| !it.is_empty());
            let id = CommId(found.table.len() as u32);
            found.by_context.insert(record.context, id);
            found
                .collectives_entered
                .push((id, record.collectives_entered));
            found.table.push(Communicator {
                name: match (record.name.as_str(), record.kind) {
                    ("", ContextKind::Window) => Some("a window".into()),
                    ("", ContextKind::File) => Some("a file".into()),
                    ("", _) => None,
                    (name, _) => Some(name.into()),
                },
                has_outsiders: record.has_outsiders,
                created_at: record.origin.site.map(&mut site),
                ..communicator(record.context, &local, remote)
            });
        }
        found.complete = contents.communicators.is_complete()
            && found.table.len() == contents.communicators.records.len();
        found
    }

    pub fn id(&self, context: u64) -> Option<CommId> {
        self.by_context.get(&context).copied()
    }
}

/// The local and the remote group, unless a run leaves the world or the budget.
pub(super) fn groups(runs: &[&Run], world_size: u32, budget: &mut u32) -> Option<[RankSet; 2]> {
    let mut groups = [RankSet::new(), RankSet::new()];
    for run in runs {
        let span = run.count.checked_sub(1)?.checked_mul(run.stride)?;
        let last = run
            .first
            .checked_add(span)
            .filter(|&last| last < world_size)?;
        let group = &mut groups[usize::from(run.remote)];
        if run.stride == 1 {
            group.insert_all(&RankSet::world(last + 1).difference(&RankSet::world(run.first)));
        } else {
            *budget = budget.checked_sub(run.count)?;
            group.extend((0..run.count).map(|step| Rank(run.first + step * run.stride)));
        }
    }
    Some(groups)
}
