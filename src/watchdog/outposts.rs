//! The agents on a job's other hosts, which become known only as the job starts.

use std::time::{Duration, Instant};

use collectors::discovery::FoundJob;
use collectors::remote::{Cluster, Reach};
use collectors::sampling::InspectError;
use snapshot::{Gap, Missing, RankSet, RankState, Snapshot};

use crate::job::HostArgs;

/// Between searches for hosts. It grows, since a search may ask Slurm's controller.
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

pub(super) struct Outposts {
    hosts: HostArgs,
    connected: Option<(Reach, Cluster)>,
    /// As of the last snapshot.
    lacks_ranks: bool,
    has_lost_a_host: bool,
    last_try: Instant,
    next_search: Instant,
    pause: Duration,
}

impl Outposts {
    pub fn new(hosts: HostArgs) -> Self {
        Self {
            hosts,
            connected: None,
            lacks_ranks: true,
            has_lost_a_host: false,
            last_try: Instant::now(),
            next_search: Instant::now(),
            pause: FIRST_PAUSE,
        }
    }

    /// `None` while no other host is known.
    pub fn cluster(&mut self) -> Option<&mut Cluster> {
        self.connected.as_mut().map(|(_, cluster)| cluster)
    }

    pub fn follow(&mut self, job: &FoundJob) {
        (self.next_search, self.pause) = (Instant::now(), FIRST_PAUSE);
        if let Some(cluster) = self.cluster() {
            cluster.follow(job);
        }
    }

    /// Now and then while ranks are missing, connects anew if that may find them.
    pub fn search(&mut self, job: &FoundJob) {
        if self.lacks_ranks && Instant::now() >= self.next_search {
            // A failure that lasts is told when a diagnosis is due.
            let _ = self.connect(job);
            self.next_search = Instant::now() + self.pause;
            self.pause = (self.pause * 3 / 2).min(LONGEST_PAUSE);
        }
    }

    /// For a diagnosis, which can't wait for the next search.
    pub fn connect_once(&mut self, job: &FoundJob) -> Result<(), InspectError> {
        match self.connected {
            Some(_) => Ok(()),
            None => self.connect(job),
        }
    }

    fn connect(&mut self, job: &FoundJob) -> Result<(), InspectError> {
        let Some(reach) = self.hosts.reach_of(job) else {
            return Ok(());
        };
        let is_known = matches!(&self.connected, Some((known, _)) if *known == reach);
        // Each try at a host that is down holds up the watch for seconds.
        let is_worth_a_try = self.has_lost_a_host && self.last_try.elapsed() >= LONGEST_PAUSE;
        if !is_known || is_worth_a_try {
            self.last_try = Instant::now();
            let cluster = Cluster::connect(&reach, Some(job), |_| {});
            let cluster = cluster.map_err(|error| InspectError::Refused(Missing::error(error)))?;
            self.connected = Some((reach, cluster));
            self.has_lost_a_host = false;
        }
        Ok(())
    }

    pub fn take_note_of(&mut self, snapshot: &Snapshot) {
        self.lacks_ranks = snapshot.ranks.len() < snapshot.job.size.max(1) as usize;
        self.has_lost_a_host = !snapshot.unreachable_hosts.is_empty();
    }

    pub fn take_note_of_failure(&mut self) {
        (self.lacks_ranks, self.has_lost_a_host) = (true, true);
    }
}

/// For the ranks that run MPI without the recorder that we meant them to have.
pub(super) fn recorder_gap(snapshot: &Snapshot) -> Option<Gap> {
    let is_recorded = |rank: &RankState| rank.mpi.as_ref().is_some_and(|it| it.history.is_some());
    let ranks = snapshot.ranks.iter();
    let bare = ranks.filter(|rank| rank.is_past_init() && !is_recorded(rank));
    let ranks: RankSet = bare.map(|rank| rank.rank).collect();
    (!ranks.is_empty()).then(|| Gap::new(ranks, Missing::NoRecorder))
}
