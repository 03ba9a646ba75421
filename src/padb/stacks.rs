//! `--stack-trace`: stacks rank by rank, or merged into a tree for each thread.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, Write};

use itertools::Itertools;
use snapshot::{Rank, RankSet, RankState, Snapshot, StackId, Variable};

use super::listing;
use super::settings::Settings;
use crate::escape::escape;
use crate::report::one_rank;
use crate::wording::grammar::{count, file_name};

const RULE: &str = "-----------------";

/// A frame's stack, and its depth there.
type Slot = (StackId, u32);

struct Stacks<'a> {
    snapshot: &'a Snapshot,
    settings: &'a Settings,
    variables: HashMap<Slot, Vec<&'a Variable>>,
}

/// Frames that read alike, and have callers that do.
#[derive(Default)]
struct Node {
    label: String,
    ranks: RankSet,
    slots: Vec<Slot>,
    children: Vec<usize>,
}

pub fn write(snapshot: &Snapshot, settings: &Settings, out: &mut dyn Write) -> io::Result<()> {
    let wanted = snapshot
        .variables
        .iter()
        .filter(|it| match it.is_parameter {
            true => settings.shows_params,
            false => settings.shows_locals,
        });
    let stacks = Stacks {
        snapshot,
        settings,
        variables: wanted.into_group_map_by(|it| (it.stack, it.depth)),
    };
    if !settings.tree {
        // Every rank may have a value of its own, so none may search those of all.
        let all = stacks.variables.iter();
        let all = all.flat_map(|(&slot, variables)| variables.iter().map(move |&it| (slot, it)));
        let own = all.flat_map(|(slot, it)| it.ranks.iter().map(move |rank| ((rank, slot), it)));
        let own = own.into_group_map();
        return listing::write(snapshot, settings, out, |state| stacks.of_rank(state, &own));
    }
    let mut threads = BTreeMap::<usize, HashMap<Option<StackId>, RankSet>>::new();
    for state in snapshot.ranks.iter().filter(|it| settings.shows(it.rank)) {
        for (number, stack) in stacks.threads(state) {
            let ranks = threads.entry(number).or_default().entry(stack);
            ranks.or_default().insert(state.rank);
        }
    }
    for (number, alike) in threads {
        writeln!(out, "Stack trace(s) for thread: {number}")?;
        stacks.draw(&stacks.merge(alike), out)?;
    }
    Ok(())
}

