//! `stacks --locals`.

use serde::Deserialize;
use snapshot::{Snapshot, Variable};

use testkit::*;

#[derive(Deserialize)]
struct Glance {
    snapshot: Snapshot,
}

struct Locals {
    snapshot: Snapshot,
    text: String,
}

impl Locals {
    /// Once all ranks are in `call`.
    fn of(job: &Job, size: usize, call: &str) -> Self {
        job.wait_for_output("ready", size);
        let file = job.folder().join("locals.json");
        job.wait_for(|| {
            let (pid, json) = (job.pid().to_string(), file.to_str().unwrap());
            let text = job.folder().join("locals.txt");
            mpiwhy(&[
                "stacks",
                "--locals",
                &pid,
                "-o",
                json,
                "-o",
                text.to_str().unwrap(),
            ])
            .success();
            let Glance { snapshot } = serde_json::from_str(&job.read("locals.json")).unwrap();
            let stacks = snapshot.ranks.iter().filter_map(|it| it.threads[0].stack);
            let arrived = stacks.filter(|&stack| {
                let mut names = snapshot
                    .frames_of(stack)
                    .filter_map(|it| it.function.as_ref());
                names.any(|name| name.contains(call))
            });
            let text = job.read("locals.txt");
            match arrived.count() == size {
                true => Ok(Self { snapshot, text }),
                false => Err(text),
            }
        })
    }

    fn named(&self, function: &str, name: &str) -> Vec<&Variable> {
        let is_wanted = |it: &&Variable| {
            let frame = self.snapshot.frames_of(it.stack).nth(it.depth as usize);
            it.name == name
                && frame
                    .unwrap()
                    .function
                    .as_ref()
                    .unwrap()
                    .ends_with(function)
        };
        self.snapshot.variables.iter().filter(is_wanted).collect()
    }

    /// Each row is a function, a variable, and the value that all ranks have. `?` allows a value
    /// to be unknown, but never to be another.
    #[track_caller]
    fn assert_values(&self, rows: &[(&str, &str, &str)]) {
        for &(function, name, expected) in rows {
            let found = self.named(function, name);
            let (value, may_lack) = (expected.trim_end_matches('?'), expected.ends_with('?'));
            let is_right = |it: &&Variable| it.value.as_ref().map_or(may_lack, |it| it == value);
            let holds = !found.is_empty() && found.iter().all(is_right);
            assert!(
                holds,
                "{name} of {function} is not {expected}:\n{}",
                self.text
            );
        }
    }
}

fn steps(mpi: Mpi, flags: &[&str]) -> Locals {
    let job = mpi.build_with("locals/steps.c", flags).start(4);
    let locals = Locals::of(&job, 4, "MPI_Recv");
    job.assert_unharmed();
    let lines = ["step = 2 [0,3]", "step = 3 [1-2]", "rank = (its rank)"];
    assert_mentions(&locals.text, &lines);
    locals.assert_values(&[
        ("main", "shadowed", "-2"),
        ("main", "absent", "null"),
        ("exchange", "phase", "WARM_UP"),
        ("exchange", "cells", "32000"),
        ("exchange", "residual", "0.25"),
        ("exchange", "passed", "41"),
        ("exchange", "calls", "5000000000"),
        ("wait_for", "tag", "32001"),
        ("wait_for", "message", "-5"),
    ]);
    assert!(locals.named("exchange", "phase")[0].is_parameter);
    assert!(locals.named("main", "scratch").is_empty());
    assert!(!locals.text.contains("no scalar"), "{}", locals.text);
    for (function, unset) in [("exchange", "later"), ("wait_for", "status")] {
        assert!(locals.named(function, unset).is_empty(), "{}", locals.text);
    }
    locals
}

#[test]
fn unoptimized_c_shows_who_is_behind() {
    let locals = steps(Mpi::Included, &["-g", "-O0"]);
    assert_mentions(&locals.text, &["is_odd = true [1,3]"]);
}

#[test]
fn optimized_c_says_what_the_compiler_dropped() {
    let locals = steps(Mpi::Included, &["-g", "-O2"]);
    assert_eq!(locals.named("exchange", "lost")[0].value, None);
    assert_mentions(&locals.text, &["not known: "]);
}

#[test]
fn a_build_with_lines_alone_is_told_what_it_lacks() {
    let job = Mpi::Included
        .build_with("locals/steps.c", &["-g1"])
        .start(4);
    let Locals { snapshot, text } = Locals::of(&job, 4, "MPI_Recv");
    assert_eq!(snapshot.variables, []);
    assert_mentions(&text, &["steps.c:", "no scalar variable", "-g1"]);
}

#[test]
fn other_forms_of_dwarf_give_the_same_values() {
    for form in ["-gdwarf-4 -gz -no-pie", "-gsplit-dwarf", "-flto"] {
        let flags = Vec::from_iter(["-g", "-O2"].into_iter().chain(form.split(' ')));
        steps(Mpi::Included, &flags);
    }
}

on_newer_mpis!(a_real_mpi_hides_no_variable);
fn a_real_mpi_hides_no_variable(mpi: Mpi) {
    steps(mpi, &["-g", "-O2"]);
}

on_mpis!(cpp_references_show_their_values, mpich_4: Mpich4);
fn cpp_references_show_their_values(mpi: Mpi) {
    for level in ["-O0", "-O2"] {
        let job = mpi.build_with("locals/grid.cpp", &["-g", level]).start(1);
        let locals = Locals::of(&job, 1, "MPI_Ssend");
        locals.assert_values(&[
            ("swap", "step", "-12"),
            ("swap", "side", "Right"),
            ("swap", "pass", "4"),
        ]);
        assert!(
            locals.named("swap", "label").is_empty() && locals.named("swap", "this").is_empty()
        );
    }
}

on_mpis!(fortran_arguments_show_their_values, mpich_4: Mpich4);
fn fortran_arguments_show_their_values(mpi: Mpi) {
    for level in ["-O0", "-O2"] {
        let job = mpi
            .build_with("locals/sweep.f90", &["-g", level, "-fno-inline"])
            .start(1);
        Locals::of(&job, 1, "pause").assert_values(&[
            ("sweep", "iteration", "6"),
            ("relax", "step", "6"),
            ("relax", "most", "17"),
            ("relax", "weight", "1.5"),
            ("relax", "converged", ".true."),
            ("relax", "extra", "?"),
        ]);
    }
}
