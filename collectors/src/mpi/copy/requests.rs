//! What a request of the program's is, and whether it is still pending.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use snapshot::{Envelope, Operation, Peer, Rank, Request, SendMode, Tag};

use super::communicators::Comm;
use super::learn::{Reach, learn};
use super::library::{Handle, Library};
use super::shape::{Found, Shape, shared};
use super::trial::{self, Kind};

/// A library that two ranks could not teach us will not be learned from a third.
const MOST_LESSONS: u32 = 2;

/// What has been learned of a job's library. It holds offsets, and no data of any rank.
#[derive(Default)]
pub struct Shapes(Mutex<HashMap<(Kind, Reach, bool), Lessons>>);

#[derive(Default)]
struct Lessons {
    taken: u32,
    shape: Option<Arc<Shape>>,
}

pub struct Requests<'a> {
    pub shapes: &'a Shapes,
    pub comms: &'a [Comm],
    pub own: Rank,
}

impl Requests<'_> {
    fn shape(&self, library: &mut Library, kind: Kind, reach: Reach) -> Option<Arc<Shape>> {
        // A rank with one communicator cannot show where a request names it.
        let key = (kind, reach, shared(self.comms).count() > 1);
        let mut all = self.shapes.0.lock().unwrap_or_else(PoisonError::into_inner);
        let lessons = all.entry(key).or_default();
        if lessons.shape.is_none() && lessons.taken < MOST_LESSONS {
            lessons.taken += 1;
            lessons.shape = learn(library, self.comms, self.own, kind, reach).map(Arc::new);
        }
        lessons.shape.clone()
    }

    fn identify(&self, library: &mut Library, handle: Handle, kind: Kind) -> Option<Found> {
        [Reach::Near, Reach::Far].into_iter().find_map(|reach| {
            let shape = self.shape(library, kind, reach)?;
            let values = library.attempt(|it| shape.read(it, handle))?;
            shape.identify(library, self.comms, self.own, &values)
        })
    }

    fn envelope(&self, found: Option<Found>) -> Envelope {
        let known = |has: fn(&Found) -> bool| found.filter(has).map(|it| it.trial);
        let comm = known(|it| it.has_comm)
            .and_then(|trial| self.comms.iter().find(|it| it.handle == trial.comm));
        Envelope {
            comm: comm.map(|it| it.id),
            peer: match (known(|it| it.has_peer).map(|it| it.peer), comm) {
                (Some(None), _) => Peer::Any,
                (Some(Some(number)), Some(comm)) => comm.peer(number),
                _ => Peer::Unknown,
            },
            tag: known(|it| it.has_tag)
                .map_or(Tag::Unknown, |it| it.tag.map_or(Tag::Any, Tag::Value)),
            bytes: None,
        }
    }

    /// `None` if it is complete, or was never started.
    pub fn pending(&self, library: &mut Library, handle: Handle) -> Option<Request> {
        let (unread, refusals) = (Request::new(Operation::Other), library.sandbox.refusals);
        let mut is_done = None;
        // Cancelling a send crashes some libraries, which says as much as a refusal.
        let cancelled = library.experiment(|it| match *is_done.insert(trial::test(it, handle)?) {
            true => Ok(None),
            false => trial::cancel(it, handle),
        });
        match is_done {
            // A transfer may end because a system call failed.
            Some(true) if library.sandbox.refusals == refusals => return None,
            Some(false) => {}
            Some(true) | None => return Some(unread),
        }
        if let Some(Some(kind)) = cancelled {
            let found = self.identify(library, handle, kind);
            return Some(Request::new(Operation::Receive(self.envelope(found))));
        }
        let mut kinds = [Kind::LongSend, Kind::ShortSend, Kind::AnySend].into_iter();
        let send = kinds.find_map(|kind| self.identify(library, handle, kind));
        Some(match send {
            Some(_) => Request::new(Operation::Send(self.envelope(send), SendMode::Unknown)),
            None => unread,
        })
    }
}
