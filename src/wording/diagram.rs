//! The wait-for graph in words, cut to a size, for any drawing of it.

use std::collections::VecDeque;

use analyzers::{Actor, Dependency, Obstacle, Overview, Situation, Spread, Standing};
use itertools::Itertools;
use snapshot::{Rank, Tag};

use super::grammar::{count, prefixed};
use super::sentences::Sentences;
use super::traffic::tag;
use crate::report::Report;

/// How many of its ranks' threads a node describes.
const THREADS: usize = 3;
const EDGES_PER_NODE: usize = 3;

pub struct Diagram {
    /// The nearest to a culprit first.
    pub nodes: Vec<Node>,
    pub edges: Vec<Edge>,
    /// Says what was left out.
    pub omission: Option<String>,
}

pub struct Node {
    pub title: String,
    pub lines: Vec<String>,
    /// The lowest rank and its group, unless this is a collective or a wildcard.
    pub example: Option<(Rank, usize)>,
    pub is_culprit: bool,
    /// How many waits lie between it and the culprits' cycle. Those that lead elsewhere come last.
    pub level: usize,
}

pub struct Edge {
    pub from: usize,
    pub to: usize,
    pub label: String,
    pub is_alternative: bool,
    pub is_proved: bool,
}

impl Diagram {
    pub fn new(report: &Report, limit: usize) -> Self {
        let sentences = Sentences::new(report, false);
        let overview = analyzers::overview(&report.snapshot, &report.diagnosis);
        let mut places = vec![None; overview.actors.len()];
        let mut nodes = Vec::new();
        for (actor, level) in by_level(report, &overview).into_iter().take(limit) {
            places[actor] = Some(nodes.len());
            nodes.push(node(report, &sentences, &overview.actors[actor], level));
        }
        let edges = overview.waits.iter().filter_map(|wait| {
            Some(Edge {
                from: places[wait.from]?,
                to: places[wait.to]?,
                label: label(&sentences, &overview, wait),
                is_alternative: wait.is_alternative,
                is_proved: wait.is_proved,
            })
        });
        let edges = edges.sorted_by_key(|edge| (edge.from.max(edge.to), edge.from));
        let edges = (edges.take(limit.saturating_mul(EDGES_PER_NODE))).collect_vec();
        let hidden_nodes = overview.actors.len() - nodes.len();
        let hidden_edges = overview.waits.len() - edges.len();
        let omission = (hidden_nodes + hidden_edges > 0).then(|| {
            let (nodes, edges) = (count(hidden_nodes, "node"), count(hidden_edges, "wait"));
            let has_culprits = !report.diagnosis.culprits.is_empty();
            let why = if has_culprits {
                ", as the farthest from the culprits"
            } else {
                ""
            };
            format!("Left out{why}: {nodes} and {edges}.")
        });
        Self {
            nodes,
            edges,
            omission,
        }
    }
}

fn is_culprit(report: &Report, actor: &Actor) -> bool {
    let is_blamed = |&group: &usize| report.diagnosis.groups[group].standing == Standing::Culprit;
    matches!(actor, Actor::Ranks { groups, .. } if groups.iter().any(is_blamed))
}

/// The culprits and the collectives that they wait in, in the order of their cycles.
fn core(report: &Report, overview: &Overview) -> Vec<usize> {
    let blamed = (overview.actors.iter())
        .map(|it| is_culprit(report, it))
        .collect_vec();
    let mut onward = vec![Vec::new(); blamed.len()];
    for wait in &overview.waits {
        let is_collective = matches!(overview.actors[wait.to], Actor::Collective(_));
        if blamed[wait.to] || (blamed[wait.from] && is_collective) {
            onward[wait.from].push(wait.to);
        }
    }
    let mut pending = blamed.iter().positions(|&it| it).rev().collect_vec();
    let (mut reached, mut order) = (vec![false; blamed.len()], Vec::new());
    while let Some(actor) = pending.pop() {
        if !std::mem::replace(&mut reached[actor], true) {
            order.push(actor);
            pending.extend(&onward[actor]);
        }
    }
    order
}

