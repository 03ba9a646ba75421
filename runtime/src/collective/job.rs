//! Collectives whose arguments have been checked.

use std::sync::Arc;

use super::{Plan, Root};
use crate::comm::Comm;

/// It can be planned again and again, each time on what its buffers then hold.
pub struct Job {
    root: Option<Root>,
    add_steps: Box<dyn Fn(&mut Plan) + Send>,
}

impl Job {
    pub fn new(root: Option<Root>, add_steps: impl Fn(&mut Plan) + Send + 'static) -> Self {
        Self {
            root,
            add_steps: Box::new(add_steps),
        }
    }

    /// Counts as a collective of `comm`, with the name of the call `name`.
    pub fn plan(&self, name: &'static str, comm: &Arc<Comm>) -> Plan {
        let mut plan = Plan::named(name, comm, self.root);
        (self.add_steps)(&mut plan);
        plan
    }
}
