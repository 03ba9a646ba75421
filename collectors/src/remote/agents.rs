//! All the agents of a job: starts them, and puts each request to all of them at once.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::sys::resource::{Resource, getrlimit, setrlimit};

use super::bootstrap::Program;
use super::connection::{Call, Peer, State};
use super::protocol::{Answer, Numbered, Request, Seat, Step};
use super::{ConnectError, Progress, Via, link};
use crate::discovery::Selector;

/// Each is a process of ours with three pipes, open for as long as the job is watched.
const MOST_SHELLS: usize = 1024;
const MOST_SHELLS_STARTING: usize = 64;
const DESCRIPTORS_PER_SHELL: u64 = 3;

/// For inspecting the ranks on this host.
const OTHER_DESCRIPTORS: u64 = 512;

const TICK: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
pub(super) struct Patience {
    /// With a connection on which nothing happens while it starts.
    pub silence: Duration,
    /// With all that are still starting, counted from when an agent last became ready.
    pub start: Duration,
    /// With a step. If half the hosts need more than half of it, the rest get twice their time.
    pub step: Duration,
}

impl Default for Patience {
    fn default() -> Self {
        Self {
            silence: Duration::from_secs(8),
            start: Duration::from_secs(20),
            step: Duration::from_secs(15),
        }
    }
}

/// The indexes of a call and of one of its peers.
type PeerId = (usize, usize);

pub(super) struct Fleet {
    calls: Vec<Call>,
    patience: Patience,
    /// Of the latest request.
    number: u64,
    sent: Instant,
    /// Peers that missed a step. None is waited for again before it has been heard from.
    late: HashSet<PeerId>,
}

impl Fleet {
    pub fn new(patience: Patience) -> Self {
        Self {
            calls: Vec::new(),
            patience,
            number: 0,
            sent: Instant::now(),
            late: HashSet::new(),
        }
    }

    pub fn connect(
        &mut self,
        hosts: &[String],
        via: &Via,
        program: Program,
        mut progress: impl FnMut(Progress),
    ) -> Result<(), ConnectError> {
        let program = Arc::new(program);
        let cannot_run = |name: &str, error| ConnectError::CannotRun(name.to_owned(), error);
        let mut report = |fleet: &Self| progress(fleet.progress(hosts.len()));
        match via {
            Via::Shell(words) => {
                let shell = words.split_first().ok_or(ConnectError::NoShell)?;
                make_room_for_shells(hosts.len())?;
                let call = |host: &String| {
                    Call::by_shell(shell, host, &program).map_err(|it| cannot_run(shell.0, it))
                };
                self.start(hosts.iter().map(call), &mut report).map(drop)
            }
            &Via::Slurm { job } => {
                let call = |hosts: &[String]| {
                    Call::by_srun(job, hosts, &program).map_err(|it| cannot_run("srun", it))
                };
                let mut hosts = hosts.to_vec();
                // Each attempt has fewer hosts, and those have just answered.
                while !hosts.is_empty() {
                    hosts = self.start([call(&hosts)].into_iter(), &mut report)?;
                }
                Ok(())
            }
        }
    }

    /// Gives the hosts that answered, but were held up by others on their connection.
    fn start(
        &mut self,
        mut waiting: impl ExactSizeIterator<Item = Result<Call, ConnectError>>,
        report: &mut impl FnMut(&Self),
    ) -> Result<Vec<String>, ConnectError> {
        let mut held_up = Vec::new();
        let (mut shown, mut last_success) = (None, Instant::now());
        loop {
            let starting = self.calls.iter().filter(|call| call.is_starting()).count();
            if starting == 0 && waiting.len() == 0 {
                return Ok(held_up);
            }
            for call in waiting.by_ref().take(MOST_SHELLS_STARTING - starting) {
                self.calls.push(call?);
            }
            self.advance(TICK);
            let Patience { silence, start, .. } = self.patience;
            let is_overdue = last_success.elapsed() > start;
            for call in self.calls.iter_mut().filter(|call| call.is_starting()) {
                let reason = match call.silence() {
                    _ if call.link.has_ended() => "the connection failed".to_owned(),
                    quiet if quiet > silence => no_answer_in(silence),
                    _ if is_overdue => format!("no agent started within {start:.0?}"),
                    _ => continue,
                };
                held_up.extend(call.withdraw_greeted());
                call.lose(Peer::is_starting, &reason);
            }
            self.end_useless_calls();
            let now = self.progress(0);
            if now.reached > shown.map_or(0, |it: Progress| it.reached) {
                last_success = Instant::now();
            }
            if shown.replace(now) != Some(now) {
                report(self);
            }
        }
    }

