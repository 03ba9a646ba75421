//! One connection and the agents behind it: one for ssh, and all of them for srun.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::bootstrap::{Program, ScriptMessage};
use super::commands;
use super::frame::{self, Deframer};
use super::link::Link;
use super::protocol::{AgentId, Answer, Numbered, Reply};
use crate::route::Shell;
use crate::slurm::Part;

const LONGEST_LINE: usize = 64 << 10;
const LONGEST_COMPLAINT: usize = 200;
const GARBAGE: &str = "its answer made no sense";

/// Shorter than our own timeout, so that a step that Slurm holds back is not taken for dead nodes.
const SECONDS_IN_QUEUE: &str = "5";

pub(super) struct Connection {
    pub link: Link,
    pub peers: Vec<Peer>,
    /// Only for srun.
    labels: Option<Labels>,
    program: Arc<Program>,
    has_sent_order: bool,
    last_heard: Instant,
}

/// srun numbers its tasks in an order of its own, so each says which host it is on.
struct Labels {
    peer_of_name: HashMap<String, usize>,
    peer_of_task: Vec<Option<usize>>,
    unfinished_line: Vec<u8>,
}

pub(super) struct Peer {
    pub host: String,
    pub state: State,
    /// The latest that came, with the number of its request.
    pub answer: Option<Numbered<Answer>>,
    /// The output of the task with this peer's index, which under srun may be another peer's.
    deframer: Deframer,
}

#[derive(PartialEq, Eq)]
pub(super) enum State {
    Connecting,
    Greeted {
        has_agent: bool,
    },
    Ready(AgentId),
    /// Its host is looked after under another name.
    Spare,
    Lost(String),
}

impl Peer {
    pub fn is_starting(&self) -> bool {
        matches!(self.state, State::Connecting | State::Greeted { .. })
    }

    pub fn is_ready(&self) -> bool {
        matches!(self.state, State::Ready(_))
    }
}

impl Connection {
    pub fn by_shell(shell: &Shell, host: &str, program: &Arc<Program>) -> io::Result<Self> {
        // The script follows on stdin, so the login shell sees none of it.
        let mut link = Link::start(commands::remote_shell(shell, host, "sh"))?;
        link.send(program.script().into_bytes());
        Ok(Self::new(link, &[host.to_owned()], None, program))
    }

    pub fn by_srun(part: Part, hosts: &[String], program: &Arc<Program>) -> io::Result<Self> {
        let mut srun = commands::srun_in(part, hosts.len(), hosts, &program.script());
        srun.env("SLURM_IMMEDIATE", SECONDS_IN_QUEUE);
        let link = Link::start(srun)?;
        let labels = Labels {
            peer_of_name: hosts.iter().cloned().zip(0..).collect(),
            peer_of_task: vec![None; hosts.len()],
            unfinished_line: Vec::new(),
        };
        Ok(Self::new(link, hosts, Some(labels), program))
    }

    fn new(link: Link, hosts: &[String], labels: Option<Labels>, program: &Arc<Program>) -> Self {
        let peer = |host: &String| Peer {
            host: host.clone(),
            state: State::Connecting,
            answer: None,
            deframer: Deframer::default(),
        };
        Self {
            link,
            peers: hosts.iter().map(peer).collect(),
            labels,
            program: program.clone(),
            has_sent_order: false,
            last_heard: Instant::now(),
        }
    }

    pub fn is_starting(&self) -> bool {
        self.peers.iter().any(Peer::is_starting)
    }

    /// For how long nothing has happened that brings an agent nearer.
    pub fn silence(&self) -> Duration {
        self.last_heard.max(self.link.last_written).elapsed()
    }

    /// Takes in what has come, and starts the agents once all hosts have greeted.
    pub fn advance(&mut self) {
        let received = self.link.exchange();
        match &mut self.labels {
            None => self.hear(0, &received),
            Some(labels) => {
                let mut text = std::mem::take(&mut labels.unfinished_line);
                text.extend(received);
                let mut lines = text.split(|&byte| byte == b'\n');
                let rest = lines.next_back().filter(|it| it.len() < LONGEST_LINE);
                labels.unfinished_line = rest.unwrap_or_default().to_vec();
                for (task, bytes) in lines.filter_map(frame::unlabel) {
                    self.hear(task, bytes);
                }
            }
        }
        let has = |state| self.peers.iter().any(|peer| peer.state == state);
        if !self.has_sent_order && !has(State::Connecting) {
            let order = self.program.order(has(State::Greeted { has_agent: false }));
            order.into_iter().for_each(|bytes| self.link.send(bytes));
            self.has_sent_order = true;
        }
    }

    fn hear(&mut self, task: usize, bytes: &[u8]) {
        let Some(peer) = self.peers.get_mut(task) else {
            return;
        };
        match peer.deframer.feed(bytes) {
            Ok(bodies) => bodies.iter().for_each(|body| self.hear_frame(task, body)),
            Err(frame::Flood) => self.lose_task(task, GARBAGE.to_owned()),
        }
    }

    fn peer_of(&mut self, task: usize) -> Option<&mut Peer> {
        let labels = self.labels.as_ref();
        let index = labels.map_or(Some(task), |labels| labels.peer_of_task[task])?;
        Some(&mut self.peers[index]).filter(|peer| peer.is_starting() || peer.is_ready())
    }

