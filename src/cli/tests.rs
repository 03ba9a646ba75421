//! The examples, and the spellings of other tools.

use super::*;

fn parsed(line: &str) -> anyhow::Result<Command> {
    let words = shlex::split(line).unwrap().into_iter();
    let own = words.take_while(|word| word != ">" && word != "|");
    parse(own.map(Into::into).collect())
}

#[test]
fn every_help_has_an_example_that_parses() {
    let root = definition();
    root.clone().debug_assert();
    let names = root.get_subcommands().map(clap::Command::get_name);
    for name in names.chain(["mpiwhy"]) {
        let start = format!("mpiwhy {}", name.strip_prefix("mpiwhy").unwrap_or(name));
        assert!(!examples::of(name).is_empty(), "{name} has no example");
        for (_, line) in examples::of(name) {
            assert!(line.starts_with(&start), "{line}");
            if let Err(error) = parsed(line) {
                panic!("{line}: {error}");
            }
            for flag in ["-h", "--help"] {
                let help = parsed(&format!("{start} {flag}"))
                    .err()
                    .unwrap()
                    .to_string();
                assert!(help.contains(line), "{line} is not in\n{help}");
            }
        }
    }
}

#[test]
fn a_binary_named_padb_is_padb_but_still_an_agent() {
    let command = parsed("/opt/bin/padb --stack_trace 7");
    assert!(matches!(command, Ok(Command::Padb(it)) if it.stack_trace && it.jobs == ["7"]));
    assert!(matches!(parsed("padb agent"), Ok(Command::Agent(_))));
    let refusal = |line| parsed(line).err().unwrap().to_string();
    assert!(refusal("padb --kill").contains("padb's --kill is unsupported"));
    assert!(!refusal("mpiwhy attach --kill").contains("padb"));
}

#[test]
fn a_programs_and_a_compilers_arguments_are_their_own() {
    let Ok(Command::Mpiexec(options)) = parsed("mpiwhy mpiexec -np 3 a.out -np --help") else {
        panic!("not read as mpiexec");
    };
    assert_eq!(options.ranks(), 3);
    assert_eq!(options.command, ["a.out", "-np", "--help"]);
    let command = parsed("mpiwhy mpicc --help -v");
    assert!(matches!(command, Ok(Command::Mpicc { args }) if args == ["--help", "-v"]));
}
