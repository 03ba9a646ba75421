//! The wait-for graph at a size that can be drawn: alike ranks are one node, as is a collective.

use petgraph::graph::NodeIndex;
use petgraph::visit::EdgeRef;
use snapshot::{Operation, Peer, Rank, RankSet, Snapshot, Tag};

use super::diagnosis::Diagnosis;
use super::groups::{Situation, Standing};
use super::traffic::way_to;
use crate::facts::{
    Awaited, CollectiveId, Facts, HashMap, IndexMap, MatchState, Spread, states_of,
};
use crate::proof::{Link, Party, Proof};

/// Up to this many culprits have a node each, so that a cycle among them can be followed.
const SINGLE_CULPRITS: usize = 6;

#[derive(Clone, Debug, Default)]
pub struct Overview {
    /// Culprits first. Every rank is in exactly one [`Actor::Ranks`].
    pub actors: Vec<Actor>,
    pub waits: Vec<Dependency>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Actor {
    /// Ranks whose threads are in the same [`Diagnosis::groups`]. Those that a narrowed diagnosis
    /// leaves out are in none, and their waits are not followed.
    Ranks { ranks: RankSet, groups: Vec<usize> },
    /// A collective, or several of one name that alike ranks are in.
    Collective(Vec<CollectiveId>),
    /// Whichever of these ranks sends first.
    AnyOf(RankSet),
}

/// Some of one actor waits for some of another. Both are indices into [`Overview::actors`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Dependency {
    pub from: usize,
    pub to: usize,
    /// The ranks of `to` that are waited for.
    pub awaited: RankSet,
    /// It is one of several alternatives, any of which would end the wait.
    pub is_alternative: bool,
    /// It is part of a proved deadlock, or leads into one.
    pub is_proved: bool,
    /// The tags of the messages that `from` needs.
    pub receives: Option<Spread<Tag>>,
    /// The tags of the messages that it waits to send.
    pub sends: Option<Spread<Tag>>,
    /// How far each of those messages' peers is from its rank.
    pub offsets: Option<Spread<i64>>,
    /// What it waits for, other than messages.
    pub obstacle: Option<Obstacle>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// Members that are not in the collective.
    Absence,
    /// Another thread of the same rank.
    Thread,
    /// A window's lock or epoch.
    Window,
}

/// `diagnosis` must be that of `snapshot`. Ranks that move are shown to wait for nothing.
pub fn overview(snapshot: &Snapshot, diagnosis: &Diagnosis) -> Overview {
    let proof = diagnosis.analysis.proof(snapshot);
    let graph = &proof.graph;
    let mut builder = Builder {
        facts: diagnosis.analysis.facts(snapshot),
        proof,
        actors: Vec::new(),
        by_place: vec![0; snapshot.ranks.len()],
        unseen: Vec::new(),
        hubs: IndexMap::default(),
        alike_hubs: HashMap::default(),
        waits: IndexMap::default(),
    };
    builder.place_ranks(diagnosis);
    for node in graph.node_indices() {
        if let Party::Thread(rank, _) | Party::Window(rank, _) = graph[node]
            && (builder.proof.is_blocked(node) || !diagnosis.moving.contains(rank))
            && let Some(from) = builder.actor_of(rank)
            && !matches!(&builder.actors[from], Actor::Ranks { groups, .. } if groups.is_empty())
        {
            builder.follow(node, from);
            builder.note_messages(node, from);
        }
    }
    for (node, from) in builder.hubs.clone() {
        builder.follow(node, from);
    }
    Overview {
        actors: builder.actors,
        waits: builder.waits.into_values().collect(),
    }
}

struct Builder<'a> {
    facts: Facts<'a>,
    proof: &'a Proof,
    actors: Vec<Actor>,
    /// The actor of each of the snapshot's ranks.
    by_place: Vec<usize>,
    /// The actors of the ranks that were not read.
    unseen: Vec<(usize, RankSet)>,
    /// The actors of collectives and wildcards.
    hubs: IndexMap<NodeIndex, usize>,
    /// The same by their first waiter and, for collectives, their name.
    alike_hubs: HashMap<(usize, Option<Option<&'a str>>), usize>,
    waits: IndexMap<(usize, usize), Dependency>,
}

