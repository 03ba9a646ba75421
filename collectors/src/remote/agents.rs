//! All the agents of a job: starts them, and puts each request to all of them at once.

use std::collections::HashSet;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use itertools::Itertools;
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use super::bootstrap::Program;
use super::connection::{Connection, Peer, State};
use super::link;
use super::protocol::{AgentId, Answer, Numbered, Request, Step};
use crate::launchers::SRUN;
use crate::route::{Route, Via};
use crate::worlds::Worlds;
use crate::{hosts, slurm};

/// Each is a process of ours with three pipes, open for as long as the job is watched.
const MOST_SHELLS: usize = 1024;
const MOST_SHELLS_STARTING: usize = 64;
const DESCRIPTORS_PER_SHELL: u64 = 3;

/// For inspecting the ranks on this host.
const OTHER_DESCRIPTORS: u64 = 512;

const TICK: Duration = Duration::from_millis(100);

/// How many of the other hosts have been dealt with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    pub reached: usize,
    pub failed: usize,
    pub total: usize,
}

/// Why no host was tried. One that is tried in vain becomes a gap instead.
#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error("{0:?} is not a host name")]
    NotAHost(String),
    #[error(
        "{count} hosts are more than the {most} that a remote shell can reach at once; \
         go through Slurm, or name some of them"
    )]
    TooManyHosts { count: usize, most: usize },
    #[error("cannot run {0:?} to reach the job's other hosts: {1}")]
    CannotRun(String, io::Error),
    #[error(
        "Slurm would not add a step to job {0} ({1}); \
         if its nodes let you log in, try --rsh ssh"
    )]
    Refused(u32, String),
    #[error("cannot prepare to reach other hosts: {0}")]
    System(#[from] io::Error),
}

#[derive(Clone, Copy)]
pub(crate) struct Timeouts {
    /// For a connection on which nothing happens while it starts.
    pub silence: Duration,
    /// For all that are still starting, counted from when an agent last became ready.
    pub start: Duration,
    /// For a step. If half the hosts need more than half of it, the rest get twice their time.
    pub step: Duration,
}

impl Default for Timeouts {
    fn default() -> Self {
        Self {
            silence: Duration::from_secs(8),
            start: Duration::from_secs(20),
            step: Duration::from_secs(15),
        }
    }
}

/// The indexes of a connection and of one of its peers.
type PeerId = (usize, usize);

/// They end when this is dropped.
pub(crate) struct Agents {
    pub route: Route,
    /// Whether the route names this host, which needs no agent.
    pub includes_this_host: bool,
    connections: Vec<Connection>,
    timeouts: Timeouts,
    /// Of the latest request.
    number: u64,
    sent: Instant,
    /// Peers that missed a step. None is waited for again before it has been heard from.
    late: HashSet<PeerId>,
}

impl Agents {
    /// Starts an agent on each of the route's hosts but this one, and tells them the job.
    pub fn connect(
        route: Route,
        program: Program,
        timeouts: Timeouts,
        progress: impl FnMut(Progress),
    ) -> Result<Self, ConnectError> {
        if let Some(name) = route.hosts.iter().find(|it| !hosts::is_name(it)) {
            return Err(ConnectError::NotAHost(name.clone()));
        }
        let own_name = hosts::own_name();
        let (ours, others): (Vec<_>, Vec<_>) = (route.hosts.iter().unique().cloned())
            .partition(|host| host.eq_ignore_ascii_case(&own_name));
        let mut agents = Self {
            route,
            includes_this_host: !ours.is_empty(),
            connections: Vec::new(),
            timeouts,
            number: 0,
            sent: Instant::now(),
            late: HashSet::new(),
        };
        agents.start_on(&others, program, progress)?;
        agents.assign();
        Ok(agents)
    }

