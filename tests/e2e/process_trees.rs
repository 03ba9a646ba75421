//! `stacks` on processes that are no job.

use testkit::*;

#[test]
fn stacks_merges_any_processes_and_tells_which_is_which() {
    let job = Launch::script("sleep 101 & sleep 102 & wait").start();
    let text = job.wait_for(
        || match mpiwhy(&["stacks", &job.pid().to_string()]).stdout {
            text if text.contains("[1-2]") && text.matches("  sleep 10").count() == 2 => Ok(text),
            text => Err(text),
        },
    );
    let shell = format!("[0] PID {}  sh -c", job.pid());
    assert_mentions(&text, &[&shell, "nanosleep", "3 processes"]);
    for child in descendants(job.pid()) {
        assert_mentions(&text, &[&format!("] PID {child}  ")]);
    }
    assert_omits(&text, &["ranks"]);
    job.assert_unharmed();
}
