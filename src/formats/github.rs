//! GitHub Actions: annotations on the guilty lines, and the step's summary.

use std::env;
use std::fs::OpenOptions;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use analyzers::{Group, Place, Situation, Standing, VerdictKind};
use anyhow::Context;
use itertools::Itertools;

use super::markdown::{code_block, fence_for};
use super::subject::Options;
use super::text::{self, page::colourless};
use crate::escape::escape;
use crate::report::Report;
use crate::report::run::{DiagnosedJob, Outcome};
use crate::wording::Sentences;
use crate::wording::grammar::agree;
use crate::wording::run::job_name;

/// GitHub shows no more errors than this for a step.
const MOST_ANNOTATIONS: usize = 10;
/// GitHub drops the whole of a summary that is any longer.
const MOST_SUMMARY_BYTES: u64 = 1 << 20;

/// A file as the repository names it, and a line of it.
type Site = (String, u32);

/// Under GitHub Actions, annotates a job and adds it to the summary.
pub fn announce(outcome: &Outcome, job: &DiagnosedJob) -> anyhow::Result<()> {
    if !is_actions() {
        return Ok(());
    }
    let path = |name| {
        env::var_os(name)
            .filter(|it| !it.is_empty())
            .map(PathBuf::from)
    };
    let step = Step {
        workspace: path("GITHUB_WORKSPACE").and_then(|it| it.canonicalize().ok()),
        summary: path("GITHUB_STEP_SUMMARY"),
    };
    // The runner reads commands from stderr too, but only at the start of a line.
    let lines = format!("\n{}", step.annotations(&job.report));
    let annotated = io::stderr().write_all(lines.as_bytes());
    let text = colourless(|out| text::job(outcome, job, &Options::default(), out));
    step.summarize(&job.report, &text)
        .context("cannot add to GITHUB_STEP_SUMMARY")?;
    Ok(annotated?)
}

/// Under GitHub Actions, keeps what is rendered from being taken for commands.
pub fn guard_log(
    log: &mut dyn Write,
    render: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    if !is_actions() {
        return render(log);
    }
    let mut text = Vec::new();
    render(&mut text)?;
    log.write_all(defuse(&String::from_utf8_lossy(&text)).as_bytes())
}

fn is_actions() -> bool {
    env::var_os("GITHUB_ACTIONS").is_some_and(|value| value == "true")
}

/// The workflow step that we run in.
pub(super) struct Step {
    pub workspace: Option<PathBuf>,
    pub summary: Option<PathBuf>,
}

impl Step {
    /// Lines for the log: one for each line of source that has a culprit, or else one for the job.
    pub fn annotations(&self, report: &Report) -> String {
        let groups = report.diagnosis.groups.iter();
        let culprits = groups.filter(|group| group.standing == Standing::Culprit);
        // A call from within a library is blamed on the line that entered the library.
        let innermost = |path: &[Place]| path.iter().rev().find_map(|place| self.locate(place));
        let sites = culprits.map(|group| (innermost(&group.path), group));
        let mut sites = sites.into_group_map().into_iter().collect_vec();
        if sites.is_empty() {
            sites.push((None, Vec::new()));
        }
        sites.sort_by_key(|(site, _)| (site.is_none(), site.clone()));
        let shown = sites.into_iter().take(MOST_ANNOTATIONS);
        shown
            .map(|(site, groups)| annotation(report, site, &groups))
            .collect()
    }

    fn locate(&self, place: &Place) -> Option<Site> {
        let workspace = self.workspace.as_deref()?;
        let file = workspace.join(place.file.as_ref()?).canonicalize().ok()?;
        let name = file.strip_prefix(workspace).ok().and_then(Path::to_str)?;
        Some((name.to_owned(), place.line?))
    }

    /// Appends the diagnosis, which is `text`, to the summary.
    pub fn summarize(&self, report: &Report, text: &str) -> io::Result<()> {
        let Some(path) = &self.summary else {
            return Ok(());
        };
        let (verdict, name) = (Sentences::new(report, false).word(), job_name(report));
        let (tick, text) = (fence_for(&name, 1), code_block(text.trim()));
        let section = format!("\n### mpiwhy: {verdict}, {tick} {name} {tick}\n\n{text}");
        let mut file = OpenOptions::new().create(true).append(true).open(path)?;
        if file.metadata()?.len() + section.len() as u64 > MOST_SUMMARY_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        // In one write, since other watchdogs of this step may be appending too.
        file.write_all(section.as_bytes())
    }
}

/// The runner takes `::` for a command at the start of a line, and `##[` anywhere in it.
pub(super) fn defuse(text: &str) -> String {
    let defuse_line = |line: &str| {
        let visible = anstream::adapter::strip_str(line).to_string();
        if visible.trim_start().starts_with("::") {
            line.replacen(':', r"\:", 1)
        } else {
            line.to_owned()
        }
    };
    let text = defuse_brackets(text);
    text.split_inclusive('\n').map(defuse_line).collect()
}

/// In a way that leaves JSON its meaning.
fn defuse_brackets(text: &str) -> String {
    text.replace("##[", r"##\u005b")
}

fn annotation(report: &Report, site: Option<Site>, groups: &[&Group]) -> String {
    let sentences = Sentences::new(report, false);
    let level = match sentences.gravity() {
        VerdictKind::Progressing => "warning",
        VerdictKind::Deadlock | VerdictKind::Stalled => "error",
    };
    let place = site.map_or_else(String::new, |(file, line)| {
        format!("file={},line={line},", escape_property(&file))
    });
    let verdict = sentences.word();
    let title = escape_property(&format!("mpiwhy: {verdict}, {}", job_name(report)));
    let mut lines = vec![sentences.summary()];
    for group in groups {
        let call = match &group.situation {
            Situation::Mpi(call) => escape(group.library_call.as_ref().map_or(call, |it| &it.name)),
            _ if report.snapshot.is_pytorch() => "no collective".into(),
            _ => "no MPI call".into(),
        };
        let noun = agree(&group.ranks, "Rank", "Ranks");
        lines.push(format!("{noun} {}, in {call}", group.ranks));
        lines.extend(sentences.details(group).iter().map(|it| format!("  {it}")));
    }
    lines.extend(sentences.causes().take(1).flatten().map(|it| it.text));
    let message = escape_data(&lines.join("\n"));
    let command = format!("::{level} {place}title={title}::{message}\n");
    // A test runner that puts a prefix before this line would leave it to the older syntax.
    defuse_brackets(&command)
}

fn escape_data(text: &str) -> String {
    text.replace('%', "%25")
        .replace('\r', "%0D")
        .replace('\n', "%0A")
}

fn escape_property(text: &str) -> String {
    escape_data(text).replace(':', "%3A").replace(',', "%2C")
}
