//! End-to-end tests: the `mpiwhy` binary on real jobs. One binary, so that it is linked once.

#[macro_use]
pub mod support;

mod adverse;
mod applications;
mod arguments;
mod cases;
mod ci_outputs;
mod cluster;
mod correct;
mod demo;
mod discovery;
mod doctor;
mod errors;
mod fixtures;
mod fuzz;
mod harmless;
mod harness;
mod help;
mod launch;
mod locals;
mod monitor;
mod mpich;
mod open_mpi;
mod output_files;
mod padb;
mod pictures;
mod privacy;
mod python;
mod random;
mod recorded;
mod recorder;
mod recorder_reach;
mod recorder_results;
mod run;
mod run_signals;
mod run_stalls;
mod run_strict;
mod runtime;
mod runtime_abi;
mod runtime_build;
mod runtime_launch;
mod runtime_ledger;
mod saved;
mod scale;
mod setting;
#[path = "../../analyzers/tests/sketch/mod.rs"]
mod sketch;
mod soak;
mod stacks;
mod system_waits;
mod transports;
mod watch;
