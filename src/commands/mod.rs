//! One module for each subcommand.

pub mod agent;
pub mod demo;
pub mod diff;
pub mod doctor;
pub mod inspect;
pub mod jobs;
pub mod run;
pub mod schema;
pub mod show;
mod trial;
pub mod watch;
