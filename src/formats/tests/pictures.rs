//! The pictures of sketched jobs.

use itertools::Itertools;
use snapshot::{Activity, Gap, Missing, Rank, SystemWait};

use crate::formats::DiagnosisFormat::{Html, Markdown, Text};
use crate::formats::html::{self, layout::Layout, ranks::RANKS};
use crate::formats::markdown::prose;
use crate::formats::text::page::colourless;
use crate::formats::{Options, Subject, dot};
use crate::report::Report;
use crate::wording::Sentences;
use crate::wording::diagram::Diagram;
use testkit::sketch::sketch;

const FOLDED: &Options = &Options { full: false };
const BOUNDARY: &str = "0: Waitall from 3 tag 499; at main:26 boundary:14
                        3: Waitall from 0 tag 505; at main:26 boundary:14
                        1-2: Allreduce; at main:27";

fn waits(report: &Report) -> Vec<String> {
    let diagram = Diagram::new(report, 30);
    let title = |node: usize| &diagram.nodes[node].title;
    let edges = diagram.edges.iter();
    let edges = edges.map(|it| format!("{} > {}: {}", title(it.from), title(it.to), it.label));
    edges.sorted().collect()
}

#[test]
fn arrows_say_what_is_awaited() {
    let expected = [
        "MPI_Allreduce > rank 0: absent",
        "MPI_Allreduce > rank 3: absent",
        "rank 0 > rank 3: needs tag 499",
        "rank 3 > rank 0: needs tag 505",
        "ranks 1-2 > MPI_Allreduce: ",
    ];
    assert_eq!(waits(&Report::new(sketch(BOUNDARY))), expected);
    assert_eq!(
        waits(&Report::new(sketch("0-99: Send to +1 tag 2"))),
        ["ranks 0-99 > ranks 0-99: sends tag 2 to rank+1"]
    );
}

#[test]
fn ranks_that_a_report_leaves_out_are_still_waited_for() {
    let mut report = Report::new(sketch(BOUNDARY));
    report.diagnosis.groups.pop();
    assert_eq!(waits(&report).len(), 2);
    let mut report = Report::new(sketch(BOUNDARY));
    report.diagnosis.groups.remove(0);
    let expected = [
        "MPI_Allreduce > ranks 0,3: absent",
        "ranks 1-2 > MPI_Allreduce: ",
    ];
    assert_eq!(waits(&report), expected);
}

#[test]
fn a_cycle_is_drawn_in_its_own_order() {
    let job = "0: Recv from 2\n1: Recv from 0\n2: Barrier on a\ncomm a 1-2";
    let diagram = Diagram::new(&Report::new(sketch(job)), 30);
    let titles = diagram.nodes.iter().map(|node| &node.title).collect_vec();
    assert_eq!(titles, ["rank 0", "rank 2", "MPI_Barrier", "rank 1"]);
}

#[test]
fn no_node_covers_another_or_a_label() {
    let rings = (1..=7).map(|last| format!("0-{last}: Send to +1 tag 11; at main:3"));
    let others = [BOUNDARY, "0: Recv from any\n1: computing\n2-9: Barrier"];
    for job in rings.chain(others.map(String::from)) {
        let layout = Layout::new(&Diagram::new(&Report::new(sketch(&job)), 30));
        let labels = layout.edges.iter().map(|route| route.label);
        let areas = layout.nodes.iter().copied().chain(labels);
        let mut pairs = areas.tuple_combinations();
        assert!(pairs.all(|(one, other)| !one.overlaps(other)), "{job}");
    }
}

#[test]
fn a_large_graph_keeps_what_is_nearest_to_the_culprits() {
    let victims = (1..100).map(|rank| format!("{rank}: Recv from -1; at main:{rank}"));
    let job = format!("0: computing\n{}", victims.format("\n"));
    let diagram = Diagram::new(&Report::new(sketch(&job)), 3);
    let titles = diagram.nodes.iter().map(|node| &node.title).collect_vec();
    assert_eq!(titles, ["rank 0", "rank 1", "rank 2"]);
    assert!(diagram.omission.unwrap().contains("97 nodes and 97 waits"));
}

