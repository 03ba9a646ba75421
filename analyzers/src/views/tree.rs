//! Merges every thread's stack into one tree.

use snapshot::{RankSet, Role, Snapshot, StackId};

use crate::facts::{HashMap, IndexMap, Place, UserPath, user_path};

/// A call from one function to the next. Ranks that are at different lines of a function share
/// the step into it, and part at the steps out of it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Step {
    /// Where in the caller. `None` at a thread's outermost frame.
    pub from: Option<Place>,
    /// The function called, or its module if it has no name. `None` where the thread runs.
    pub into: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Branch {
    pub step: Step,
    pub ranks: RankSet,
    pub threads: usize,
    /// Indices into [`StackTree::branches`], lowest ranks first.
    pub children: Vec<usize>,
    /// The stacks, and depths in them, of the function called. Empty without variables to show.
    pub frames: Vec<(StackId, u32)>,
}

#[derive(Clone, Debug)]
pub struct StackTree {
    /// The first is a root that stands for no frame.
    pub branches: Vec<Branch>,
    /// How many helper threads were left out.
    pub helpers_folded: usize,
}

impl StackTree {
    /// Unless `full`, the tree has only the user's frames and the library calls that they make.
    pub fn new(snapshot: &Snapshot, full: bool) -> Self {
        let mut tree = Self {
            branches: vec![Branch::default()],
            helpers_folded: 0,
        };
        // Ranks are scattered over the stacks, and in few ranges once the libraries are folded.
        let mut alike: IndexMap<Vec<Step>, (RankSet, usize)> = IndexMap::default();
        let mut folded: HashMap<(StackId, Option<&str>), usize> = HashMap::default();
        for state in &snapshot.ranks {
            for thread in &state.threads {
                if thread.role == Role::Helper && !full {
                    tree.helpers_folded += 1;
                } else if let Some(stack) = thread.stack {
                    let call = thread.activity.call_name();
                    let index = *folded.entry((stack, call)).or_insert_with(|| {
                        let entry = alike.entry(steps(snapshot, stack, call, full));
                        let index = entry.index();
                        entry.or_default();
                        index
                    });
                    let (ranks, threads) = &mut alike[index];
                    ranks.insert(state.rank);
                    *threads += 1;
                }
            }
        }
        let mut known: HashMap<(usize, Step), usize> = HashMap::default();
        let mut paths = Vec::new();
        for (steps, (ranks, threads)) in alike {
            let mut at = 0;
            let mut path = Vec::new();
            for step in steps {
                at = *known
                    .entry((at, step))
                    .or_insert_with_key(|(parent, step)| {
                        let index = tree.branches.len();
                        tree.branches[*parent].children.push(index);
                        tree.branches.push(Branch {
                            step: step.clone(),
                            ..Branch::default()
                        });
                        index
                    });
                tree.branches[at].ranks.insert_all(&ranks);
                tree.branches[at].threads += threads;
                path.extend((!snapshot.variables.is_empty()).then_some(at));
            }
            paths.push(path);
        }
        if !snapshot.variables.is_empty() {
            for ((stack, _), index) in folded {
                tree.note_frames(snapshot, stack, &paths[index]);
            }
            (tree.branches.iter_mut()).for_each(|branch| branch.frames.sort_unstable());
        }
        tree
    }

    /// The step out of a function tells which of the stack's frames it is.
    fn note_frames(&mut self, snapshot: &Snapshot, stack: StackId, path: &[usize]) {
        let mut frames = (0..).zip(snapshot.frames_of(stack));
        for pair in path.windows(2) {
            if let Some(from) = &self.branches[pair[1]].step.from
                && let Some((depth, _)) = frames.find(|(_, frame)| {
                    (&frame.function, &frame.file, frame.line)
                        == (&from.function, &from.file, from.line)
                })
            {
                self.branches[pair[0]].frames.push((stack, depth));
            }
        }
    }
}

fn steps(snapshot: &Snapshot, stack: StackId, call: Option<&str>, full: bool) -> Vec<Step> {
    let path = if full {
        let frames: Vec<_> = snapshot.frames_of(stack).collect();
        let numbered = (1..).zip(&frames);
        let places = numbered.map(|(depth, frame)| Place::of(frame, depth == frames.len()));
        UserPath {
            places: places.collect(),
            ..UserPath::default()
        }
    } else {
        user_path(snapshot, stack, call)
    };
    let mut steps = Vec::new();
    if snapshot.stack(stack).is_some_and(|stack| stack.truncated) {
        steps.push(Step {
            from: None,
            into: Some("(outer frames lost)".into()),
        });
    }
    match path.library_call {
        Some(call) => {
            descend(&mut steps, path.places, Some(call.name));
            descend(&mut steps, Vec::new(), path.callee);
        }
        None => descend(&mut steps, path.places, path.callee),
    }
    descend(&mut steps, path.callback, None);
    steps
}

fn descend(steps: &mut Vec<Step>, places: Vec<Place>, callee: Option<String>) {
    let mut from = None;
    for place in places {
        let module = place.module.as_deref().and_then(|m| m.rsplit('/').next());
        let nameless = || format!("({})", module.unwrap_or("unknown code"));
        let into = Some(place.function.clone().unwrap_or_else(nameless));
        steps.push(Step {
            from: from.replace(place),
            into,
        });
    }
    if callee.is_some() || from.as_ref().is_some_and(|place| place.line.is_some()) {
        steps.push(Step { from, into: callee });
    }
}
