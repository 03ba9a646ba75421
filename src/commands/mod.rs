//! One module for each subcommand.

pub mod agent;
pub mod demo;
pub mod diff;
pub mod doctor;
mod hung_job;
pub mod inspect;
pub mod jobs;
pub mod run;
pub mod schema;
pub mod show;
pub mod watch;
