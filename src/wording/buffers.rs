//! A wait for buffered sends, in words.

use analyzers::Pending;
use snapshot::Rank;
use snapshot::calls::Kind;

use super::grammar::{bytes, prefixed};
use super::sentences::Sentences;
use super::shapes::Advice;

impl Sentences<'_> {
    pub(super) fn still_buffered(&self, send: &Pending) -> Advice {
        let names = self.names;
        let notes = [
            send.envelope.bytes.map(bytes),
            names
                .call_site(send.posted_at)
                .map(|it| format!("sent at {it}")),
        ];
        let notes = notes.into_iter().flatten().collect::<Vec<_>>().join(", ");
        let explanation = format!(
            "{} is {}, which waits until its buffered sends have left the buffer, and a long one \
             leaves only when it is received. No receive was posted for the message {}{}{}.",
            names.rank(send.rank),
            self.whereabouts(send.rank),
            names.message(send),
            prefixed(" ", (!notes.is_empty()).then(|| format!("({notes})"))),
            self.peer_whereabouts(send)
        );
        let fix = match self.is_in_finalize(send.rank) {
            true => "Receive every buffered message before MPI_Finalize, or do not send it.",
            false => {
                "Detach or flush the buffer later, after the receives, or post those with \
                 MPI_Irecv first. The buffer can stay attached for the whole run."
            }
        };
        (explanation, fix)
    }

    pub(super) fn is_in_finalize(&self, rank: Rank) -> bool {
        let threads = self
            .names
            .snapshot
            .rank(rank)
            .into_iter()
            .flat_map(|it| &it.threads);
        let mut calls = threads.filter_map(|it| it.activity.call());
        calls.any(|it| it.properties().kind == Kind::Finalize)
    }
}
