//! Help, the man page and completions.

use testkit::*;

/// As the main help lists them.
fn commands() -> Vec<String> {
    let help = mpiwhy(&["--help"]).success();
    let list = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let list = list.take_while(|line| !line.is_empty());
    let names = list.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    let names = names.filter(|name| !["", "help"].contains(name));
    let names: Vec<_> = names.map(String::from).collect();
    assert!(names.iter().any(|name| name == "watch"), "{help}");
    names
}

#[test]
fn every_command_has_an_example_and_a_place_in_the_manuals() {
    let page = mpiwhy(&["man"]).success();
    assert_mentions(&page, &[".TH MPIWHY 1", r"\-\-interval", "123"]);
    let manual = include_str!("../../docs/commands.md");
    for name in commands() {
        let help = mpiwhy(&[&name, "--help"]).success();
        assert_mentions(&help, &["Examples:", &format!("\n  mpiwhy {name}")]);
        assert_mentions(&page, &[&format!(".SS \"mpiwhy {name}\"")]);
        assert_mentions(manual, &[&format!("`{name}")]);
    }
}

#[test]
fn bash_completes_commands_options_and_values() {
    let script = r#"
        source <("$0" completions BASH)
        COMP_WORDS=(mpiwhy "$@") COMP_CWORD=$#
        _mpiwhy mpiwhy "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
        echo "${COMPREPLY[@]}""#;
    for (typed, offered) in [
        ("wat", "watch\n"),
        ("padb --proc-s", "--proc-summary\n"),
        ("attach --format js", "json\n"),
    ] {
        let mut bash = limited("bash");
        bash.args(["-c", script, mpiwhy_path()])
            .args(typed.split(' '));
        assert_eq!(Outcome::of(&mut bash).success(), offered);
    }
    for shell in ["zsh", "fish"] {
        assert_mentions(&mpiwhy(&["completions", shell]).success(), &["mpi-watch"]);
    }
    let unknown = mpiwhy(&["completions", "csh"]);
    assert_eq!(unknown.status, Some(2));
    assert_mentions(&unknown.stderr, &["bash", "zsh"]);
}