impl Stacks<'_> {
    /// Threads are numbered from 1, the main one first.
    fn threads(&self, state: &RankState) -> Vec<(usize, Option<StackId>)> {
        let all = (1..).zip(state.threads.iter().map(|thread| thread.stack));
        let is_wanted = |number| self.settings.thread.is_none_or(|only| only == number);
        all.filter(|&(number, _)| is_wanted(number)).collect()
    }

    /// Outermost first.
    fn labels(&self, stack: Option<StackId>) -> Vec<(String, Option<Slot>)> {
        let frames = stack.iter().flat_map(|&id| self.snapshot.frames_of(id));
        let frames = frames.collect_vec();
        let (Some(stack), false) = (stack, frames.is_empty()) else {
            return vec![("(the stack could not be read)".into(), None)];
        };
        let mut shown = 0..frames.len();
        if self.settings.strips_below_main {
            shown = one_rank::from_main(&frames);
        }
        if self.settings.strips_above_wait {
            shown.end = shown.start + one_rank::up_to_mpi(&frames[shown.clone()]).end;
        }
        let label = |depth: usize| {
            let frame = frames[depth];
            let function = frame.function.as_deref().unwrap_or("??");
            let file = frame.file.as_deref().map_or("?", file_name);
            let line = frame.line.map_or("?".into(), |line| line.to_string());
            let label = escape(&format!("{function}() at {file}:{line}"));
            (label, Some((stack, depth as u32)))
        };
        shown.map(label).collect()
    }

    fn of_rank(
        &self,
        state: &RankState,
        own: &HashMap<(Rank, Slot), Vec<&Variable>>,
    ) -> Vec<String> {
        let threads = self.threads(state);
        let mut lines = Vec::new();
        for &(number, stack) in &threads {
            if threads.len() > 1 {
                lines.push(format!("ThreadId: {number}"));
            }
            for (label, slot) in self.labels(stack) {
                lines.push(label);
                let variables = slot.and_then(|slot| own.get(&(state.rank, slot)));
                let variables = variables.into_iter().flatten().copied();
                lines.extend(self.values(variables, &state.rank.into(), false));
            }
        }
        if lines.is_empty() {
            lines.push("(no thread to show)".into());
        }
        lines
    }

    /// The first node is a root that stands for no frame.
    fn merge(&self, alike: HashMap<Option<StackId>, RankSet>) -> Vec<Node> {
        let mut nodes = vec![Node::default()];
        let mut known = HashMap::new();
        for (stack, ranks) in alike.into_iter().sorted_by_key(|(_, ranks)| ranks.first()) {
            let mut at = 0;
            for (label, slot) in self.labels(stack) {
                at = *known.entry((at, label.clone())).or_insert_with(|| {
                    let index = nodes.len();
                    nodes[at].children.push(index);
                    nodes.push(Node {
                        label,
                        ..Node::default()
                    });
                    index
                });
                nodes[at].ranks.insert_all(&ranks);
                nodes[at].slots.extend(slot);
            }
        }
        nodes
    }

    fn draw(&self, nodes: &[Node], out: &mut dyn Write) -> io::Result<()> {
        let below = |parent: usize, depth: usize| {
            let children = nodes[parent].children.iter().rev();
            children.map(move |&child| (parent, child, depth))
        };
        let mut pending = below(0, 0).collect_vec();
        while let Some((parent, at, depth)) = pending.pop() {
            let (node, indent) = (&nodes[at], "  ".repeat(depth));
            let (label, ranks) = (&node.label, &node.ranks);
            if *ranks != nodes[parent].ranks {
                let header = format!("[{ranks}] ({} processes)", ranks.len());
                writeln!(out, "{indent}{RULE}\n{indent}{header}\n{indent}{RULE}")?;
            }
            writeln!(out, "{indent}{label}")?;
            let variables = node.slots.iter().filter_map(|it| self.variables.get(it));
            for line in self.values(variables.flatten().copied(), ranks, true) {
                writeln!(out, "{indent}{line}")?;
            }
            pending.extend(below(at, depth + 1));
        }
        Ok(())
    }

    /// The parameters, then the locals, that `ranks` have among `variables`.
    fn values<'v>(
        &self,
        variables: impl Iterator<Item = &'v Variable>,
        ranks: &RankSet,
        names_ranks: bool,
    ) -> Vec<String> {
        let mut merged = BTreeMap::<_, BTreeMap<_, RankSet>>::new();
        for variable in variables {
            let holders = variable.ranks.intersection(ranks);
            if !holders.is_empty() {
                let values = merged.entry((!variable.is_parameter, &variable.name));
                let all = values.or_default().entry(&variable.value).or_default();
                all.insert_all(&holders);
            }
        }
        let mut lines = Vec::new();
        for (is_local, variables) in &merged.iter().chunk_by(|((is_local, _), _)| *is_local) {
            lines.push(if is_local { "    locals" } else { "    params" }.into());
            for ((_, name), values) in variables {
                let (name, most) = (escape(name), self.settings.most_values);
                let lowest_first =
                    |(_, holders): &(_, &RankSet)| -> Option<Rank> { holders.first() };
                for (value, holders) in values.iter().sorted_by_key(lowest_first).take(most) {
                    let value = value.as_deref().map(|value| format!("'{}'", escape(value)));
                    let value = value.unwrap_or("<optimized out>".into());
                    lines.push(match names_ranks {
                        true => format!("      {name} = {value} [{holders}]"),
                        false => format!("      {name} = {value}"),
                    });
                }
                if values.len() > most {
                    let more = count(values.len() - most, "more value");
                    lines.push(format!("      {name} = <{more}>"));
                }
            }
        }
        lines
    }
}