#[test]
fn a_page_says_when_it_holds_only_some_ranks() {
    let job = format!("0-{}: Barrier\n{RANKS}: computing", RANKS - 1);
    let page = colourless(|out| html::write(Subject::Job(&Report::new(sketch(&job))), FOLDED, out));
    assert!(page.contains(&format!("hold {RANKS} of {} ranks", RANKS + 1)));
    assert!(page.contains(&format!("[{RANKS},[0],")), "no culprit");
}

#[test]
fn even_a_full_page_holds_only_so_many_ranks_that_were_not_read() {
    let mut job = sketch("0-1: Barrier\n2: missing");
    job.job.size = snapshot::MOST_RANKS;
    let report = Report::new(job);
    let page = colourless(|out| html::write(Subject::Job(&report), &Options { full: true }, out));
    assert!(page.contains(&format!("hold {} of 16777216 ranks", RANKS + 2)));
}

#[test]
fn the_tree_is_in_the_form_that_stat_reads() {
    let dot = colourless(|out| dot::tree(&sketch(BOUNDARY), FOLDED, out));
    for line in [
        r#"0 [pos="0,0", label="/", fillcolor="#,
        r#"1 [pos="0,0", label="main@/src/app.c:26", fillcolor="#,
        "0 -> 1 [label=\"[0,3]\"]\n",
        "0 -> 2 [label=\"[1-2]\"]\n",
        r#"label="MPI_Waitall""#,
    ] {
        assert!(dot.contains(line), "no {line} in\n{dot}");
    }
}

#[test]
fn markdown_sets_as_code_whatever_a_forge_would_act_on() {
    assert_eq!(
        prose("use `mpiwhy run`, or `a"),
        "use `mpiwhy run`, or `` `a ``"
    );
    assert_eq!(
        prose("ranks 0,2-3 (a.c:4), #3 @bob www.x.org <b> a`b"),
        "ranks 0,2-3 (`a.c:4`), `#3` `@bob` `www.x.org` `<b>` `` a`b ``"
    );
}

#[test]
fn every_format_heads_a_fix_and_a_gap_alike() {
    let mut job = sketch("0: computing\n1: Barrier");
    job.gaps.push(Gap::new(Rank(1), Missing::NoVariables));
    let report = Report::new(job);
    let gaps = Sentences::new(&report, false)
        .names
        .gaps(report.snapshot.gaps.iter(), 1);
    assert!(gaps.shown[0].label.ends_with(" for rank 1"));
    for (format, next) in [
        (Text, "\nNext: "),
        (Html, "<h2>Next</h2>"),
        (Markdown, "**Next:**"),
    ] {
        let text = colourless(|out| format.write(Subject::Job(&report), FOLDED, out));
        assert!(text.contains(next), "{text}");
        assert!(text.contains(&gaps.shown[0].label), "{text}");
    }
}

#[test]
fn only_a_remark_is_nested_under_the_line_before() {
    let markdown = |job| {
        let report = Report::new(job);
        colourless(|out| Markdown.write(Subject::Job(&report), FOLDED, out))
    };
    let text = markdown(sketch(
        "0: Recv from 1 tag 4; holds from 1 tag 5\n1: Barrier",
    ));
    assert!(text.contains("\n    - rank 1 sent tag 5 instead"), "{text}");

    let mut job = sketch("0: computing\n1: Barrier");
    let (path, holder) = (Some(" odd".into()), None);
    job.ranks[0].threads[0].activity =
        Activity::System(SystemWait::FileLock { path, holder }.into());
    let text = markdown(job);
    assert!(text.contains("\n  - odd is locked by"), "{text}");
}