    fn start_on(
        &mut self,
        hosts: &[String],
        program: Program,
        mut progress: impl FnMut(Progress),
    ) -> Result<(), ConnectError> {
        let program = Arc::new(program);
        let mut report = |agents: &Self| progress(agents.progress(hosts.len()));
        match self.route.via.clone() {
            Via::Shell(shell) => {
                make_room_for_shells(hosts.len())?;
                let connect = |host: &String| Connection::by_shell(&shell, host, &program);
                let started = self.start(hosts.iter().map(connect), &mut report);
                started.map_err(|error| ConnectError::CannotRun(shell.program, error))?;
            }
            Via::Slurm { job } => {
                let refused = |reason| ConnectError::Refused(job, reason);
                let mut hosts = hosts.to_vec();
                // Each attempt has fewer hosts, and those have just answered.
                while !hosts.is_empty() {
                    let parts = slurm::divide(job, &hosts).map_err(|it| refused(it.to_string()))?;
                    let connect =
                        |(part, its): &(_, Vec<_>)| Connection::by_srun(*part, its, &program);
                    let started = self.start(parts.iter().map(connect), &mut report);
                    hosts = started.map_err(|error| ConnectError::CannotRun(SRUN.into(), error))?;
                    if let Some(reason) = self.connections.iter().find_map(Connection::refusal) {
                        return Err(refused(reason));
                    }
                }
            }
        }
        Ok(())
    }

    /// Gives the hosts that answered, but were held up by others on their connection.
    fn start(
        &mut self,
        mut waiting: impl ExactSizeIterator<Item = io::Result<Connection>>,
        report: &mut impl FnMut(&Self),
    ) -> io::Result<Vec<String>> {
        let mut held_up = Vec::new();
        let (mut shown, mut last_success) = (None, Instant::now());
        loop {
            let starting = self.starting().count();
            if starting == 0 && waiting.len() == 0 {
                return Ok(held_up);
            }
            for connection in waiting.by_ref().take(MOST_SHELLS_STARTING - starting) {
                self.connections.push(connection?);
            }
            self.advance(TICK);
            let Timeouts { silence, start, .. } = self.timeouts;
            let is_overdue = last_success.elapsed() > start;
            for connection in self.starting() {
                let reason = match connection.silence() {
                    _ if connection.link.has_ended() => "the connection failed".to_owned(),
                    quiet if quiet > silence => no_answer_in(silence),
                    _ if is_overdue => format!("no agent started within {start:.0?}"),
                    _ => continue,
                };
                held_up.extend(connection.withdraw_greeted());
                connection.lose(Peer::is_starting, &reason);
            }
            self.close_unused();
            let now = self.progress(0);
            if now.reached > shown.map_or(0, |it: Progress| it.reached) {
                last_success = Instant::now();
            }
            if shown.replace(now) != Some(now) {
                report(self);
            }
        }
    }

    fn starting(&mut self) -> impl Iterator<Item = &mut Connection> {
        self.connections.iter_mut().filter(|it| it.is_starting())
    }

    fn peers(&self) -> impl Iterator<Item = (PeerId, &Peer)> {
        (0..)
            .zip(&self.connections)
            .flat_map(|(index, connection)| {
                let peers = connection.peers.iter().enumerate();
                peers.map(move |(place, peer)| ((index, place), peer))
            })
    }

    fn progress(&self, total: usize) -> Progress {
        let count = |is: fn(&Peer) -> bool| self.peers().filter(|(_, peer)| is(peer)).count();
        Progress {
            reached: count(Peer::is_ready),
            failed: count(|peer| matches!(peer.state, State::Lost(_))),
            total,
        }
    }

    fn advance(&mut self, longest: Duration) {
        let are_ready = link::wait(self.connections.iter().map(|it| &it.link), longest);
        for (connection, _) in self.connections.iter_mut().zip(are_ready).filter(|it| it.1) {
            connection.advance();
            if connection.link.has_ended() {
                connection.lose(Peer::is_ready, "the connection was lost");
            }
        }
    }

    fn close_unused(&mut self) {
        for connection in &mut self.connections {
            if !connection.is_starting() && !connection.peers.iter().any(Peer::is_ready) {
                connection.link.terminate();
            }
        }
    }

    /// Leaves one agent at work on each host but ours.
    fn assign(&mut self) {
        let here = AgentId::own().host;
        let (mut hosts, mut spare) = (HashSet::from([here.clone()]), Vec::new());
        for peer in self.connections.iter_mut().flat_map(|it| &mut it.peers) {
            if let State::Ready(id) = &peer.state
                && !hosts.insert(id.host.clone())
            {
                spare.push(id.clone());
                peer.state = State::Spare;
            }
        }
        self.includes_this_host |= spare.iter().any(|id| id.host == here);
        let selector = self.route.selector.clone();
        self.close_unused();
        self.broadcast(Request::Assign { selector, spare });
    }

