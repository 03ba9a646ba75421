//! Builds a snapshot from a sketch. Each line is `comm NAME RANKS`, `spawned RANKS` or
//! `RANKS: CLAUSE; CLAUSE…`:
//!
//! ```text
//! comm left 0-1
//! 0: Waitall from 3 tag 7, to +1 on left; at main:20 exchange:14; holds from 3 tag 8
//! 1-3: Bcast on world root 0 number 5; unsettled
//! ```
//!
//! A capitalized clause is the thread's MPI call, and `worker` or `helper` starts another thread.
//! Unless the sketch says otherwise, threads are settled and all was read, the job is on one host,
//! and a pending send that no receive fits has been announced to its receiver.

mod history;
mod partners;

use snapshot::*;

pub fn sketch(text: &str) -> Snapshot {
    let lines = || text.lines().map(str::trim).filter(|line| !line.is_empty());
    let described = || lines().filter_map(|line| line.split_once(':'));
    let last = described().filter_map(|(ranks, _)| set(ranks).last()).max();
    let size = last.map_or(0, |rank| rank.0 + 1);
    let mut job = Sketch {
        builder: SnapshotBuilder::default(),
        comms: Vec::new(),
        size,
    };
    job.declare("world", "MPI_COMM_WORLD", RankSet::world(size));
    for line in lines().filter_map(|line| line.strip_prefix("comm ")) {
        let (name, members) = line.split_once(' ').unwrap();
        job.declare(name, name, set(members));
    }
    for (ranks, clauses) in described().filter(|(_, clauses)| clauses.trim() != "missing") {
        set(ranks).iter().for_each(|rank| job.rank(rank, clauses));
    }
    let spawned = lines().filter_map(|line| line.strip_prefix("spawned "));
    let mut snapshot = job.builder.finish(Job {
        size,
        spawned: spawned.map(set).collect(),
        ..Job::default()
    });
    let backlogged = described().filter(|(_, clauses)| has(clauses, "backlogged"));
    let backlogged = backlogged.flat_map(|(ranks, _)| set(ranks).iter().collect::<Vec<_>>());
    snapshot.backlogs.extend(backlogged.map(|rank| Backlog {
        rank,
        destination: "192.0.2.2".into(),
        bytes: 40,
    }));
    for (ranks, _) in described().filter(|(_, clauses)| !has(clauses, "unannounced")) {
        set(ranks)
            .iter()
            .for_each(|rank| announce_sends(&mut snapshot, rank));
    }
    snapshot
}

fn announce_sends(snapshot: &mut Snapshot, sender: Rank) {
    let state = snapshot
        .rank(sender)
        .and_then(|it| Some(it.mpi.as_ref()?.of(sender)));
    for request in state.into_iter().flat_map(|it| it.requests) {
        let Operation::Send(sent, _) = request.operation else {
            continue;
        };
        let is_receiver = |it: &&mut RankState| sent.peer == Peer::Rank(it.rank);
        let receiver = snapshot.ranks.iter_mut().find(is_receiver);
        let Some((to, Some(shared))) = receiver.map(|it| (it.rank, &mut it.mpi)) else {
            continue;
        };
        let mut receiver = shared.of(to);
        let envelope = Envelope {
            peer: Peer::Rank(sender),
            ..sent
        };
        let fits = |it: &Request| {
            matches!(it.operation, Operation::Receive(it) if it.comm == sent.comm
                && [Peer::Any, envelope.peer].contains(&it.peer)
                && [Tag::Any, sent.tag].contains(&it.tag))
        };
        let is_exact = request.certainty == Certainty::Exact && sent.tag != Tag::Unknown;
        if let Some(messages) = &mut receiver.unexpected
            && is_exact
            && !request.matched
            && !receiver.requests.iter().any(fits)
            && messages.iter().all(|it| it.envelope != envelope)
        {
            messages.push(Message {
                envelope,
                internal: request.internal,
                eager: false,
            });
        }
        *shared = receiver.into();
    }
}

fn set(text: &str) -> RankSet {
    text.parse().unwrap()
}

/// The word after `key`.
fn value<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    text.split(' ').skip_while(|word| *word != key).nth(1)
}

fn has(text: &str, flag: &str) -> bool {
    text.split(' ').any(|word| word == flag)
}

fn certainty(text: &str, flag: &str) -> Certainty {
    match has(text, flag) {
        true => Certainty::Inferred,
        false => Certainty::Exact,
    }
}