    fn lose_task(&mut self, task: usize, reason: String) {
        if let Some(peer) = self.peer_of(task) {
            peer.state = State::Lost(reason);
        }
    }

    fn hear_frame(&mut self, task: usize, body: &[u8]) {
        let message = ScriptMessage::parse(body);
        if let (Some(ScriptMessage::Greeting { name, .. }), Some(labels)) =
            (&message, &mut self.labels)
        {
            let peer = &mut labels.peer_of_task[task];
            *peer = peer.or_else(|| labels.peer_of_name.remove(*name));
        }
        let program = self.program.clone();
        let Some(peer) = self.peer_of(task) else {
            return;
        };
        peer.state = match (message, &peer.state) {
            (Some(ScriptMessage::Greeting { has_agent, .. }), State::Connecting) => {
                State::Greeted { has_agent }
            }
            (Some(ScriptMessage::Ended), _) => State::Lost("its agent ended".to_owned()),
            (_, state) => match (frame::decode(body), state) {
                (Some(Numbered(_, Reply::Hello { build, id })), State::Greeted { .. }) => {
                    match build == program.build {
                        true => State::Ready(id),
                        false => State::Lost("its agent is another build".to_owned()),
                    }
                }
                (Some(Numbered(number, Reply::Answer(answer))), State::Ready(_)) => {
                    peer.answer = Some(Numbered(number, answer));
                    return;
                }
                _ => State::Lost(GARBAGE.to_owned()),
            },
        };
        self.last_heard = Instant::now();
    }

    /// Gives up the peers that are still of use and that `which` picks.
    pub fn lose(&mut self, which: impl Fn(&Peer) -> bool, reason: &str) {
        for peer in &mut self.peers {
            if (peer.is_starting() || peer.is_ready()) && which(peer) {
                peer.state = State::Lost(reason.to_owned());
            }
        }
    }

    /// The hosts to call again: srun ends the whole step if it fails to start on one.
    pub fn withdraw_greeted(&mut self) -> Vec<String> {
        let is_held_up = self.labels.is_some() && !self.has_sent_order;
        let peers = self.peers.iter_mut();
        let greeted = peers.filter(|it| is_held_up && matches!(it.state, State::Greeted { .. }));
        let withdraw = |peer: &mut Peer| {
            peer.state = State::Spare;
            peer.host.clone()
        };
        greeted.map(withdraw).collect()
    }

    /// The last thing that the peer, or else the connection, said on stderr.
    pub fn complaint(&self, index: usize) -> Option<String> {
        let mut lines = self.link.complaints();
        let line = match &self.labels {
            None => lines.next(),
            Some(labels) => {
                let is_its = |task| labels.peer_of_task.get(task) == Some(&Some(index));
                let mut labelled = lines.filter_map(frame::unlabel);
                let own = labelled.find_map(|(task, text)| is_its(task).then_some(text));
                let mut general = self.link.complaints();
                own.or_else(|| general.find(|line| line.starts_with(b"srun: error")))
            }
        };
        line.map(printable)
    }

    /// Why Slurm made no step, if srun has ended without trying any host.
    pub fn refusal(&self) -> Option<String> {
        let labels = self.labels.as_ref().filter(|_| self.link.has_ended())?;
        let has_greeted = labels.peer_of_task.iter().any(Option::is_some);
        (!has_greeted).then(|| refusal_in(self.link.complaints()))?
    }
}

/// `lines` are srun's complaints, latest first.
fn refusal_in<'a>(lines: impl Iterator<Item = &'a [u8]>) -> Option<String> {
    let (mut first_error, mut first_line) = (None, None);
    for line in lines {
        let text = printable(line);
        let is_of_a_node = text.contains("launch failed") || text.contains("failed on node");
        if is_of_a_node || frame::unlabel(line).is_some() {
            return None;
        }
        first_error = (text.split_once("error: ").map(|it| it.1.to_owned())).or(first_error);
        first_line = Some(text);
    }
    first_error.or(first_line)
}

fn printable(line: &[u8]) -> String {
    let text = String::from_utf8_lossy(line);
    let printable = text.chars().filter(|character| !character.is_control());
    printable.take(LONGEST_COMPLAINT).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slurms_refusal_is_told_from_a_nodes_failure() {
        let refusal = |text: &str| refusal_in(text.lines().rev().map(str::as_bytes));
        let expired = "srun: error: Unable to confirm allocation for job 5: Access denied\n\
                       srun: Check SLURM_JOB_ID environment variable.";
        let reason = "Unable to confirm allocation for job 5: Access denied";
        assert_eq!(refusal(expired).unwrap(), reason);
        let too_old = "srun: unrecognized option '--overlap'\nTry \"srun --help\"";
        assert!(refusal(too_old).unwrap().ends_with("'--overlap'"));
        for text in [
            "srun: error: Task launch for StepId=1.2 failed on node n3: Connection refused\n\
             srun: error: Timed out waiting for job step to complete",
            "0: slurmstepd: error: execve(): /bin/sh: Input/output error\nsrun: error: n1: task 0",
            "",
        ] {
            assert_eq!(refusal(text), None, "{text}");
        }
    }
}