    fn broadcast(&mut self, request: Request) {
        self.number += 1;
        self.sent = Instant::now();
        let mut line = serde_json::to_vec(&Numbered(self.number, request))
            .expect("a request has nothing that JSON cannot hold");
        line.push(b'\n');
        for connection in &mut self.connections {
            connection.link.send(line.clone());
        }
    }

    fn readmit(&mut self) {
        self.advance(Duration::ZERO);
        let connections = &mut self.connections;
        (self.late).retain(|&(connection, peer)| {
            connections[connection].peers[peer].answer.take().is_none()
        });
    }

    pub fn send(&mut self, step: Step, worlds: &Worlds) {
        // A host that misses one step of an inspection has no part in the later ones.
        if step.is_first() {
            self.readmit();
        }
        self.broadcast(Request::Step(step, worlds.clone()));
    }

    /// The answers to the latest step, with their hosts.
    pub fn gather(&mut self) -> Vec<(String, Answer)> {
        let (answers, late) = self.await_answers(self.timeouts.step);
        self.late.extend(late);
        answers
    }

    /// The same, if the job's end leaves little time. To miss that is not held against a host.
    pub fn gather_within(&mut self, limit: Duration) -> Vec<(String, Answer)> {
        self.await_answers(limit).0
    }

    /// Also gives the peers that did not answer.
    fn await_answers(&mut self, limit: Duration) -> (Vec<(String, Answer)>, Vec<PeerId>) {
        let expected = (self.peers()).filter(|(id, it)| it.is_ready() && !self.late.contains(id));
        let mut awaited: Vec<PeerId> = expected.map(|(id, _)| id).collect();
        let half = awaited.len().div_ceil(2);
        let mut limit = limit.max(2 * self.sent.elapsed());
        let mut answers = Vec::new();
        while !awaited.is_empty() && self.sent.elapsed() < limit {
            self.advance(TICK);
            let had_half = answers.len() >= half;
            awaited.retain(|&(connection, peer)| {
                let peer = &mut self.connections[connection].peers[peer];
                match peer.answer.take() {
                    Some(Numbered(number, answer)) if number == self.number => {
                        answers.push(((connection, peer.host.clone()), answer));
                        false
                    }
                    _ => peer.is_ready(),
                }
            });
            if !had_half && answers.len() >= half && half > 1 {
                limit = limit.max(2 * self.sent.elapsed());
            }
        }
        self.close_unused();
        answers.sort_by(|(a, _), (b, _)| a.cmp(b));
        let named = answers.into_iter();
        let named = named.map(|((_, host), answer)| (host, answer));
        (named.collect(), awaited)
    }

    /// The hosts that have given no usable answer, each with the reason.
    pub fn failures(&self) -> impl Iterator<Item = (&str, String)> {
        self.peers().filter_map(|(id, peer)| {
            let reason = match (&peer.state, self.connections[id.0].complaint(id.1)) {
                (State::Lost(reason), Some(complaint)) => format!("{reason}: {complaint}"),
                (State::Lost(reason), None) => reason.clone(),
                _ if self.late.contains(&id) => no_answer_in(self.timeouts.step),
                _ => return None,
            };
            Some((peer.host.as_str(), reason))
        })
    }
}

impl Drop for Agents {
    fn drop(&mut self) {
        link::close(self.connections.iter_mut().map(|it| &mut it.link).collect());
    }
}

fn no_answer_in(time: Duration) -> String {
    format!("it was silent for {time:.0?}")
}

fn make_room_for_shells(count: usize) -> Result<(), ConnectError> {
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE).map_err(io::Error::from)?;
    let room = hard.saturating_sub(OTHER_DESCRIPTORS) / DESCRIPTORS_PER_SHELL;
    let most = MOST_SHELLS.min(room as usize).max(MOST_SHELLS_STARTING);
    if count > most {
        return Err(ConnectError::TooManyHosts { count, most });
    }
    let needed = hard.min(OTHER_DESCRIPTORS + DESCRIPTORS_PER_SHELL * count as u64);
    if needed > soft {
        setrlimit(Resource::RLIMIT_NOFILE, needed, hard).map_err(io::Error::from)?;
    }
    Ok(())
}
