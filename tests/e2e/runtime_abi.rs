//! The included runtime against MPICH 5's build of the standard ABI.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use itertools::Itertools;

use testkit::*;

fn their_header() -> PathBuf {
    cached("mpich-5").join("include/mpi_abi.h")
}

fn our_header() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("runtime/include/mpi.h")
}

fn preprocessed(header: &Path, flags: &[&str]) -> String {
    Outcome::of(limited("cc").args(["-E", "-P"]).args(flags).arg(header)).success()
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|it: char| !it.is_ascii_alphanumeric() && it != '_')
}

/// Builds C source with our `mpicc`, and runs it.
fn output_of(source: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("probe.c");
    fs::write(&path, source).unwrap();
    let program = Mpi::Included.build_with(&path, &["-std=c11"]);
    Outcome::of(&mut limited(&program.path)).success()
}

/// Each constant's name, size and value, and the layout of each type.
fn constants_and_layouts(header: &Path) -> BTreeSet<String> {
    const FIELDS: [&str; 3] = ["MPI_SOURCE", "MPI_TAG", "MPI_ERROR"];
    let text = preprocessed(header, &["-dD"]);
    let is_constant = |word: &&str| {
        word.starts_with("MPI_") && *word == word.to_uppercase() && !FIELDS.contains(word)
    };
    let constants = words(&text).filter(is_constant);
    let constants = constants.filter(|&word| word != "MPI_H_ABI").unique();
    let types = ["MPI_Aint", "MPI_Offset", "MPI_Count", "MPI_Status"];
    let shown = constants
        .map(|name| (name, format!("sizeof({name}), (long)({name})")))
        .chain(types.map(|name| (name, format!("sizeof({name}), (long)_Alignof({name})"))))
        .chain(FIELDS.map(|name| (name, format!("offsetof(MPI_Status, {name}), 0L"))))
        .map(|(name, values)| format!(r#"printf("{name} %zu %ld\n", {values});"#))
        .join("\n");
    let source = format!(
        "#include {header:?}\n#include <stddef.h>\n#include <stdio.h>\nint main(void) {{ {shown} }}"
    );
    output_of(&source).lines().map(str::to_owned).collect()
}

#[test]
fn constants_and_layouts_are_the_same() {
    if Mpi::Mpich5.is_available() {
        let [ours, theirs] = [our_header(), their_header()].map(|it| constants_and_layouts(&it));
        let differences = ours.symmetric_difference(&theirs).collect_vec();
        assert!(differences.is_empty(), "{differences:#?}");
        assert!(ours.contains("MPI_ERR_TRUNCATE 4 15") && ours.len() > 350);
    }
}

/// The compiler refuses a name that we lack or declare otherwise, and the linker one that we do
/// not export.
#[test]
fn every_function_is_declared_alike_and_exported() {
    if !Mpi::Mpich5.is_available() {
        return;
    }
    let text = preprocessed(&their_header(), &[]);
    let declarations = (text.split(';').map(str::trim))
        .filter(|it| it.contains("MPI_") && it.ends_with(')') && !it.contains("MPIX_"))
        .collect_vec();
    let functions = (declarations.iter().filter(|it| !it.starts_with("typedef")))
        .map(|it| words(it.split('(').next().unwrap()).last().unwrap())
        .collect_vec();
    assert!(functions.len() > 1300, "{functions:?}");
    let source = format!(
        "#include <mpi.h>\nvoid *all[] = {{ {} }};\n{};\nint main(void) {{}}",
        functions.join(", "),
        declarations.join(";\n"),
    );
    assert_eq!(output_of(&source), "");
}

#[test]
fn the_header_is_valid_in_old_and_new_c_and_cpp() {
    for (language, standard) in [
        ("c", "c89"),
        ("c", "c2x"),
        ("c++", "c++98"),
        ("c++", "c++20"),
    ] {
        let mut command = limited("cc");
        command.args(["-fsyntax-only", "-pedantic", "-Wall", "-Wextra", "-Werror"]);
        command.args(["-x", language, &format!("-std={standard}")]);
        Outcome::of(command.arg(our_header())).success();
    }
}

#[test]
fn programs_built_for_one_library_run_on_the_other() {
    if !Mpi::Mpich5.is_available() {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let their_libraries = cached("mpich-5").join("lib");
    let build_and_run = |compiler: Vec<String>, runner: Mpi, source: &str| {
        let program = folder.path().join("program");
        let mut build = limited(&compiler[0]);
        build.args(&compiler[1..]).envs(Mpi::Mpich5.environment());
        Outcome::of(build.arg(fixture(source)).arg("-o").arg(&program)).success();

        let mut launch = Launch::of(runner.tool("mpiexec")).args(["-n", "2"]);
        if runner == Mpi::Mpich5 {
            launch = launch.env("LD_LIBRARY_PATH", their_libraries.to_str().unwrap());
        }
        for (name, value) in runner.environment() {
            launch = launch.env(name, &value);
        }
        launch.args([program]).start().finish().success()
    };
    for (compiler, runner, library) in [
        (Mpi::Mpich5.tool("mpicc_abi"), Mpi::Included, "mpiwhy"),
        (Mpi::Included.tool("mpicc"), Mpi::Mpich5, "MPICH"),
    ] {
        let run = |source| build_and_run(compiler.clone(), runner, source);
        assert_mentions(&run("runtime/library.c"), &[library]);
        for topic in ["point_to_point", "datatypes", "error_handlers"] {
            let source = format!("runtime/correct/{topic}.c");
            assert_eq!(build_and_run(compiler.clone(), runner, &source), "passed\n");
        }
    }
}
