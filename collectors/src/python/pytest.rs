//! Reads what pytest has yet to print. It keeps its failures until its end, which a hang prevents.

use itertools::Itertools;
use snapshot::{TestOutcome, TestResult};

use super::attributes::Object;
use super::frames;
use super::{Interpreter, MOST_FRAMES, MOST_THREADS, NEXT_THREAD, code};
use crate::memory::{Address, Memory};
use ledger::python::Position;
use ledger::python::layout::{Layout, LineFormat};

/// Of each kind of report, so many of the first are read, and so many of the last.
const KEPT: u64 = 16;
const MOST_LINKS: usize = 1000;

/// The keys of `TerminalReporter.stats`.
const KINDS: [(&str, TestOutcome); 4] = [
    ("failed", TestOutcome::Failed),
    ("error", TestOutcome::Failed),
    ("skipped", TestOutcome::Skipped),
    ("xfailed", TestOutcome::ExpectedFailure),
];

// `PyBaseExceptionObject`, `PyTracebackObject` and `PyFrameObject`, in every version.
const ARGUMENTS: u64 = 24;
const NEXT_ENTRY: u64 = 16;
const ENTRY_FRAME: u64 = 24;
const ENTRY_INSTRUCTION: u64 = 32;
const INTERPRETER_FRAME: u64 = 24;

/// A run of pytest, on one thread of a rank.
pub(crate) struct Session<'a> {
    layout: &'a Layout,
    memory: &'a dyn Memory,
    thread: Address,
    /// Unless the user has switched it off.
    reporter: Option<Object<'a>>,
}

/// Whether this is the function that runs a whole session. Its first argument is the `Config`.
pub(crate) fn runs_a_session(frame: &snapshot::Frame) -> bool {
    frame.function.as_deref() == Some("wrap_session")
        && (frame.file.as_ref()).is_some_and(|it| it.ends_with("_pytest/main.py"))
}

impl<'a> Session<'a> {
    /// It may fail for a moment in a rank that is running Python code.
    pub fn find(interpreter: Interpreter, memory: &'a dyn Memory) -> Option<Self> {
        let layout = interpreter.layout;
        let pointer = |at| memory.pointer(at).ok().filter(|it| !it.is_null());
        let first = pointer(pointer(interpreter.runtime + layout.main)? + layout.first_thread);
        let threads = std::iter::successors(first, |&it| pointer(it + NEXT_THREAD));
        let mut budget = MOST_FRAMES;
        threads.take(MOST_THREADS).find_map(|thread| {
            let runs = frames::copy(layout, memory, thread, &mut budget)?;
            let all = runs
                .iter()
                .flat_map(|it| it.positions.iter().zip(&it.addresses));
            let (_, &frame) = all.rev().find(|(at, _)| {
                code::describe(layout, memory, **at).is_some_and(|it| runs_a_session(&it))
            })?;
            let config = Object::at(layout, memory, frame + layout.objects.locals);
            Some(Self {
                layout,
                memory,
                thread,
                reporter: config.and_then(reporter_of),
            })
        })
    }

    /// How many tests have a result.
    pub fn finished(&self) -> Option<u64> {
        (self.reporter?.attribute("_progress_nodeids_reported")?).length()
    }

    pub fn results(&self) -> Vec<TestResult> {
        let stats = self.reporter.and_then(|it| it.attribute("stats"));
        let of_kind = |(key, outcome)| {
            let reports = stats?.get(key)?;
            let count = reports.length()?;
            let kept = (0..count.min(KEPT)).chain(count.saturating_sub(KEPT).max(KEPT)..count);
            Some(kept.filter_map(move |index| result(reports.item(index)?, outcome)))
        };
        KINDS.into_iter().filter_map(of_kind).flatten().collect()
    }

    /// The exception that the thread is handling, which pytest has not seen yet.
    pub fn raised(&self, test: &str) -> Option<TestResult> {
        let (layout, at) = (self.layout, &self.layout.objects.exceptions);
        let first = Object::at(layout, self.memory, self.thread + at.first);
        let handlers = std::iter::successors(first, |it| it.field(at.previous));
        let mut values = handlers
            .take(MOST_LINKS)
            .filter_map(|it| it.field(at.value));
        let exception = values.find(|it| it.of_type("NoneType").is_none())?;
        let name = exception.type_name()?;
        // That is how a generator is closed.
        (name != "GeneratorExit").then_some(())?;
        let arguments = exception.field(ARGUMENTS);
        let texts = (0..2).filter_map(|index| arguments?.item(index)?.text());
        let entries =
            std::iter::successors(exception.field(at.traceback), |it| it.field(NEXT_ENTRY));
        let places = entries.take(MOST_LINKS).filter_map(|it| self.place_of(it));
        let place = places.max_by_key(|it| it.owner == snapshot::Owner::User);
        let place = place.unwrap_or_default();
        Some(TestResult {
            test: test.into(),
            outcome: TestOutcome::Raised,
            file: place.file,
            line: place.line,
            message: Some(std::iter::once(name).chain(texts).join(": ")),
        })
    }

    fn place_of(&self, entry: Object) -> Option<snapshot::Frame> {
        let mut frame = entry.of_type("traceback")?.field(ENTRY_FRAME)?;
        if matches!(self.layout.code.format, LineFormat::Locations(_)) {
            frame = frame.field(INTERPRETER_FRAME)?;
        }
        let position = Position {
            code: frame.field(self.layout.frame.code)?.address().0,
            offset: (self.memory.i32(entry.address() + ENTRY_INSTRUCTION).ok()?).into(),
        };
        code::describe(self.layout, self.memory, position)
    }
}

fn reporter_of(config: Object) -> Option<Object> {
    let manager = config.outside_cell()?.attribute("pluginmanager")?;
    manager.attribute("_name2plugin")?.get("terminalreporter")
}

fn result(report: Object, outcome: TestOutcome) -> Option<TestResult> {
    let details = report.attribute("longrepr");
    let crash = details.and_then(|it| it.attribute("reprcrash"));
    // A skip has the same three in a tuple.
    let part = |name, index| crash.map_or_else(|| details?.item(index), |it| it.attribute(name));
    let message = part("message", 2).or(details).and_then(Object::text);
    // In pytest 9.2, the name is an object that keeps its text.
    let name = (report.attribute("nodeid")).or_else(|| report.attribute("_id")?.slot("_str_cache"));
    Some(TestResult {
        test: name?.text()?,
        outcome,
        file: part("path", 0).and_then(Object::text),
        line: part("lineno", 1).and_then(Object::number),
        // pytest leaves out the type of a plain assertion.
        message: message.map(|it| match it.starts_with("assert ") {
            true => format!("AssertionError: {it}"),
            false => it,
        }),
    })
}
