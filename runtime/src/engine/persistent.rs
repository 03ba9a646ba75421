//! Requests that can be started again and again.

use std::sync::Arc;

use ledger::Thread;

use super::Engine;
use super::request::{Request, RequestKey};
use crate::comm::Comm;
use crate::error::{Class, Result};

type Starter = Box<dyn FnMut(&mut Engine, &Thread) -> Result<RequestKey> + Send>;

pub(super) struct Persistent {
    pub comm: Arc<Comm>,
    /// The request that the latest start made, until the program completes it.
    pub active: Option<RequestKey>,
    /// Absent while it runs.
    starter: Option<Starter>,
}

impl Engine {
    /// An inactive request. Each `MPI_Start` calls `starter`, which starts an ordinary request: a
    /// send, a receive or a task.
    pub fn add_persistent(
        &mut self,
        comm: &Arc<Comm>,
        starter: impl FnMut(&mut Engine, &Thread) -> Result<RequestKey> + Send + 'static,
    ) -> RequestKey {
        self.insert(Request::Persistent(Persistent {
            comm: Arc::clone(comm),
            active: None,
            starter: Some(Box::new(starter)),
        }))
    }

    pub fn is_active(&self, key: RequestKey) -> bool {
        let request = self.requests.get(key.index());
        !matches!(request, Some(Request::Persistent(it)) if it.active.is_none())
    }

    pub fn check_startable(&mut self, key: RequestKey) -> Result {
        self.inactive(key).map(drop)
    }

    pub fn start(&mut self, thread: &Thread, key: RequestKey) -> Result {
        let mut starter = self.inactive(key)?.starter.take();
        let started = starter.as_mut().map(|start| start(self, thread));
        let request = self.inactive(key)?;
        request.starter = starter;
        request.active = started.transpose()?;
        Ok(())
    }

    fn inactive(&mut self, key: RequestKey) -> Result<&mut Persistent> {
        match self.requests.get_mut(key.index()) {
            Some(Request::Persistent(it)) => match it.active {
                None => Ok(it),
                Some(_) => Err(Class::Request.because("the request is still active")),
            },
            _ => Err(Class::Request.because("the request is not persistent")),
        }
    }
}
