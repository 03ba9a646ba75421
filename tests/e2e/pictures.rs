//! HTML, DOT and Markdown, each read by the program that users would read it with.

mod browser;

use std::fs::{self, File};
use std::path::Path;

use mpiwhy::formats::{DiagnosisFormat, Subject};
use quick_junit::TestCaseStatus;
use serde_json::Value;

use browser::Browser;
use testkit::*;

/// What `fixtures/odd_name.c` calls its communicator, and how people are shown that.
const NAME: &str = "</script><img src=x>\"'&lt;\n\x1b[31m\x1b]0;t\x07 ```*a* \\N]]>";
const SHOWN: &str = r#"</script><img src=x>"'&lt;\n\u{1b}[31m\u{1b}]0;t\u{7} ```*a* \N]]>"#;

fn has(tool: &str) -> bool {
    require(which::which(tool).is_ok(), tool)
}

/// A hung job, with `report.EXTENSION` in its folder for each of `extensions`.
fn reported(extensions: &[&str]) -> Job {
    let job = Mpi::Included.build("odd_name.c").start(4);
    job.await_deadlock(&[("0-1", "MPI_Recv"), ("2-3", "MPI_Barrier")]);
    let mut attach = limited(mpiwhy_path());
    attach.args(["attach", &job.pid().to_string()]);
    for extension in extensions {
        let file = job.folder().join(format!("report.{extension}"));
        attach.arg("-o").arg(file);
    }
    let outcome = Outcome::of(attach.env("CLICOLOR_FORCE", "1"));
    assert_eq!(outcome.status, Some(123), "{outcome:?}");
    assert_mentions(&outcome.stdout, &["\x1b[", SHOWN]);
    assert!(!outcome.stdout.contains("\x1b]") && !outcome.stdout.contains('\x07'));
    job
}

/// The lines of text that Graphviz draws in the nodes.
fn drawn(file: &Path) -> Vec<String> {
    let outcome = Outcome::of(limited("dot").arg("-Tjson").arg(file));
    assert_eq!(outcome.stderr, "");
    let graph: Value = serde_json::from_str(&outcome.success()).unwrap();
    let nodes = graph["objects"].as_array().unwrap().iter();
    let strokes = nodes.flat_map(|node| node["_ldraw_"].as_array().unwrap());
    (strokes.filter_map(|it| it["text"].as_str().map(String::from))).collect()
}

#[test]
fn a_communicators_name_stays_text_in_every_format() {
    let extensions = ["txt", "json", "xml", "html", "dot", "md"];
    let job = reported(&extensions);
    for extension in extensions {
        let text = job.read(&format!("report.{extension}"));
        let is_control = |it: char| it.is_control() && !"\n\t".contains(it);
        assert!(!text.contains(is_control), "{extension}: {text:?}");
    }
    assert_mentions(&job.read("report.txt"), &[SHOWN]);

    let mut json: Value = serde_json::from_str(&job.read("report.json")).unwrap();
    let snapshot: snapshot::Snapshot = serde_json::from_value(json["snapshot"].take()).unwrap();
    assert!((snapshot.communicators.iter()).any(|it| it.name.as_deref() == Some(NAME)));

    let junit = quick_junit::Report::deserialize_from_str(&job.read("report.xml")).unwrap();
    match &junit.test_suites[0].test_cases[0].status {
        TestCaseStatus::NonSuccess { description, .. } => {
            assert_mentions(description.as_ref().unwrap(), &[SHOWN]);
        }
        other => panic!("{other:?}"),
    }

    // The browser's test reads the page.
    let page = job.read("report.html");
    assert!(!page.contains("<img") && page.matches("</script>").count() == 2);

    if has("dot") {
        let lines = drawn(&job.folder().join("report.dot"));
        for line in ["rank 0 (culprit)", "ranks 2-3", &format!("on \"{SHOWN}\"")] {
            assert!(lines.iter().any(|it| it.starts_with(line)), "{lines:#?}");
        }
        let (pid, tree) = (job.pid().to_string(), job.folder().join("tree.dot"));
        mpiwhy(&["stacks", &pid, "-o", tree.to_str().unwrap()]).success();
        assert_mentions(
            &drawn(&tree).join("\n"),
            &["/\nmain@", "odd_name.c:14\n", "\nMPI_Recv"],
        );
    }

    if has("cmark-gfm") {
        let mut render = limited("cmark-gfm");
        render.args([
            "--unsafe",
            "-e",
            "autolink",
            "-e",
            "table",
            "-e",
            "strikethrough",
        ]);
        let html = Outcome::of(render.arg(job.folder().join("report.md"))).success();
        for markup in ["<img", "</script", "<em>", "<a "] {
            assert!(!html.contains(markup), "{html}");
        }
        let text = html.replace("<code>", "").replace("</code>", "");
        let text = text.replace("&lt;", "<").replace("&gt;", ">");
        let text = text.replace("&quot;", "\"").replace("&amp;", "&");
        let (prose, blocks) = text.split_once("<details>").unwrap();
        assert_mentions(prose, &["<strong>Deadlock:</strong>", SHOWN]);
        assert_mentions(blocks, &[SHOWN]);
    }
}

