//! The neighbours, groups and leaders that a ledger names.

use itertools::Itertools;
use ledger::{PartnerList, Run};
use snapshot::calls::{self, Partnership};
use snapshot::{Collective, Neighbours, Partners, RankSet};

use super::communicators::{STRIDED_MEMBERS, groups};
use super::describe::Describer;

impl Describer<'_> {
    /// None of them if some are missing, since a part of a list would mislead.
    fn partner_records(&self) -> &[ledger::Partners] {
        let all = &self.contents.partners;
        if all.is_complete() { &all.records } else { &[] }
    }

    fn ranks_in(&self, records: &[&ledger::Partners], budget: &mut u32) -> Option<RankSet> {
        let runs: Vec<&Run> = (records.iter().map(|it| &it.run))
            .filter(|it| it.count > 0)
            .collect();
        let [ranks, _] = groups(&runs, self.contents.process.size, budget)?;
        (!records.is_empty()).then_some(ranks)
    }

    pub(super) fn read_neighbours(&self) -> Vec<Neighbours> {
        let (records, mut budget) = (self.partner_records().iter(), STRIDED_MEMBERS);
        let by_context = records.into_group_map_by(|it| it.run.context);
        let lists = by_context.into_iter().filter_map(|(context, records)| {
            let mut ranks = |list| {
                let own = records.iter().copied().filter(|it| it.list == list);
                self.ranks_in(&own.collect_vec(), &mut budget)
            };
            Some(Neighbours {
                comm: self.communicators.id(context)?,
                sources: ranks(PartnerList::Sources)?,
                destinations: ranks(PartnerList::Destinations)?,
            })
        });
        lists.sorted_by_key(|it| it.comm).collect()
    }

    /// Adds its partners to a part in the call `name`, which the thread `tid` is in if it blocks.
    pub(super) fn with_partners(
        &self,
        mut part: Collective,
        name: &str,
        tid: Option<u32>,
    ) -> Collective {
        let Some(kind) = calls::of(name).partnership() else {
            return part;
        };
        let records = &self.contents.requests.records;
        let steps = part.steps.iter().map(|id| &records[id.0 as usize]);
        let mut partners =
            Partners::shown_by(steps.map(|it| self.request(it)).collect_vec().iter());
        if kind == Partnership::Neighbours {
            let own = self.neighbours.iter().find(|it| Some(it.comm) == part.comm);
            partners.named = own.map(Neighbours::all).unwrap_or_default();
        } else if let Some(named) = tid.and_then(|tid| self.named_by(tid)) {
            partners = named;
        }
        part.partners = Some(partners.into());
        part
    }

    fn named_by(&self, thread: u32) -> Option<Partners> {
        let is_its = |it: &&ledger::Partners| matches!(it.list, PartnerList::OfCall { tid, .. } if tid == thread);
        let records = self.partner_records().iter().filter(is_its).collect_vec();
        let PartnerList::OfCall {
            tag, peer_context, ..
        } = records.first()?.list
        else {
            return None;
        };
        Some(Partners {
            named: self.ranks_in(&records, &mut { STRIDED_MEMBERS })?,
            awaited: RankSet::new(),
            tag: tag.and_then(|tag| tag.try_into().ok()),
            peer_comm: peer_context.and_then(|it| self.communicators.id(it)),
        })
    }
}
