//! Takes the steps of an inspection on one host: in an agent, and for the ranks beside us.

use snapshot::{Gap, Missing, RankSet, Snapshot};

use super::protocol::{Answer, Part, Step};
use crate::context::sources::Wanted;
use crate::discovery::{self, FindError, FoundJob, Selector};
use crate::sampling::{InspectError, Inspection, Monitor, inspect_ranks};

pub(super) struct Node {
    /// Without one, `job` is given and not searched for.
    selector: Option<Selector>,
    job: Option<FoundJob>,
    name: Option<Selector>,
    monitor: Option<Monitor>,
    inspection: Option<Inspection>,
}

impl Node {
    pub fn new(selector: Option<Selector>) -> Self {
        Self {
            selector,
            job: None,
            name: None,
            monitor: None,
            inspection: None,
        }
    }

    pub fn follow(&mut self, job: &FoundJob) {
        if !job.ranks.is_empty() && self.job.as_ref().is_none_or(|it| it.ranks != job.ranks) {
            self.job = Some(job.clone());
            self.name = discovery::selector_of(job);
            self.monitor = None;
        }
    }

    pub fn take(&mut self, step: Step) -> Answer {
        let is_first_step = !matches!(step, Step::Open | Step::Finish);
        if is_first_step && let Err(error) = self.search() {
            let missing = match error {
                FindError::Several(jobs) => Missing::error(format!("{} MPI jobs run", jobs.len())),
                error => Missing::error(error),
            };
            return Answer::Failed(Gap::new(RankSet::new(), missing));
        }
        match self.sample(step) {
            Ok(None) | Err(InspectError::Ended) => Answer::Done,
            Ok(Some(snapshot)) => Answer::Part(Box::new(Part {
                job: self.name.clone(),
                found: self.ranks(),
                wanted: match step {
                    Step::Look => None,
                    _ => Wanted::by(&snapshot),
                },
                snapshot,
                counts_progress: self.monitor.as_ref().is_some_and(Monitor::counts_progress),
                misses_no_call: self.monitor.as_ref().is_some_and(Monitor::misses_no_call),
            })),
            Err(InspectError::Refused(missing)) => Answer::Failed(Gap::new(self.ranks(), missing)),
            Err(error) => Answer::Failed(Gap::new(self.ranks(), Missing::error(error))),
        }
    }

    fn ranks(&self) -> RankSet {
        let found = self.job.iter().flat_map(|job| &job.ranks);
        found.map(|found| found.rank).collect()
    }

    /// Ranks may have started since the last time. Those that have all ended stay known.
    fn search(&mut self) -> Result<(), FindError> {
        self.inspection = None;
        match self.selector.as_ref().map(discovery::select) {
            Some(Ok(job)) => self.follow(&job),
            None | Some(Err(FindError::NoJob)) => {}
            Some(Err(_)) if self.job.is_some() => {}
            Some(Err(error)) => return Err(error),
        }
        Ok(())
    }

    fn sample(&mut self, step: Step) -> Result<Option<Snapshot>, InspectError> {
        let Some(job) = &self.job else {
            return Ok(None);
        };
        match step {
            Step::Begin(plan) => {
                self.inspection = Some(Inspection::begin(job, plan)?);
                Ok(None)
            }
            Step::Open => {
                self.inspection.iter_mut().for_each(Inspection::open_window);
                Ok(None)
            }
            Step::Finish => self.inspection.take().map(|it| it.finish(job)).transpose(),
            Step::Sample(plan) => inspect_ranks(job, plan).map(Some),
            Step::Look => {
                let monitor = self.monitor.get_or_insert_with(|| Monitor::new(job));
                monitor.look().map(Some)
            }
            Step::Describe => {
                let monitor = self.monitor.get_or_insert_with(|| Monitor::new(job));
                monitor.describe().map(Some)
            }
        }
    }
}
