//! What the page's scripts know of each rank. Whatever ranks share is stored once.

use std::collections::{BTreeMap, HashMap};

use analyzers::{Diagnosis, Direction, Place, Situation, Standing, Traffic};
use itertools::Itertools;
use serde::Serialize;
use snapshot::{FrameId, Owner, Pid, Rank, RankSet, RankState, Role, Snapshot, StackId, Tid};

use super::marks;
use crate::escape::escape;
use crate::wording::grammar::{kib, source_line};
use crate::wording::{Line, Names, PARTLY_READ, Sentences};

/// How many ranks the page describes one by one.
pub const RANKS: usize = 16_384;
/// The lines of a queue before tags and peers are pooled: usually, and in a large job's crowd.
const QUEUE_LINES: usize = 32;
const CROWD_QUEUE_LINES: usize = 6;
const CROWD: usize = 1024;
const LAST_CALLS: usize = 6;

/// Indices into [`Ranks::phrases`], which make a line when joined.
type Text = Vec<usize>;

#[derive(Default, Serialize)]
pub struct Ranks {
    size: u32,
    phrases: Vec<String>,
    groups: Vec<Group>,
    /// As JSON, in which they take a fraction of the room.
    #[serde(skip)]
    sheets: Vec<u8>,
    #[serde(skip)]
    described: RankSet,
    stacks: BTreeMap<StackId, Stack>,
    frames: BTreeMap<FrameId, Frame>,
    /// Each is its first line's number and its lines.
    sources: Vec<(u32, Vec<String>)>,
    #[serde(skip)]
    known_phrases: HashMap<String, usize>,
}

#[derive(Serialize)]
struct Group {
    colour: String,
    standing: Standing,
    size: usize,
    activity: String,
    site: Option<String>,
    /// What it waits for, unless the queues say so.
    details: Vec<String>,
}

/// One rank, as an array, which takes half the room of an object. `data.js` names the fields.
#[derive(Serialize)]
struct Sheet(
    Rank,
    /// Its groups.
    Vec<usize>,
    /// Its host and process, if it was read.
    Option<(usize, Pid)>,
    /// Its use of processor and memory.
    Text,
    /// Its threads, each with a phrase for its role.
    Vec<(Tid, usize, Option<StackId>)>,
    /// Its receives, sends, unreceived messages and last calls.
    [Vec<Text>; 4],
);

#[derive(Serialize)]
struct Stack {
    frames: Vec<FrameId>,
    truncated: bool,
    /// The depth of the program's innermost frame outside MPI.
    site: Option<usize>,
    /// Each is a depth, `name = value`, and the ranks that have it.
    variables: Vec<(u32, String, RankSet)>,
}

#[derive(Serialize)]
struct Frame {
    name: String,
    place: Option<String>,
    own: bool,
    line: Option<u32>,
    source: Option<usize>,
}

