//! Forgets the communicators that only keep alike ranks apart.

use std::collections::HashSet;

use crate::walk::{Reference, Walk};
use crate::{CommId, Record, Snapshot, edit_records};

impl Snapshot {
    /// Every rank has an `MPI_COMM_SELF` of its own, and few use it.
    pub fn drop_unused_self_communicators(&mut self) {
        let all = (0..).map(CommId).zip(&self.communicators);
        let own = all.filter(|(_, it)| it.name.as_deref() == Some("MPI_COMM_SELF"));
        let lone = own.filter(|(_, it)| it.members.len() == 1 && !it.has_outsiders);
        let mut unused: HashSet<CommId> = lone.map(|(id, _)| id).collect();
        for state in self.one_of_each() {
            let mut record = Record::clone(state);
            retain_counts(&mut record, |&(_, count)| count > 0);
            record.walk(&mut |reference| {
                if let Reference::Comm(id) = reference {
                    unused.remove(id);
                }
            });
        }
        let (mut ids, mut kept) = (Vec::new(), 0);
        self.communicators.retain(|_| {
            let is_used = !unused.contains(&CommId(ids.len() as u32));
            ids.push(CommId(kept));
            kept += u32::from(is_used);
            is_used
        });
        edit_records(&mut self.ranks, |record| {
            retain_counts(record, |(comm, _)| !unused.contains(comm));
            record.walk(&mut |reference| {
                if let Reference::Comm(id) = reference {
                    *id = ids.get(id.0 as usize).copied().unwrap_or(*id);
                }
            });
        });
    }
}

fn retain_counts(record: &mut Record, keep: impl Fn(&(CommId, u64)) -> bool) {
    if let Some(counts) = record
        .mpi
        .as_mut()
        .and_then(|it| it.collectives_entered.as_mut())
    {
        counts.retain(keep);
    }
}