/// Every actor with its level, found by following the waits backwards from the core.
fn by_level(report: &Report, overview: &Overview) -> Vec<(usize, usize)> {
    let all = 0..overview.actors.len();
    let mut waiters = vec![Vec::new(); all.len()];
    for wait in &overview.waits {
        waiters[wait.to].push(wait.from);
    }
    let core = core(report, overview).into_iter();
    let mut queue: VecDeque<_> = core.map(|actor| (actor, 0)).collect();
    let (mut reached, mut order) = (vec![false; all.len()], Vec::new());
    while let Some((actor, level)) = queue.pop_front() {
        if !std::mem::replace(&mut reached[actor], true) {
            order.push((actor, level));
            queue.extend(waiters[actor].iter().map(|&waiter| (waiter, level + 1)));
        }
    }
    let last = order.last().map_or(0, |(_, level)| level + 1);
    order.extend(all.filter(|&it| !reached[it]).map(|actor| (actor, last)));
    order
}

fn node(report: &Report, sentences: &Sentences, actor: &Actor, level: usize) -> Node {
    let (names, diagnosis) = (sentences.names, &report.diagnosis);
    let (title, lines, example) = match actor {
        Actor::Ranks { ranks, groups } if groups.is_empty() => {
            (names.ranks(ranks), vec!["not shown".into()], None)
        }
        Actor::Ranks { ranks, groups } => {
            let threads = groups.iter().take(THREADS).flat_map(|&group| {
                let group = &diagnosis.groups[group];
                let site = group.path.last().and_then(|site| names.landmark(site));
                let beneath = match &group.situation {
                    Situation::Mpi(call) if group.library_call.is_some() => {
                        Some(format!("in {}", names.name(call)))
                    }
                    _ => None,
                };
                [sentences.activity(group)]
                    .into_iter()
                    .chain(site)
                    .chain(beneath)
            });
            let example = ranks.first().zip(groups.first().copied());
            (names.ranks(ranks), threads.collect(), example)
        }
        Actor::Collective(ids) => {
            let all = ids.iter().map(|&id| sentences.op(id));
            let first = sentences.op(ids[0]);
            let place = match all.clone().map(|it| it.comm).unique().count() {
                1 => first.comm.map(|comm| names.communicator(Some(comm))),
                several => Some(count(several, "communicator")),
            };
            let present: usize = all.clone().map(|it| it.present.len()).sum();
            let members: usize = all.map(|it| it.size()).sum();
            let place = place.map(|it| format!("on {it}")).into_iter();
            let lines = place.chain([format!("{present} of {members} have joined")]);
            (sentences.collective(first), lines.collect(), None)
        }
        Actor::AnyOf(ranks) => ("any one of".into(), vec![names.ranks(ranks)], None),
    };
    Node {
        title,
        lines,
        example,
        is_culprit: is_culprit(report, actor),
        level,
    }
}

/// `needs tag 7 from rank 5`. The peer is named only if the nodes leave it open.
fn label(sentences: &Sentences, overview: &Overview, wait: &Dependency) -> String {
    let is_crowd = |it: &Actor| matches!(it, Actor::Ranks { ranks, .. } if ranks.len() > 1);
    let is_part = matches!(&overview.actors[wait.to],
        Actor::Ranks { ranks, .. } if *ranks != wait.awaited);
    let offset = wait.offsets.filter(|it| it.least == it.most);
    let peer = match offset.map(|it| it.most) {
        Some(0) => Some("itself".into()),
        Some(offset) if wait.awaited.len() > 1 && is_crowd(&overview.actors[wait.from]) => {
            Some(format!("rank{offset:+}"))
        }
        _ => is_part.then(|| sentences.names.ranks(&wait.awaited)),
    };
    let naming = |link| prefixed(link, peer.clone());
    let tags = |tags: Spread<Tag>| match tags.least == tags.most {
        true => tag(tags.most),
        false => "messages".into(),
    };
    let parts = [
        (wait.receives).map(|it| format!("needs {}{}", tags(it), naming(" from "))),
        (wait.sends).map(|it| format!("sends {}{}", tags(it), naming(" to "))),
        wait.obstacle.map(|obstacle| match obstacle {
            Obstacle::Absence => format!("absent{}", naming(": ")),
            Obstacle::Thread => "its own thread".into(),
            Obstacle::Window => format!("window{}", naming(" of ")),
        }),
    ];
    parts.into_iter().flatten().join(", ")
}
