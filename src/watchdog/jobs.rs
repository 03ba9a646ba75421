//! The jobs that run under us, each with its watcher.

use std::io;
use std::sync::atomic::AtomicU64;
use std::sync::mpsc::Sender;
use std::sync::{Arc, Weak};

use collectors::discovery::{self, FoundJob};

use super::kill::ourselves;
use super::outcome::Trigger;
use super::watcher::{self, JobId, Order};
use super::{Event, Settings};

pub(super) struct Roster {
    entries: Vec<Entry>,
    events: Sender<Event>,
}

struct Entry {
    id: JobId,
    job: FoundJob,
    /// `None` once the job is being ended.
    orders: Option<Sender<Order>>,
    /// Counts the progress of all jobs of its launcher.
    pulse: Weak<AtomicU64>,
}

impl Roster {
    pub fn new(events: Sender<Event>) -> Self {
        let entries = Vec::new();
        Self { entries, events }
    }

    /// Takes on the jobs that have appeared, and lets go of those that have ended.
    pub fn update(&mut self, settings: &Settings) -> io::Result<()> {
        let mut former = std::mem::take(&mut self.entries);
        let mut new = Vec::new();
        for job in discovery::jobs_under(ourselves()) {
            let known = former.iter().position(|it| is_same(&it.job, &job));
            match known.map(|index| former.swap_remove(index)) {
                Some(entry) => self.entries.push(entry.following(job)),
                None => new.push(job),
            }
        }
        let results = new.into_iter().map(|job| self.enrol(job, settings));
        results.fold(Ok(()), io::Result::and)
    }

    pub fn jobs(&self) -> impl Iterator<Item = (JobId, &FoundJob)> {
        self.entries.iter().map(|entry| (entry.id, &entry.job))
    }

    fn enrol(&mut self, job: FoundJob, settings: &Settings) -> io::Result<()> {
        let shares_launcher =
            |it: &&Entry| job.launcher.is_some() && it.job.launcher == job.launcher;
        let mut related = self.entries.iter().filter(shares_launcher);
        let shared = related
            .find_map(|it| it.pulse.upgrade())
            .unwrap_or_default();
        let pulse = Arc::downgrade(&shared);
        let (id, orders) = watcher::spawn(job.clone(), shared, settings, self.events.clone())?;
        self.entries.push(Entry {
            id,
            job,
            orders: Some(orders),
            pulse,
        });
        Ok(())
    }

    /// Stops watching a job. `None` if it has ended, or was given up before.
    pub fn give_up(&mut self, id: JobId) -> Option<FoundJob> {
        let entry = self.entries.iter_mut().find(|entry| entry.id == id)?;
        entry.orders.take().map(|_| entry.job.clone())
    }

    pub fn is_watching(&self, id: JobId) -> bool {
        let is_it = |entry: &Entry| entry.id == id && entry.orders.is_some();
        self.entries.iter().any(is_it)
    }

    /// Asks for a diagnosis of every job, and gives those that will answer.
    pub fn diagnose_all(&self, trigger: Trigger) -> Vec<JobId> {
        let ask = |entry: &Entry| {
            // A watcher that has just left has sent its diagnosis.
            let _ = entry.orders.as_ref()?.send(Order::Diagnose(trigger));
            Some(entry.id)
        };
        self.entries.iter().filter_map(ask).collect()
    }
}

impl Entry {
    fn following(self, job: FoundJob) -> Self {
        if let Some(orders) = self.orders.as_ref().filter(|_| job.ranks != self.job.ranks) {
            let _ = orders.send(Order::Follow(job.clone()));
        }
        Self { job, ..self }
    }
}

/// A launcher alone does not identify a job: it may have spawned several.
fn is_same(before: &FoundJob, now: &FoundJob) -> bool {
    if before.ranks.is_empty() || now.ranks.is_empty() {
        let launcher = |job: &FoundJob| job.launcher.as_ref().map(|it| it.pid);
        return launcher(before) == launcher(now);
    }
    before.ranks.iter().any(|known| {
        let place = now.ranks.binary_search_by_key(&known.rank, |it| it.rank);
        place.is_ok_and(|index| now.ranks[index].pid == known.pid)
    })
}
