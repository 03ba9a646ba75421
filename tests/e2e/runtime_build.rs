//! The included runtime's compiler wrappers, as people and build systems use them.

use testkit::*;

/// Runs a script with `mpiwhy` as `$1` and the fixture project as `$2`. The runtime is unpacked
/// under a folder of this name.
fn with_cache(name: &str, script: &str) -> String {
    let script = format!(r#"set -e; export XDG_CACHE_HOME="$PWD/$3"; {script}"#);
    let launch = Launch::script(&script).args([mpiwhy_path()]);
    let launch = launch.args([fixture("runtime/project")]).args([name]);
    launch.start().finish().success()
}

#[test]
fn what_is_shown_builds_the_program_in_a_shell() {
    let script = r#"
        line=$("$1" mpicc -show "$2/size.c" -o 'a b'); test ! -e 'a b'; eval "$line"; './a b'
        eval "cc $("$1" mpicc --showme:compile) -c \"\$2/size.c\""
        eval "cc size.o $("$1" mpicc -showme:link)"; ./a.out"#;
    for name in ["with space", "it's \"odd\", `very`"] {
        assert_eq!(with_cache(name, script), "1 ranks\n1 ranks\n");
    }
}

#[test]
fn queries_name_the_compiler_and_link_only_where_it_would() {
    let shown = |arguments: &[&str]| {
        let mut command = limited(mpiwhy_path());
        command
            .env("MPIWHY_CC", "ccache gcc")
            .env_remove("MPIWHY_CXX");
        Outcome::of(command.args(arguments)).success()
    };
    for (arguments, start, links) in [
        (&["mpicc", "-show"][..], "ccache gcc -I", true),
        (&["mpicc", "-c", "a.c", "-show"], "ccache gcc -I", false),
        (&["mpicxx", "-showme"], "c++ -I", true),
        (&["mpicxx", "-link-info"], "c++ -I", true),
        (&["mpicxx", "-compile-info"], "c++ -I", false),
        (&["mpicc", "-showme:libs"], "mpi_abi\n", false),
    ] {
        let line = shown(arguments);
        assert!(line.starts_with(start), "{line}");
        assert_eq!(line.contains("-lmpi_abi"), links, "{line}");
    }
    assert_eq!(mpiwhy(&["mpicc", "-showme:more"]).status, Some(2));
}

#[test]
fn the_home_stands_in_for_an_installed_mpi() {
    let script = r#"
        home=$("$1" mpi-home); test "$home" = "$("$1" mpi-home)"; PATH=$home/bin:$PATH
        mpicxx "$2/size.cpp"; mpirun -np 2 a.out
        cc -I"$home/include" "$2/size.c" -L"$home/lib" -lmpi_abi; mpiexec ./a.out"#;
    assert_eq!(with_cache("cache", script), "2 ranks\n2 ranks\n1 ranks\n");
}

#[test]
fn cmake_finds_it_and_ctest_runs_on_it() {
    if !require(which::which("cmake").is_ok(), "cmake") {
        return;
    }
    let script = r#"cmake -DMPI_HOME="$("$1" mpi-home)" -S "$2" -B build
        cmake --build build; cd build; ctest --output-on-failure; ./in_c"#;
    let log = with_cache("with space", script);
    assert_mentions(&log, &["libmpi_abi", "0 tests failed out of 2", "1 ranks"]);
}
