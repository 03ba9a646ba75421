//! Our own signals: receiving them, and following the command into a pause or a death.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::Signal::{self, *};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;
use signal_hook::low_level::emulate_default_handler;

const FORWARDED: [Signal; 10] = [
    SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGWINCH, SIGTSTP, SIGCONT,
];

#[derive(Clone, Copy)]
pub(super) struct Received {
    pub signal: Signal,
    /// The terminal sent it to our whole process group.
    pub from_terminal: bool,
}

pub(super) fn listen(receive: impl Fn(Received) + Send + 'static) -> io::Result<()> {
    // A signal that we were told to ignore, as by nohup, stays ignored here and in the command.
    let status = procfs::process::Process::myself().and_then(|it| it.status());
    let ignored = status.map_or(0, |status| status.sigign);
    let numbers = FORWARDED.into_iter().map(|signal| signal as i32);
    let heeded = numbers.filter(|number| ignored >> (number - 1) & 1 == 0);
    let mut signals = SignalsInfo::<WithRawSiginfo>::new(heeded.chain([SIGCHLD as i32]))?;
    let relay = move || {
        for info in signals.forever() {
            let Ok(signal) = Signal::try_from(info.si_signo) else {
                continue;
            };
            // A hang-up goes to the session's leader alone, and that may be us.
            let is_for_group = matches!(signal, SIGINT | SIGQUIT | SIGTSTP | SIGWINCH);
            receive(Received {
                signal,
                from_terminal: is_for_group && info.si_code == libc::SI_KERNEL,
            });
        }
    };
    std::thread::Builder::new().spawn(relay).map(drop)
}

/// Returns when we are continued.
pub(super) fn suspend_ourselves() {
    let _ = emulate_default_handler(SIGTSTP as i32);
}

/// Dies by the signal that ended the command, if one did: a shell breaks a loop only for that.
pub(super) fn die_like(status: ExitStatus) {
    if let Some(signal) = status.signal() {
        // Our core file would be of no use, and might replace the command's.
        let _ = setrlimit(Resource::RLIMIT_CORE, 0, 0);
        let _ = nix::sys::prctl::set_dumpable(false);
        let _ = emulate_default_handler(signal);
    }
}
