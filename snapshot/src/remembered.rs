//! What a rank's source remembers. Each list is empty where there is no recorder.

use crate::{Flow, History, PastCollective, PeerRule, Record};

impl Record {
    pub fn history(&self) -> Option<&History<PeerRule>> {
        self.mpi.as_ref()?.history.as_deref()
    }

    pub fn past_collectives(&self) -> &[PastCollective] {
        self.history().map_or(&[], |it| &it.collectives)
    }

    pub fn sent(&self) -> &[Flow<PeerRule>] {
        self.history().map_or(&[], |it| &it.sent)
    }

    pub fn received(&self) -> &[Flow<PeerRule>] {
        self.history().map_or(&[], |it| &it.received)
    }

    /// Whether `sent` and `received` lack no message on a communicator that the rank still has.
    pub fn has_full_counts(&self) -> bool {
        self.history().is_some_and(|it| it.is_counted)
    }

    pub fn is_strict(&self) -> bool {
        self.history().is_some_and(|it| it.strict)
    }
}