#[test]
fn the_page_works_in_a_browser() {
    if !has("chromium") {
        return;
    }
    let job = reported(&["html"]);
    let browser = &mut Browser::start();
    browser.open(&job.folder().join("report.html"));
    a_click_on_a_culprit_finds_its_receive(browser);
    the_keyboard_reaches_ranks_and_the_search(browser);
    the_colours_follow_the_system(browser);
    ten_thousand_ranks_are_all_there(browser, &job.folder().join("large.html"));
    assert!(browser.console.is_empty(), "{:#?}", browser.console);
    assert_eq!(browser.requests.len(), 2, "{:?}", browser.requests);
}

fn a_click_on_a_culprit_finds_its_receive(browser: &mut Browser) {
    browser.await_text("header", "Ranks 0 and 1 wait for each other");
    assert_eq!(browser.count("#graph .node.culprit"), 2);
    browser.click("#graph .culprit[href='#rank=1']");
    let receive = format!("a message from rank 0, tag 71, on \"{SHOWN}\"");
    let sheet = browser.await_text("#sheet", &receive);
    assert_mentions(&sheet, &["PENDING RECEIVES", "odd_name.c:14"]);
    browser.await_text("#groups", SHOWN);
    assert_eq!(browser.count("img"), 0);

    browser.click("#cell3");
    browser.await_text("#sheet", "MPI_Barrier");
    browser.click("#own-tree summary .step");
    assert!(!browser.await_text("#own-tree", "main").contains("MPI_"));
}

fn the_keyboard_reaches_ranks_and_the_search(browser: &mut Browser) {
    browser.evaluate("document.querySelector('#graph a').focus()");
    browser.press("Tab");
    browser.press("Enter");
    browser.await_text("#sheet", "tag 71");
    // Past the other ranks' node, the panel's controls and its source, to the map.
    let mut stops = (0..10).map(|_| {
        browser.press("Tab");
        browser.evaluate("document.activeElement.id")
    });
    assert!(stops.any(|id| id == "map"));
    browser.press("ArrowLeft");
    browser.await_text("#sheet", "tag 70");

    "/barr"
        .chars()
        .for_each(|it| browser.press(&it.to_string()));
    browser.await_text("#matches", "1 match");
    let tree = browser.await_text("#own-tree", "MPI_Barrier");
    assert!(!tree.contains("MPI_Recv"), "{tree}");
}

fn the_colours_follow_the_system(browser: &mut Browser) {
    let red = "+getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0]";
    for (scheme, shades) in [("dark", 0..50), ("light", 200..256)] {
        browser.prefer(scheme);
        assert!(shades.contains(&browser.evaluate(red).as_u64().unwrap()));
    }
}

fn ten_thousand_ranks_are_all_there(browser: &mut Browser, page: &Path) {
    let mut snapshot = testkit::sketch::sketch(
        "0-9997: Recv from +1 tag 3; at main:20
         9998: Recv from 9999 tag 4; at main:21
         9999: Recv from 9998 tag 5; at main:22",
    );
    snapshot.context.sources.push(snapshot::Excerpt {
        file: "/src/app.c".into(),
        first_line: 19,
        lines: vec!["if (rank < last)".into(), "\tpass(\"<b>\");".into()],
    });
    let (report, options) = (mpiwhy::report::Report::new(snapshot), Default::default());
    let mut file = File::create(page).unwrap();
    (DiagnosisFormat::Html.write(Subject::Job(&report), &options, &mut file)).unwrap();
    assert!(fs::metadata(page).unwrap().len() < 1_500_000);
    browser.open(page);
    assert_eq!(browser.count("#map .cell"), 10_000);
    assert_eq!(browser.count("#graph .node"), 3);
    browser.click("#cell7777");
    browser.await_text("#sheet", "a message from rank 7778, tag 3");
    browser.await_text("#sheet .source .here", "pass(\"<b>\");");
}