impl Builder<'_> {
    fn place_ranks(&mut self, diagnosis: &Diagnosis) {
        let snapshot = self.facts.snapshot;
        // A class is a list of groups. Each group extends the class of each of its ranks.
        let mut classes: Vec<Vec<usize>> = vec![Vec::new()];
        let mut class_of = vec![0; snapshot.ranks.len()];
        for (index, group) in diagnosis.groups.iter().enumerate() {
            let mut extended = HashMap::default();
            for (_, place) in places(snapshot, &group.ranks) {
                class_of[place] = *extended.entry(class_of[place]).or_insert_with_key(|&old| {
                    classes.push([&classes[old][..], &[index]].concat());
                    classes.len() - 1
                });
            }
        }
        let mut known = HashMap::default();
        for (index, group) in diagnosis.groups.iter().enumerate() {
            if group.situation == Situation::Unseen {
                self.unseen.push((self.actors.len(), group.ranks.clone()));
                self.actors.push(Actor::Ranks {
                    ranks: group.ranks.clone(),
                    groups: vec![index],
                });
            }
            let is_single =
                group.standing == Standing::Culprit && diagnosis.culprits.len() <= SINGLE_CULPRITS;
            for (rank, place) in places(snapshot, &group.ranks) {
                let key = (class_of[place], is_single.then_some(rank));
                self.by_place[place] = *known.entry(key).or_insert_with(|| {
                    self.actors.push(Actor::Ranks {
                        ranks: RankSet::new(),
                        groups: classes[class_of[place]].clone(),
                    });
                    self.actors.len() - 1
                });
                if let Actor::Ranks { ranks, .. } = &mut self.actors[self.by_place[place]] {
                    ranks.insert(rank);
                }
            }
        }
        let mut grouped = RankSet::new();
        (diagnosis.groups.iter()).for_each(|group| grouped.insert_all(&group.ranks));
        let ranks = RankSet::world(snapshot.job.size).difference(&grouped);
        if !ranks.is_empty() {
            let (actor, groups) = (self.actors.len(), Vec::new());
            places(snapshot, &ranks).for_each(|(_, place)| self.by_place[place] = actor);
            self.unseen.push((actor, ranks.clone()));
            self.actors.push(Actor::Ranks { ranks, groups });
        }
    }

    fn actor_of(&self, rank: Rank) -> Option<usize> {
        match self.facts.snapshot.place_of(rank) {
            Some(place) => Some(self.by_place[place]),
            None => {
                (self.unseen.iter()).find_map(|(actor, it)| it.contains(rank).then_some(*actor))
            }
        }
    }

    /// Adds the waits of one node of the whole graph to those of its actor.
    fn follow(&mut self, node: NodeIndex, from: usize) {
        let (graph, is_blocked) = (&self.proof.graph, self.proof.is_blocked(node));
        let party = &graph[node];
        let is_alternative = match party.thread(self.facts.snapshot) {
            Some((state, thread)) => Awaited::by(state, thread).has_alternatives(),
            None => *party == Party::AnyMember,
        };
        for edge in graph.edges(node) {
            let (link, target) = (*edge.weight(), &graph[edge.target()]);
            // Beside a wait that never ends, one that might would only distract.
            if link == Link::Incidental || (link == Link::Doubtful && is_blocked) {
                continue;
            }
            let is_proved = is_blocked && self.proof.is_blocked(edge.target());
            let obstacle = match (party, target) {
                (Party::Collective(_), _) if link == Link::Firm => Some(Obstacle::Absence),
                (Party::Window(..), _) => Some(Obstacle::Window),
                (_, Party::Thread(..)) => Some(Obstacle::Thread),
                _ => None,
            };
            for (to, awaited) in self.targets(from, party, edge.target()) {
                if let Actor::AnyOf(members) = &mut self.actors[from] {
                    members.insert_all(&awaited);
                }
                let wait = self.waits.entry((from, to)).or_insert(Dependency {
                    from,
                    to,
                    is_alternative,
                    ..Dependency::default()
                });
                wait.awaited.insert_all(&awaited);
                wait.is_alternative &= is_alternative;
                wait.is_proved |= is_proved;
                wait.obstacle = wait.obstacle.or(obstacle);
            }
        }
    }

    /// The actors that a node of the whole graph falls into, each with the ranks meant.
    fn targets(&mut self, from: usize, waiter: &Party, node: NodeIndex) -> Vec<(usize, RankSet)> {
        let graph = &self.proof.graph;
        match (&graph[node], waiter) {
            (Party::Window(..), _) | (Party::Transfer(..), Party::Collective(_)) => Vec::new(),
            (Party::Transfer(rank, peer), _) if rank == peer => Vec::new(),
            (&(Party::Rank(rank) | Party::Thread(rank, _) | Party::Transfer(_, rank)), _) => {
                Vec::from_iter(self.actor_of(rank).map(|actor| (actor, rank.into())))
            }
            (Party::Unseen(ranks), _) => (self.unseen.iter())
                .map(|(actor, all)| (*actor, all.intersection(ranks)))
                .filter(|(_, ranks)| !ranks.is_empty())
                .collect(),
            (&Party::Collective(id), _) => vec![(self.hub(from, node, Some(id)), RankSet::new())],
            (Party::AnyMember, _) => vec![(self.hub(from, node, None), RankSet::new())],
        }
    }

    fn hub(&mut self, waiter: usize, node: NodeIndex, collective: Option<CollectiveId>) -> usize {
        if let Some(&actor) = self.hubs.get(&node) {
            return actor;
        }
        let facts = self.facts;
        let name = collective.map(|id| facts.index.collectives[id].name.as_deref());
        let actor = *self.alike_hubs.entry((waiter, name)).or_insert_with(|| {
            self.actors.push(match collective {
                Some(_) => Actor::Collective(Vec::new()),
                None => Actor::AnyOf(RankSet::new()),
            });
            self.actors.len() - 1
        });
        if let Actor::Collective(ids) = &mut self.actors[actor] {
            ids.extend(collective);
        }
        self.hubs.insert(node, actor);
        actor
    }

    /// Tells a thread's waits which messages they are about.
    fn note_messages(&mut self, node: NodeIndex, from: usize) {
        let (facts, graph) = (self.facts, &self.proof.graph);
        let Some((state, thread)) = graph[node].thread(facts.snapshot) else {
            return;
        };
        let wildcard = graph.neighbors(node).find_map(|it| {
            let is_wildcard = graph[it] == Party::AnyMember;
            self.hubs.get(&it).copied().filter(|_| is_wildcard)
        });
        for request in Awaited::by(state, thread).requests() {
            let is_beside_the_point = self.proof.is_blocked(node)
                && facts.matching().state(state.rank, request) != MatchState::Unmatched;
            let envelope = request.envelope_of(state.rank);
            let Some(envelope) = envelope.filter(|_| !request.internal && !is_beside_the_point)
            else {
                continue;
            };
            let to = match envelope.peer {
                Peer::Rank(peer) => self.actor_of(peer),
                Peer::Any | Peer::Unknown => wildcard,
                Peer::Outsider | Peer::Foreign(_) => None,
            };
            let Some(wait) = to.and_then(|to| self.waits.get_mut(&(from, to))) else {
                continue;
            };
            match request.operation {
                Operation::Send(..) => widen(&mut wait.sends, envelope.tag),
                _ => widen(&mut wait.receives, envelope.tag),
            }
            if let Peer::Rank(peer) = envelope.peer
                && let Some((_, offset)) = way_to(&facts.snapshot.job, state.rank, peer)
            {
                widen(&mut wait.offsets, offset);
            }
        }
    }
}

/// Those of `ranks` that were read, each with its place in the snapshot.
fn places<'a>(snapshot: &'a Snapshot, ranks: &'a RankSet) -> impl Iterator<Item = (Rank, usize)> {
    let states = states_of(snapshot, ranks);
    states.filter_map(|state| Some((state.rank, snapshot.place_of(state.rank)?)))
}

fn widen<T: Copy + Ord>(spread: &mut Option<Spread<T>>, value: T) {
    spread.get_or_insert(Spread::of(value)).include(value);
}
