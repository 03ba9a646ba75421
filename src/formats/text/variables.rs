//! The variables of a function in the tree of stacks, merged by value.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Display;

use itertools::Itertools;
use snapshot::{RankSet, StackId, Variable};

use super::page::{FAINT, STRONG};
use crate::wording::grammar::count;
use crate::wording::{List, Names, Omitted};

/// Of more values than twice this, the lowest and the highest are shown: they tell who is behind.
const VALUE_ENDS: usize = 2;
const DIFFERING_NAMES: usize = 12;
const NAMES_IN_A_LIST: usize = 24;
/// For the whole tree.
const LINES: usize = 400;

pub(super) struct Variables<'a> {
    names: Names<'a>,
    by_frame: HashMap<(StackId, u32), Vec<&'a Variable>>,
    lines: usize,
    /// How many functions' variables found no room.
    pub left_out: usize,
}

/// `None` stands for a value that is not known.
type Values<'a> = BTreeMap<Option<&'a str>, RankSet>;

impl<'a> Variables<'a> {
    pub fn new(names: Names<'a>) -> Self {
        let all = names.snapshot.variables.iter();
        Self {
            names,
            by_frame: all.into_group_map_by(|it| (it.stack, it.depth)),
            lines: 0,
            left_out: 0,
        }
    }

    /// The lines for one function, which `ranks` are in, as these frames.
    pub fn lines(
        &mut self,
        frames: &[(StackId, u32)],
        ranks: &RankSet,
        width: usize,
    ) -> Vec<String> {
        let variables = self.by_name(frames);
        if self.lines >= LINES && !self.names.full {
            self.left_out += usize::from(!variables.is_empty());
            return Vec::new();
        }
        let names = self.names;
        let (mut alike, mut unknown, mut differing) = (Vec::new(), Vec::new(), Vec::new());
        for (name, values) in variables {
            let name = names.name(name);
            match values.iter().exactly_one().ok() {
                Some((None, _)) => unknown.push(name),
                Some((Some(value), all)) if all == ranks => {
                    alike.push(format!("{name} = {}", names.name(value)));
                }
                _ if values.len() == ranks.len() && values.iter().all(is_own_rank) => {
                    alike.push(format!("{name} = (its rank)"));
                }
                _ => differing.push((name, values)),
            }
        }
        // A variable that splits the ranks in few groups says more than one that never agrees.
        differing.sort_by_key(|(_, values)| (values.len() == 1, values.len() > 2 * VALUE_ENDS));
        let mut lines = self.list(alike, width);
        let differing = List::new(differing.iter(), names.limit(DIFFERING_NAMES), "variable");
        for (name, values) in differing.shown {
            lines.extend(self.spread(name, values));
        }
        lines.extend(differing.omitted.map(faint));
        if let Some(first) = unknown.first_mut() {
            first.insert_str(0, "not known: ");
        }
        lines.extend(self.list(unknown, width).into_iter().map(faint));
        self.lines += lines.len();
        lines
    }

    /// In the order of their declarations.
    fn by_name(&self, frames: &[(StackId, u32)]) -> Vec<(&'a str, Values<'a>)> {
        let (mut names, mut places) = (Vec::new(), HashMap::new());
        let found = frames.iter().filter_map(|it| self.by_frame.get(it));
        for &variable in found.flatten() {
            let place = *places.entry(&variable.name).or_insert_with(|| {
                names.push((variable.name.as_str(), Values::new()));
                names.len() - 1
            });
            let ranks = names[place].1.entry(variable.value.as_deref()).or_default();
            ranks.insert_all(&variable.ranks);
        }
        names
    }

    /// A line for each value, in the order of numbers.
    fn spread(&self, name: &str, values: &Values) -> Vec<String> {
        let names = self.names;
        let number = |value: &str| value.parse().unwrap_or(f64::INFINITY);
        let known = values
            .iter()
            .filter_map(|(value, ranks)| Some(((*value)?, ranks)));
        let known = known.map(|(value, ranks)| (number(value), value, ranks));
        let known = known.sorted_by(|a, b| a.0.total_cmp(&b.0)).collect_vec();
        let line = |text: String, ranks| format!("{text} {STRONG}[{}]{STRONG:#}", names.set(ranks));
        let write = |&(_, value, ranks): &(f64, &str, _)| {
            line(format!("{name} = {}", names.name(value)), ranks)
        };
        let mut lines = Vec::new();
        if names.full || known.len() <= 2 * VALUE_ENDS + 1 {
            lines.extend(known.iter().map(write));
        } else {
            let between = count(known.len() - 2 * VALUE_ENDS, "value");
            lines.extend(known[..VALUE_ENDS].iter().map(write));
            lines.push(faint(Omitted(format!("{between} of {name} in between"))));
            lines.extend(known[known.len() - VALUE_ENDS..].iter().map(write));
        }
        let unknown = values.get(&None);
        lines.extend(unknown.map(|ranks| line(format!("{name} is not known"), ranks)));
        lines
    }

    /// Fills lines without breaking an item.
    fn list(&self, items: Vec<String>, width: usize) -> Vec<String> {
        let limit = self.names.limit(NAMES_IN_A_LIST);
        let items = List::new(items.into_iter(), limit, "variable");
        let mut lines: Vec<String> = Vec::new();
        for item in items.shown {
            match lines.last_mut() {
                Some(line) if line.len() + item.len() + 2 <= width => *line += &format!(", {item}"),
                _ => lines.push(item),
            }
        }
        lines.extend(items.omitted.map(faint));
        lines
    }
}

fn is_own_rank((value, ranks): (&Option<&str>, &RankSet)) -> bool {
    ranks.len() == 1 && *value == Some(&ranks.to_string())
}

fn faint(text: impl Display) -> String {
    format!("{FAINT}{text}{FAINT:#}")
}

#[cfg(test)]
mod tests {
    use snapshot::{Rank, Variable};

    use crate::formats::{Options, text::stacks};
    use testkit::sketch::sketch;

    #[test]
    fn the_text_stays_short_and_plain_when_all_ranks_differ() {
        let mut job = sketch("0-999: Barrier; at main:26");
        let stack = job.ranks[0].threads[0].stack.unwrap();
        let depth = job
            .frames_of(stack)
            .position(|it| it.line == Some(26))
            .unwrap() as u32;
        for (number, rank) in itertools::iproduct!(0..40, 0..1000) {
            job.variables.push(Variable {
                stack,
                depth,
                name: format!("v{number}\x1b[2J\n"),
                is_parameter: false,
                value: (rank != 7).then(|| (500 - rank).to_string()),
                ranks: Rank(rank as u32).into(),
            });
        }
        let mut bytes = Vec::new();
        stacks(&job, &Options { full: false }, &mut bytes).unwrap();
        let text = anstream::adapter::strip_str(str::from_utf8(&bytes).unwrap()).to_string();
        assert!(text.lines().count() < 90, "{text}");
        let parts = [
            r"v0\u{1b}[2J\n = -499 [999]",
            "= 500 [0]",
            "995 values",
            "not known [7]",
            "28 more",
        ];
        assert!(parts.iter().all(|part| text.contains(part)), "{text}");
    }
}