fn thread(role: Role) -> Thread {
    Thread {
        circumstances: Vec::new(),
        also_seen: Vec::new(),
        tid: Tid(1),
        role,
        stack: None,
        activity: Activity::Computing,
        motion: Motion::Unproved(Doubt::NotBlocked),
    }
}

struct Sketch {
    builder: SnapshotBuilder,
    comms: Vec<String>,
    size: u32,
}

impl Sketch {
    fn declare(&mut self, key: &str, name: &str, members: RankSet) {
        self.builder.communicator(Communicator {
            context: self.comms.len() as u64,
            members,
            name: Some(name.into()),
            ..Communicator::default()
        });
        self.comms.push(key.into());
    }

    fn comm(&self, text: &str) -> Option<CommId> {
        let name = value(text, "on").unwrap_or("world");
        let known = self.comms.iter().position(|known| known == name);
        assert!(known.is_some() || name == "?", "no communicator {name}");
        known.map(|index| CommId(index as u32))
    }

    fn rank(&mut self, rank: Rank, clauses: &str) {
        let mut mpi = MpiState {
            thread_level: Some(ThreadLevel::Single),
            requests_complete: true,
            unexpected: Some(Vec::new()),
            tallies: Some(Vec::new()),
            ..MpiState::default()
        };
        let (mut threads, mut host) = (vec![thread(Role::Main)], "node0");
        for clause in clauses.split(';').map(str::trim) {
            let (word, rest) = clause.split_once(' ').unwrap_or((clause, ""));
            let number = |key| value(clause, key).map_or(0, |n| n.parse::<u16>().unwrap());
            let current = threads.last_mut().unwrap();
            match word {
                _ if has(history::WORDS, word) => self.note(rank, clause, &mut mpi),
                "worker" => threads.push(thread(Role::Worker)),
                "helper" => threads.push(thread(Role::Helper)),
                "computing" | "stopped" | "progressed" | "backlogged" | "unannounced" => {}
                "host" => host = rest,
                "untallied" => mpi.tallies = None,
                "tallied" => mpi.tallied.extend(self.comm(rest)),
                "handles_errors" => mpi.handles_errors = true,
                "may_revoke" => mpi.may_revoke = true,
                "sleeping" => current.activity = Activity::System(SystemWait::Sleep.into()),
                "polls" => current.circumstances.push(Circumstance::Polling {
                    call: format!("MPI_{rest}"),
                }),
                "moved" => current.motion = Motion::Moved,
                "unsettled" => current.motion = Motion::Unproved(Doubt::MayBeAnotherCall),
                "at" => current.stack = Some(self.stack(rank, rest, current.activity.call())),
                "also" => current.also_seen.push(Sighting {
                    stack: self.stack(rank, rest, None),
                    call: None,
                }),
                "multiple" => mpi.thread_level = Some(ThreadLevel::Multiple),
                "incomplete" => mpi.requests_complete = false,
                "resting" => (mpi.at_rest, mpi.requests_complete) = (true, false),
                "neighbours" => mpi.neighbours.push(self.neighbours(rest)),
                "posted" => _ = self.post(rank, rest, &mut mpi),
                "holds" => mpi.unexpected.get_or_insert_default().push(Message {
                    envelope: self.envelope(rank, rest),
                    internal: has(rest, "internal"),
                    eager: has(rest, "eager"),
                }),
                "tally" => mpi.tallies.get_or_insert_default().push(Tally {
                    comm: self.comm(rest).unwrap(),
                    peer: Rank(number("tally").into()),
                    sent: number("sent"),
                    arrived: number("arrived"),
                }),
                "entered" => {
                    let count = (self.comm(rest).unwrap(), number("entered").into());
                    mpi.collectives_entered.get_or_insert_default().push(count);
                }
                call => {
                    assert!(call.starts_with(char::is_uppercase), "what is {call}?");
                    current.activity = Activity::Mpi(self.call(rank, call, rest, &mut mpi).into());
                    current.motion = Motion::Settled;
                }
            }
        }
        let says = |flag| clauses.split(';').any(|clause| clause.trim() == flag);
        self.builder.rank(RankState::new(
            rank,
            host.into(),
            Pid(1),
            Record {
                condition: match says("stopped") {
                    true => Condition::Stopped,
                    false => Condition::Alive,
                },
                progressed: says("progressed"),
                threads,
                mpi: Some(mpi.into()),
            },
        ));
    }