impl Ranks {
    pub fn new(sentences: &Sentences) -> serde_json::Result<Self> {
        let (names, diagnosis) = (sentences.names, sentences.diagnosis);
        let (snapshot, chosen) = (names.snapshot, choose(diagnosis, names.limit(RANKS)));
        let mut all = Self {
            size: snapshot.job.size,
            ..Self::default()
        };
        let among_chosen = chosen.filter();
        let mut memberships = Vec::new();
        for (group, colour) in (diagnosis.groups.iter()).zip(marks::colours(&diagnosis.groups)) {
            let members = among_chosen(&group.ranks).iter().collect_vec();
            memberships.extend(members.iter().map(|&rank| (rank, all.groups.len())));
            if members.is_empty() {
                continue;
            }
            let is_in_queues = !group.needs.is_empty() && group.collectives.is_empty();
            let details = (!is_in_queues).then(|| sentences.details(group));
            let heading = sentences.heading(group);
            all.groups.push(Group {
                colour,
                standing: group.standing,
                size: group.ranks.len(),
                activity: heading.activity,
                site: heading.site,
                details: details.iter().flatten().map(Line::to_string).collect(),
            });
        }
        let is_prominent = |rank| {
            let is_rare_culprit = diagnosis.culprits.len() <= CROWD;
            chosen.len() <= CROWD || (is_rare_culprit && diagnosis.culprits.contains(rank))
        };
        let mut unread = Vec::new();
        memberships.sort_unstable();
        for own in memberships.chunk_by(|a, b| a.0 == b.0) {
            let (rank, groups) = (own[0].0, own.iter().map(|it| it.1).collect());
            let Some(state) = snapshot.rank(rank) else {
                unread.push(Sheet(
                    rank,
                    groups,
                    None,
                    vec![],
                    vec![],
                    Default::default(),
                ));
                continue;
            };
            let limit = match is_prominent(rank) {
                true => names.limit(QUEUE_LINES),
                false => names.limit(CROWD_QUEUE_LINES),
            };
            let traffic = diagnosis.analysis.queues(snapshot, &rank.into(), limit);
            let sheet = all.sheet(names, state, groups, &traffic);
            all.add_sheet(&sheet)?;
        }
        unread.iter().try_for_each(|it| all.add_sheet(it))?;
        all.add_sources_and_variables(snapshot);
        Ok(all)
    }

    fn add_sheet(&mut self, sheet: &Sheet) -> serde_json::Result<()> {
        self.sheets
            .extend((!self.described.is_empty()).then_some(b','));
        self.described.insert(sheet.0);
        serde_json::to_writer(&mut self.sheets, sheet)
    }

