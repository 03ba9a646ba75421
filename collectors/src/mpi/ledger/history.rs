//! The part of a ledger that only the recorder writes.

use std::collections::HashMap;

use ledger::{ContextKind, Direction};
use snapshot::calls::{self, Kind};
use snapshot::{
    Epoch, EpochKind, Flow, History, PastCall, PastCollective, Rank, RankSet, RequestId, Stage,
    Sums, TAG_LANES,
};

use super::describe::Describer;

const _: () = assert!(ledger::LANES as i32 == TAG_LANES);

impl Describer<'_> {
    pub(super) fn history(&self) -> Option<History> {
        let contents = self.contents;
        let is_faithful = contents.notes.unmodelled.is_none() && self.communicators.complete;
        let requests = (0..).zip(&contents.requests.records);
        let rounds = contents
            .rounds
            .records
            .iter()
            .filter(|_| contents.notes.unmodelled.is_none());
        let events = contents.events.records.iter();
        let calls: Vec<_> = events.filter_map(|it| self.event(it)).collect();
        // The call that freed a context tells how many collectives were entered there.
        let frees = calls
            .iter()
            .filter(|it| is_faithful && calls::of(&it.name).frees());
        let freed = frees.filter_map(|it| it.on_freed).collect();
        let mut history = contents.notes.from_outside.then(|| History {
            strict: contents.notes.strict,
            made_strict: (requests
                .filter(|(_, it)| it.strict)
                .map(|(id, _)| RequestId(id)))
            .collect(),
            is_counted: is_faithful && contents.tallies.is_complete(),
            collectives: rounds.filter_map(|it| self.round(it)).collect(),
            shares: self.shares(),
            calls,
            epochs: (is_faithful && contents.epochs.is_complete()).then(|| self.epochs.clone()),
            freed,
            ..History::default()
        })?;
        let records = contents.communicators.records.iter();
        let kinds: HashMap<_, _> = records.map(|it| (it.context, it.kind)).collect();
        for tally in &contents.tallies.records {
            let on_window = kinds.get(&tally.context) == Some(&ContextKind::Window);
            let list = match (on_window, tally.direction) {
                (false, Direction::Sent) => &mut history.sent,
                (false, Direction::Received) => &mut history.received,
                _ if tally.last_tag != ledger::COMPLETE_TAG => continue,
                (true, Direction::Sent) => &mut history.completions_made,
                (true, Direction::Received) => &mut history.completions_seen,
            };
            list.extend(self.flow(tally));
        }
        Some(history)
    }

    fn flow(&self, tally: &ledger::Tally) -> Option<Flow> {
        Some(Flow {
            comm: self.communicators.id(tally.context)?,
            peer: self.rank(tally.peer)?,
            sums: Sums {
                count: tally.sums.count,
                tags: tally.sums.tags,
                squares: tally.sums.squared_tags,
            },
            last_tag: tally.last_tag.try_into().ok()?,
            last_bytes: tally.last_bytes,
            last_site: self.site(tally.last_site),
        })
    }

    fn round(&self, round: &ledger::Round) -> Option<PastCollective> {
        Some(PastCollective {
            comm: self.communicators.id(round.context)?,
            sequence: round.sequence,
            name: self.text(round.name)?,
            root: round.root.and_then(|root| self.rank(root)),
            operation: round.reduction.and_then(|it| self.text(it)),
            bytes: round.bytes,
            site: self.site(round.site),
            digest: round.digest,
        })
    }

    fn event(&self, event: &ledger::Event) -> Option<PastCall> {
        use ledger::Operation::*;
        let (comm, envelope) = match &event.operation {
            Send(it, _) | Receive(it) | Probe(it) => (Some(it.context), Some(self.envelope(it))),
            Collective(_, it) => (Some(it.context), None),
            Other => (None, None),
        };
        let comm = comm.and_then(|context| self.communicators.id(context));
        Some(PastCall {
            name: self.text(event.name)?,
            comm,
            on_freed: match &event.operation {
                Collective(_, it) if comm.is_none() => Some((it.context, it.sequence)),
                _ => None,
            },
            peer: envelope.map(|it| it.peer),
            tag: envelope.map(|it| it.tag),
            site: self.site(event.site),
        })
    }

    /// Joins the records of one access or exposure, and leaves out epochs that bind nobody.
    pub(super) fn read_epochs(&self) -> Vec<Epoch> {
        use ledger::EpochKind::*;
        let mut epochs: Vec<Epoch> = Vec::new();
        let mut groups = HashMap::new();
        for record in &self.contents.epochs.records {
            let peer = record.peer.and_then(|peer| self.rank(peer));
            let lock = |target, exclusive| EpochKind::Lock { target, exclusive };
            let kind = match (record.kind, peer) {
                (Exposure, Some(_)) => EpochKind::Exposure(RankSet::new()),
                _ if record.unchecked => continue,
                (Access, Some(_)) => EpochKind::Access(RankSet::new()),
                (SharedLock, Some(target)) => lock(target, false),
                (ExclusiveLock, Some(target)) => lock(target, true),
                (LockAll, _) => EpochKind::LockAll,
                _ => continue,
            };
            let Some(window) = self.communicators.id(record.context) else {
                continue;
            };
            let index = *groups.entry((window, kind.clone())).or_insert_with(|| {
                let stage = match record.stage {
                    ledger::Stage::Requested => Stage::Requested,
                    ledger::Stage::Open => Stage::Open,
                    ledger::Stage::Held => Stage::Held,
                    ledger::Stage::Closing => Stage::Closing,
                };
                let site = self.site(record.site);
                epochs.push(Epoch {
                    window,
                    kind,
                    stage,
                    site,
                });
                epochs.len() - 1
            });
            if let EpochKind::Access(peers) | EpochKind::Exposure(peers) = &mut epochs[index].kind {
                peers.extend(peer);
            }
        }
        epochs
    }

    /// The one epoch that a call on a window is about.
    pub(super) fn epoch_of(&self, call: &str, context: u64, target: Option<u32>) -> Option<u32> {
        let window = self.communicators.id(context)?;
        let is_meant = |epoch: &Epoch| match (calls::of(call).kind, &epoch.kind) {
            (Kind::AccessEpoch, kind) => matches!(kind, EpochKind::Access(_)),
            (Kind::ExposureEpoch, kind) => matches!(kind, EpochKind::Exposure(_)),
            (Kind::LockAll, kind) => *kind == EpochKind::LockAll,
            (_, EpochKind::Lock { target: locked, .. }) => target.map(Rank) == Some(*locked),
            _ => false,
        };
        let found = self
            .epochs
            .iter()
            .position(|it| it.window == window && is_meant(it));
        found.map(|index| index as u32)
    }
}
