//! Takes a session's steps on one host: in an agent, and for the ranks beside us.

use std::cell::OnceCell;

use snapshot::{Gap, Missing, RankSet, Snapshot};

use crate::context::sources::Wanted;
use crate::discovery::{self, FindError, FoundJob};
use crate::remote::protocol::{Answer, PackedSnapshot, Part, Step};
use crate::route::Selector;
use crate::sampling::keeper::Keeper;
use crate::sampling::{self, Coverage, InspectError, Inspection, Monitor};
use crate::worlds::Worlds;

#[derive(Default)]
pub struct Node {
    /// Without one, `found` is given and not searched for.
    selector: Option<Selector>,
    found: Option<FoundJob>,
    /// The same, as all nodes number its ranks.
    job: Option<FoundJob>,
    /// It costs a read of all of `/proc`, and only an answer needs it.
    name: OnceCell<Option<Selector>>,
    monitor: Option<Monitor>,
    inspection: Option<Inspection>,
    /// From the first look on.
    pub(super) keeper: Option<Keeper>,
}

impl Node {
    pub fn new(selector: Option<Selector>) -> Self {
        Self {
            selector,
            ..Self::default()
        }
    }

    pub fn follow(&mut self, job: Option<&FoundJob>) {
        // The ranks that a search finds need not descend from the launcher.
        if self.selector.is_some() && job.is_none_or(|it| it.ranks.is_empty()) {
            return;
        }
        if self.found.as_ref() != job {
            self.found = job.cloned();
            self.turn_to(job.cloned());
        }
    }

    fn turn_to(&mut self, job: Option<FoundJob>) {
        let [then, now] =
            [&self.job, &job].map(|it| it.as_ref().map(|it| (&it.ranks, &it.spawned)));
        if then != now {
            (self.name, self.monitor) = (OnceCell::new(), None);
        }
        self.job = job;
    }

    /// Readies the ranks for being read after their death. False while one has no ledger.
    pub(super) fn keep_ranks(&mut self) -> bool {
        let Some(job) = self.job.as_ref().filter(|it| !it.ranks.is_empty()) else {
            return true;
        };
        let keeper = self.keeper.get_or_insert_with(Keeper::new);
        keeper.follow(job);
        keeper.has_every_ledger()
    }

    /// `None` if the step has no result, or there is no job here.
    pub(super) fn take(&mut self, step: Step) -> Result<Option<Snapshot>, InspectError> {
        if matches!(step, Step::Look) {
            self.keep_ranks();
        }
        let Some(job) = &self.job else {
            return Ok(None);
        };
        let monitor = || Monitor::new(job);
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
            Step::Sample(plan) => sampling::inspect(job, plan).map(Some),
            Step::Look => self.monitor.get_or_insert_with(monitor).look().map(Some),
            Step::Describe => (self.monitor.get_or_insert_with(monitor).describe()).map(Some),
            Step::Fates | Step::Records => Ok(None),
        }
    }

    pub(super) fn coverage(&self) -> Coverage {
        (self.monitor.as_ref()).map_or_else(Coverage::default, Monitor::coverage)
    }

    /// Takes a step as one node of several, whose failure is only a gap in the job.
    pub fn answer(&mut self, step: Step, agreed: &Worlds) -> Answer {
        if matches!(step, Step::Fates | Step::Records) {
            return self.keeper.as_mut().map_or(Answer::Done, |keeper| {
                // First, so that the record of a rank that has ended is its last.
                let fates = keeper.fates();
                Answer::Fates(
                    fates,
                    matches!(step, Step::Records).then(|| keeper.read().into()),
                )
            });
        }
        if step.is_first()
            && let Err(error) = self.search()
        {
            let missing = match error {
                FindError::Several(jobs) => Missing::error(format!("{} MPI jobs run", jobs.len())),
                error => Missing::error(error),
            };
            return Answer::Failed(Gap::new(RankSet::new(), missing));
        }
        let Some(own) = self.found.as_ref().filter(|it| !it.ranks.is_empty()) else {
            return Answer::Done;
        };
        let (worlds, job) = (own.worlds(), own.numbered_by(agreed));
        self.turn_to(Some(job.clone()));
        let found = job.ranks.iter().map(|found| found.rank).collect();
        let taken = match job.ranks.is_empty() {
            // Its worlds are news to the session.
            true => Ok(Some(Snapshot::default())),
            false => self.take(step),
        };
        let pack = |snapshot: Snapshot| {
            let wanted = match step {
                Step::Look => None,
                _ => Wanted::by(&snapshot),
            };
            let packed = PackedSnapshot::new(snapshot).map_err(Missing::error);
            Ok((wanted, packed.map_err(InspectError::Refused)?))
        };
        match taken.and_then(|it| it.map(pack).transpose()) {
            Ok(None) | Err(InspectError::Ended) => Answer::Done,
            Ok(Some((wanted, snapshot))) => Answer::Part(Box::new(Part {
                job: (self.name.get_or_init(|| discovery::selector_of(&job))).clone(),
                found,
                worlds,
                wanted,
                snapshot,
                coverage: self.coverage(),
            })),
            Err(InspectError::Refused(missing)) => Answer::Failed(Gap::new(found, missing)),
            Err(error) => Answer::Failed(Gap::new(found, Missing::error(error))),
        }
    }

    /// Ranks may have started since the last time. Those that have all ended stay known.
    fn search(&mut self) -> Result<(), FindError> {
        self.inspection = None;
        match self.selector.as_ref().map(discovery::select) {
            Some(Ok(job)) => self.follow(Some(&job)),
            None | Some(Err(FindError::NoJob)) => {}
            Some(Err(_)) if self.job.is_some() => {}
            Some(Err(error)) => return Err(error),
        }
        Ok(())
    }
}