    /// Within a script only "<" can start something that ends it, and the sheets are all numbers.
    pub fn to_script(&self) -> serde_json::Result<String> {
        let rest = serde_json::to_string(self)?.replace('<', r"\u003c");
        let sheets = String::from_utf8_lossy(&self.sheets);
        Ok([r#"{"ranks":["#, &sheets, "],", &rest[1..]].concat())
    }

    pub fn omission(&self) -> Option<String> {
        let (held, size) = (self.described.len(), self.size);
        (held < size as usize).then(|| {
            format!(
                "The map and the panel hold {held} of {size} ranks. \
                 For others, use mpiwhy show --ranks on the JSON report."
            )
        })
    }

    fn phrase(&mut self, phrase: &str) -> usize {
        if let Some(&index) = self.known_phrases.get(phrase) {
            return index;
        }
        self.known_phrases.insert(phrase.into(), self.phrases.len());
        self.phrases.push(phrase.into());
        self.phrases.len() - 1
    }

    /// Ranks' lines differ in a clause or two, so each clause is stored by itself.
    fn text(&mut self, line: &str) -> Text {
        let clauses = line.split_inclusive([',', ';']);
        clauses.map(|clause| self.phrase(clause)).collect()
    }

    fn sheet(
        &mut self,
        names: Names,
        state: &RankState,
        groups: Vec<usize>,
        traffic: &[Traffic],
    ) -> Sheet {
        let mpi = state.mpi.as_ref();
        let mut lists: [Vec<Text>; 4] = Default::default();
        for traffic in traffic {
            let list = match traffic.example.direction {
                Direction::Receive | Direction::Probe => 0,
                Direction::Send => 1,
                Direction::Unreceived => 2,
            };
            lists[list].push(self.text(&names.queued(traffic)));
        }
        let has_requests = mpi.is_some_and(|mpi| mpi.requests_complete);
        let has_messages = mpi.is_some_and(|mpi| mpi.unexpected.is_some());
        let are_whole = [has_requests, has_requests, has_messages];
        for (list, is_whole) in lists.iter_mut().zip(are_whole) {
            list.extend((!is_whole).then(|| self.text(PARTLY_READ)));
        }
        let calls = names.last_calls(state, LAST_CALLS, false);
        lists[3].extend(calls.iter().map(|call| self.text(call)));
        let vitals = names.snapshot.context.vitals_of(state.rank).map(|it| {
            let memory = kib(it.resident_kib);
            let (state, percent) = (escape(&it.state.to_string()), it.cpu_percent);
            self.text(&format!("state {state}, {percent}% CPU, {memory} resident"))
        });
        let threads = state.threads.iter().map(|thread| {
            thread.stack.inspect(|&stack| self.add_stack(names, stack));
            let role = self.phrase(match thread.role {
                Role::Main => "main",
                Role::Worker => "worker",
                Role::Helper => "helper",
            });
            (state.tid(thread.tid), role, thread.stack)
        });
        let threads = threads.collect();
        let process = Some((self.phrase(&escape(&state.host)), state.pid));
        let vitals = vitals.unwrap_or_default();
        Sheet(state.rank, groups, process, vitals, threads, lists)
    }

    fn add_stack(&mut self, names: Names, id: StackId) {
        let snapshot = names.snapshot;
        let is_new = !self.stacks.contains_key(&id);
        let Some(stack) = snapshot.stack(id).filter(|_| is_new) else {
            return;
        };
        let call = Place::of_call(snapshot, id);
        let (mut frames, mut site) = (Vec::new(), None);
        for (id, frame) in (stack.frames.iter()).filter_map(|&id| Some((id, snapshot.frame(id)?))) {
            let is_call = |it: &Place| {
                (&it.function, &it.file, it.line) == (&frame.function, &frame.file, frame.line)
            };
            if frame.owner == Owner::User && call.as_ref().is_some_and(is_call) {
                site = Some(frames.len());
            }
            frames.push(id);
            self.frames.entry(id).or_insert_with(|| Frame {
                name: names.name(frame.function.as_deref().unwrap_or("(unnamed)")),
                place: names.location(&Place::of(frame, false)),
                own: frame.is_own(),
                line: frame.line,
                source: None,
            });
        }
        let stack = Stack {
            frames,
            truncated: stack.truncated,
            site,
            variables: Vec::new(),
        };
        self.stacks.insert(id, stack);
    }

    /// Only for the stacks that are there.
    fn add_sources_and_variables(&mut self, snapshot: &Snapshot) {
        let mut by_line = HashMap::new();
        for (index, excerpt) in snapshot.context.sources.iter().enumerate() {
            let numbers = (excerpt.first_line..=u32::MAX).take(excerpt.lines.len());
            by_line.extend(numbers.map(|line| ((excerpt.file.as_str(), line), index)));
            let lines = excerpt.lines.iter().map(|line| source_line(line));
            self.sources.push((excerpt.first_line, lines.collect()));
        }
        for (&id, frame) in &mut self.frames {
            let place = snapshot
                .frame(id)
                .and_then(|it| it.file.as_deref().zip(it.line));
            frame.source = place.and_then(|place| by_line.get(&place).copied());
        }
        let among_described = self.described.filter();
        for variable in &snapshot.variables {
            let ranks = among_described(&variable.ranks);
            let stack = self.stacks.get_mut(&variable.stack);
            if let Some(stack) = stack.filter(|_| !ranks.is_empty()) {
                let value = variable.value.as_deref().unwrap_or("(unknown)");
                let text = escape(&format!("{} = {value}", variable.name));
                stack.variables.push((variable.depth, text, ranks));
            }
        }
    }
}

/// Past the limit: one rank of each group, then whole groups, of which the culprits' come first.
fn choose(diagnosis: &Diagnosis, limit: usize) -> RankSet {
    let groups = || diagnosis.groups.iter();
    let examples = groups().filter_map(|it| it.ranks.first());
    // A few bytes can stand for millions of ranks that were not read, so `--full` adds none.
    let mut room = RANKS;
    let members = groups().flat_map(|group| {
        let mut most = group.ranks.len();
        if group.situation == Situation::Unseen {
            most = most.min(room);
            room -= most;
        }
        group.ranks.iter().take(most)
    });
    let wanted = examples.chain(members);
    wanted.unique().take(limit).collect()
}
