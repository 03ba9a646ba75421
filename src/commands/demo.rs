//! `mpiwhy demo`: hangs a bundled program on the included runtime and diagnoses it.

use std::process::ExitCode;

use clap::{Args, ValueEnum};

use super::hung_job::{self, Bundled, Tools};
use crate::formats::{DiagnosisFormat, Options, Subject};
use crate::output::{OutputArgs, Outputs, tell};

#[derive(Args)]
pub struct DemoArgs {
    /// The program to hang
    #[arg(value_enum, ignore_case = true, default_value = "periodic-boundary")]
    name: Demo,

    #[command(flatten)]
    output: OutputArgs<DiagnosisFormat>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Demo {
    /// 4 ranks, two of which compute different tags
    #[value(alias = "periodic_boundary")]
    PeriodicBoundary,
    /// 64 ranks in Waitall, and one message never sent
    #[value(alias = "lost_message")]
    LostMessage,
    /// 4 ranks in Comm_dup, on different communicators
    #[value(alias = "comm_dup")]
    CommDup,
    /// 3 ranks, one in Recv and two in Send
    #[value(alias = "recv_send")]
    RecvSend,
}

impl Demo {
    fn program(self) -> Bundled {
        macro_rules! fixture {
            ($folder:literal, $file:literal, $ranks:literal) => {
                Bundled {
                    file: $file,
                    source: include_str!(concat!("../../fixtures/", $folder, $file)),
                    ranks: $ranks,
                }
            };
        }
        match self {
            Self::PeriodicBoundary => fixture!("cases/", "periodic_boundary.c", 4),
            Self::LostMessage => fixture!("", "lost_message.c", 64),
            Self::CommDup => fixture!("", "comm_dup.c", 4),
            Self::RecvSend => fixture!("", "recv_send.c", 3),
        }
    }
}

pub fn run(args: &DemoArgs) -> anyhow::Result<ExitCode> {
    let outputs = Outputs::check(&args.output)?;
    let program = args.name.program();
    let Bundled { file, ranks, .. } = program;
    tell(&format!(
        "Building {file}, and running it on {ranks} ranks until it hangs...\n"
    ));
    let report = hung_job::diagnose(&program, &Tools::included()?, false)?;
    outputs.write(&|format, out| format.write(Subject::Job(&report), &Options::default(), out))?;
    Ok(ExitCode::SUCCESS)
}