    fn call(&self, rank: Rank, name: &str, text: &str, mpi: &mut MpiState) -> Call {
        let wait = match name {
            _ if text == "?" => Wait::Unknown,
            _ if text == "epoch" => Wait::Epoch(0),
            "Waitany" => Wait::Any(self.post(rank, text, mpi)),
            "Send" | "Recv" | "Sendrecv" | "Probe" | "Wait" | "Waitall" => {
                Wait::All(self.post(rank, text, mpi))
            }
            _ if text.starts_with("to ") => Wait::All(self.post(rank, text, mpi)),
            _ => Wait::Collective(self.collective(text)),
        };
        Call {
            name: format!("MPI_{name}"),
            wait,
            certainty: certainty(text, "guessed"),
        }
    }

    fn collective(&self, text: &str) -> Collective {
        Collective {
            comm: self.comm(text),
            sequence: value(text, "number").map(|number| number.parse().unwrap()),
            root: value(text, "root").map(|root| Rank(root.parse().unwrap())),
            steps: Vec::new(),
            in_shared_memory: has(text, "spinning"),
            partners: self.partners(text),
        }
    }

    fn post(&self, rank: Rank, requests: &str, mpi: &mut MpiState) -> Vec<RequestId> {
        let post = |text: &str| {
            let operation = match text.split(' ').next().unwrap() {
                "to" => Operation::Send(self.envelope(rank, text), SendMode::Standard),
                "from" if has(text, "probe") => Operation::Probe(self.envelope(rank, text)),
                "from" => Operation::Receive(self.envelope(rank, text)),
                "other" => Operation::Other,
                name => {
                    Operation::Collective(Some(format!("MPI_{name}")), self.collective(text).into())
                }
            };
            mpi.requests.push(Request {
                operation,
                certainty: certainty(text, "inferred"),
                internal: has(text, "internal"),
                matched: has(text, "matched"),
                unmatched: false,
                posted_at: None,
            });
            RequestId(mpi.requests.len() as u32 - 1)
        };
        requests.split(", ").map(post).collect()
    }

    fn envelope(&self, rank: Rank, text: &str) -> Envelope {
        let peer = match value(text, "from").or(value(text, "to")).unwrap() {
            "any" => Peer::Any,
            "?" => Peer::Unknown,
            "outside" => Peer::Outsider,
            offset if offset.starts_with(['+', '-']) => {
                let peer = i64::from(rank.0) + offset.parse::<i64>().unwrap();
                Peer::Rank(Rank(peer.rem_euclid(self.size.into()) as u32))
            }
            peer => Peer::Rank(Rank(peer.parse().unwrap())),
        };
        let tag = match value(text, "tag").unwrap_or("0") {
            "any" => Tag::Any,
            "?" => Tag::Unknown,
            "rank" => Tag::Value(rank.0 as i32),
            tag => Tag::Value(tag.parse().unwrap()),
        };
        Envelope {
            comm: self.comm(text),
            peer,
            tag,
            bytes: value(text, "bytes").map(|bytes| bytes.parse().unwrap()),
        }
    }

    /// The user's `function:line` frames, between the C library's and the MPI library's. Ranks
    /// spin at different places inside the latter. A bare name is an MPI call that has called
    /// back, `function:lib` is a library's, and a leading `...` stands for lost frames.
    fn stack(&mut self, rank: Rank, path: &str, call: Option<&Call>) -> StackId {
        let library = |function: &str, owner| Frame {
            function: Some(function.into()),
            owner,
            ..Frame::default()
        };
        let mut frames = vec![library("__libc_start_main", Owner::System)];
        frames.extend(path.trim_start_matches("... ").split(' ').map(|place| {
            let Some((function, line)) = place.rsplit_once(':') else {
                return library(&format!("PMPI_{place}"), Owner::Mpi);
            };
            Frame {
                module: Some("/bin/app".into()),
                file: (line != "lib").then(|| "/src/app.c".into()),
                line: line.parse().ok(),
                library: line == "lib",
                ..library(function, Owner::User)
            }
        }));
        if let Some(call) = call.filter(|call| !has(path, &call.name["MPI_".len()..])) {
            frames.push(library(&format!("P{}", call.name), Owner::Mpi));
            frames.push(library(&format!("poll_{}", rank.0 % 2), Owner::User));
        }
        let frames = frames.into_iter().map(|f| self.builder.frame(f)).collect();
        self.builder.stack(Stack {
            frames,
            truncated: path.starts_with("..."),
        })
    }
}