    fn peers(&self) -> impl Iterator<Item = (PeerId, &Peer)> {
        self.calls.iter().enumerate().flat_map(|(index, call)| {
            let peers = call.peers.iter().enumerate();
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
        let are_ready = link::wait(self.calls.iter().map(|call| &call.link), longest);
        for (call, _) in self.calls.iter_mut().zip(are_ready).filter(|it| it.1) {
            call.advance();
            if call.link.has_ended() {
                call.lose(Peer::is_ready, "the connection was lost");
            }
        }
    }

    fn end_useless_calls(&mut self) {
        for call in &mut self.calls {
            if !call.is_starting() && !call.peers.iter().any(Peer::is_ready) {
                call.link.terminate();
            }
        }
    }

    /// Leaves one agent at work in each place but ours. Tells whether any was in ours.
    pub fn assign(&mut self, selector: &Selector) -> bool {
        let here = Seat::own().place;
        let (mut places, mut spare) = (HashSet::from([here.clone()]), Vec::new());
        for peer in self.calls.iter_mut().flat_map(|call| &mut call.peers) {
            if let State::Ready(seat) = &peer.state
                && !places.insert(seat.place.clone())
            {
                spare.push(seat.clone());
                peer.state = State::Spare;
            }
        }
        let is_here = spare.iter().any(|seat| seat.place == here);
        let selector = selector.clone();
        self.end_useless_calls();
        self.broadcast(Request::Assign { selector, spare });
        is_here
    }

    fn broadcast(&mut self, request: Request) {
        self.number += 1;
        self.sent = Instant::now();
        let mut line = serde_json::to_vec(&Numbered(self.number, request))
            .expect("a request has nothing that JSON cannot hold");
        line.push(b'\n');
        let line: Arc<[u8]> = line.into();
        for call in &mut self.calls {
            call.link.send(line.clone());
        }
    }

    /// To be called before a first step only: who misses one has no part in the later ones.
    pub fn readmit(&mut self) {
        self.advance(Duration::ZERO);
        let calls = &mut self.calls;
        (self.late).retain(|&(call, peer)| calls[call].peers[peer].answer.take().is_none());
    }

    pub fn send(&mut self, step: Step) {
        self.broadcast(Request::Step(step));
    }

    /// The answers to the latest step, with their hosts.
    pub fn gather(&mut self) -> Vec<(String, Answer)> {
        let expected = (self.peers()).filter(|(id, it)| it.is_ready() && !self.late.contains(id));
        let mut awaited: Vec<PeerId> = expected.map(|(id, _)| id).collect();
        let half = awaited.len().div_ceil(2);
        let mut limit = self.patience.step.max(2 * self.sent.elapsed());
        let mut answers = Vec::new();
        while !awaited.is_empty() && self.sent.elapsed() < limit {
            self.advance(TICK);
            let had_half = answers.len() >= half;
            awaited.retain(|&(call, peer)| {
                let peer = &mut self.calls[call].peers[peer];
                match peer.answer.take() {
                    Some(Numbered(number, answer)) if number == self.number => {
                        answers.push(((call, peer.host.clone()), answer));
                        false
                    }
                    _ => peer.is_ready(),
                }
            });
            if !had_half && answers.len() >= half && half > 1 {
                limit = limit.max(2 * self.sent.elapsed());
            }
        }
        self.late.extend(awaited);
        self.end_useless_calls();
        answers.sort_by(|(a, _), (b, _)| a.cmp(b));
        let named = answers.into_iter();
        named.map(|((_, host), answer)| (host, answer)).collect()
    }

    /// The hosts that have given no usable answer, each with the reason.
    pub fn absentees(&self) -> impl Iterator<Item = (&str, String)> {
        self.peers().filter_map(|(id, peer)| {
            let reason = match (&peer.state, self.calls[id.0].complaint(id.1)) {
                (State::Lost(reason), Some(complaint)) => format!("{reason}: {complaint}"),
                (State::Lost(reason), None) => reason.clone(),
                _ if self.late.contains(&id) => no_answer_in(self.patience.step),
                _ => return None,
            };
            Some((peer.host.as_str(), reason))
        })
    }
}

impl Drop for Fleet {
    fn drop(&mut self) {
        link::close(self.calls.iter_mut().map(|call| &mut call.link).collect());
    }
}

fn no_answer_in(time: Duration) -> String {
    format!("it was silent for {time:.0?}")
}

fn make_room_for_shells(count: usize) -> Result<(), ConnectError> {
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE).map_err(std::io::Error::from)?;
    let room = hard.saturating_sub(OTHER_DESCRIPTORS) / DESCRIPTORS_PER_SHELL;
    let most = MOST_SHELLS.min(room as usize).max(MOST_SHELLS_STARTING);
    if count > most {
        return Err(ConnectError::TooManyHosts { count, most });
    }
    let needed = hard.min(OTHER_DESCRIPTORS + DESCRIPTORS_PER_SHELL * count as u64);
    if needed > soft {
        setrlimit(Resource::RLIMIT_NOFILE, needed, hard).map_err(std::io::Error::from)?;
    }
    Ok(())
}
