//! Carries into a snapshot what is known of untraced ranks, where others have their stacks.

use std::collections::HashMap;

use snapshot::{Activity, Gap, GapKind, RankSet, Role, Snapshot, Tid};

use crate::permission::explain_lack_of_stacks;
use crate::sampling::rank_process::RankProcess;
use crate::sampling::sample::{FromOutside, Outcome};

pub(in crate::sampling) struct Notes {
    ranks: RankSet,
    threads: HashMap<Tid, FromOutside>,
}

impl Notes {
    pub fn of(processes: &[RankProcess], outcomes: &[Outcome]) -> Self {
        let all = processes.iter().zip(outcomes);
        let read = all.filter(|(process, outcome)| !process.is_traceable() && outcome.is_ok());
        let threads = outcomes.iter().flatten().flat_map(|rank| &rank.threads);
        Self {
            ranks: read.map(|(process, _)| process.rank).collect(),
            threads: (threads.filter_map(|it| Some((it.tid, it.from_outside?)))).collect(),
        }
    }

    pub fn add_to(self, snapshot: &mut Snapshot) {
        if self.ranks.is_empty() {
            return;
        }
        for thread in snapshot.ranks.iter_mut().flat_map(|it| &mut it.threads) {
            let seen = self.threads.get(&thread.tid).copied().unwrap_or_default();
            if seen.is_helper && thread.role == Role::Worker {
                thread.role = Role::Helper;
            }
            if seen.computes {
                thread.activity = Activity::Computing;
            }
        }
        // One gap says why their stacks end at the call site.
        snapshot.gaps.retain_mut(|gap| {
            if gap.kind() == GapKind::Stack {
                gap.ranks = gap.ranks.difference(&self.ranks);
            }
            !gap.ranks.is_empty()
        });
        (snapshot.gaps).insert(0, Gap::new(self.ranks, explain_lack_of_stacks()));
    }
}
