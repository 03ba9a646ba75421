//! Why a message does not arrive, in words.

use analyzers::{Difference, MatchState, NearMiss, Pending};
use itertools::Itertools;
use snapshot::Peer;
use snapshot::calls::{self, DataFlow};
use snapshot::shared::Message;

use super::grammar::{bytes, capitalized, prefixed};
use super::sentences::Sentences;
use super::shapes::Advice;

impl Sentences<'_> {
    pub(super) fn near_miss(&self, need: &Pending, miss: &NearMiss) -> Advice {
        let (mistake, fix) = match miss.difference {
            Difference::Tag => (
                "the two sides use different tags",
                "Make the send and the receive compute the same tag.",
            ),
            Difference::Communicator => (
                "the two sides use different communicators",
                "Pass the same communicator to the send and the receive. A duplicate does not \
                 match its original.",
            ),
            Difference::Source => (
                "the receive names the wrong source, its messages come in another order, or a send \
                 was skipped",
                "Check how the source is computed: it is a rank in the communicator passed. If it is \
                 right, see why that rank has not sent. To take messages as they come, use \
                 MPI_ANY_SOURCE or post every receive first.",
            ),
            Difference::Destination => (
                "a send and its receive disagree about who is whose partner",
                "Check how the destination and the source are computed: both are ranks in the \
                 communicator passed.",
            ),
        };
        let (wanted, found) = (self.names.message(need), self.names.near_miss(miss));
        let explanation = format!("{mistake}. The wait is for a message {wanted}, but {found}.");
        (explanation, fix)
    }

    pub(super) fn send_to_self(&self, send: &Pending) -> Advice {
        let explanation = format!(
            "{} sends to itself, and waits for a receive that it has not posted: the message {}.",
            self.names.rank(send.rank),
            self.names.message(send)
        );
        let fix = "Copy the data instead, use MPI_Sendrecv, or post the receive with MPI_Irecv first. \
                   Look for a loop over all ranks that does not leave out its own.";
        (explanation, fix)
    }

    pub(super) fn never_sent(&self, needs: &[Pending]) -> Advice {
        if let Some(advice) = self.receive_for_collective(needs) {
            return advice;
        }
        let fate = match needs.iter().all(|it| it.state == MatchState::Unsure) {
            true => "was never sent, or could not be seen",
            false => "was never sent",
        };
        let explanation = match needs {
            [need] => {
                let is_posted = need.direction != analyzers::Direction::Probe;
                let posted = self.names.call_site(need.posted_at.filter(|_| is_posted));
                let place = self.whereabouts(need.rank);
                let joint = if place.starts_with("in ") {
                    ""
                } else {
                    "and is "
                };
                let posted = posted.map_or(String::new(), |at| format!(" (posted at {at})"));
                format!(
                    "the message {} {fate}. {} waits for it {joint}{place}{posted}{}.",
                    self.names.message(need),
                    capitalized(&self.names.rank(need.rank)),
                    self.peer_whereabouts(need)
                )
            }
            _ => format!(
                "a message {fate}, and the others wait on from there. It is one such as \
                 that {}.",
                needs.iter().map(|it| self.names.message(it)).join(", or ")
            ),
        };
        let fix = "Find the send that should match, and see why the sender skipped it or has it \
                   later: look for a condition or a loop bound that differs between the two sides.";
        (explanation, fix)
    }

    /// For a receive whose source has sent it a collective's data instead.
    fn receive_for_collective(&self, needs: &[Pending]) -> Option<Advice> {
        let need = needs.first()?;
        let (Peer::Rank(source), comm) = (need.envelope.peer, need.envelope.comm) else {
            return None;
        };
        let mpi = self.names.snapshot.rank(need.rank)?.mpi.as_ref()?;
        let is_from_source = |message: &&Message| {
            let envelope = message.envelope.of(need.rank);
            message.internal && (envelope.peer, envelope.comm) == (need.envelope.peer, comm)
        };
        let held = mpi.unexpected.iter().flatten().find(is_from_source)?;
        let is_from_root = |name: &&str| calls::of(name).data_flow() == Some(DataFlow::FromRoot);
        let mut ops = self.diagnosis.collectives().iter();
        let call = match ops.find(|it| it.comm == comm && it.present.contains(source)) {
            Some(current) => current.name.as_deref().filter(is_from_root)?,
            // A call with little data has returned at once.
            None if held.envelope.bytes > Some(0) => "a collective such as MPI_Bcast",
            None => return None,
        };
        let explanation = format!(
            "the message {} was never sent. {} sent data with {call} instead, which \
             no receive can take, and is now {}.",
            self.names.message(need),
            capitalized(&self.names.rank(source)),
            self.whereabouts(source)
        );
        let fix = "If that is the data that they want, the receivers must make the same collective \
                   call too, with the same root, in place of the receive. Otherwise find the send \
                   that was skipped.";
        Some((explanation, fix))
    }

    pub(super) fn never_received(&self, send: &Pending) -> Advice {
        let (message, peer) = (self.names.message(send), self.peer_whereabouts(send));
        let explanation = format!("no receive was posted for the message {message}{peer}.");
        let fix = "Receive it before that point, or start it with MPI_Isend and wait for it later. \
                   A send may block until its receive is posted, and a large one will.";
        (explanation, fix)
    }

    pub(super) fn peer_whereabouts(&self, pending: &Pending) -> String {
        match pending.envelope.peer {
            Peer::Rank(peer) => {
                format!("; {} is {}", self.names.rank(peer), self.whereabouts(peer))
            }
            _ => String::new(),
        }
    }
}

pub(super) fn head_to_head(send: &Pending) -> Advice {
    let why = match send.envelope.bytes {
        _ if send.synchronous => "A synchronous send always waits for its receive.".into(),
        size => format!(
            "Small messages get away with it because MPI buffers them, but one above the eager \
             limit waits for its receive{}.",
            prefixed(", and the smallest here has ", size.map(bytes))
        ),
    };
    (
        format!("head-to-head sends: each of these ranks sends before it receives. {why}"),
        "Use MPI_Sendrecv, or post the receive with MPI_Irecv before sending.",
    )
}
