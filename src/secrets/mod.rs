//! Masks evident passwords, tokens and keys in all that we show or save. See `docs/tickets.md`.
//!
//! Masking twice changes nothing, so a saved report is treated like a live one.

mod names;
mod scan;
#[cfg(test)]
mod tests;
mod values;

use std::sync::Arc;

use snapshot::{Activity, Channel, Snapshot, SystemWait, edit_records};

pub use scan::{mask, mask_command};

/// Leaves the names and paths of code as they are, since frames and sources are joined by them.
pub fn mask_snapshot(snapshot: &mut Snapshot) {
    let context = &mut snapshot.context;
    mask_command(&mut context.launcher_command);
    for program in &mut context.programs {
        mask_command(&mut program.command);
    }
    for line in context.sources.iter_mut().flat_map(|it| &mut it.lines) {
        *line = scan::mask_source(line);
    }
    context.started_by_test.iter_mut().for_each(mask_in_place);
    for progress in context.suite.iter_mut().map(|it| &mut it.progress) {
        progress.test.iter_mut().for_each(mask_in_place);
        for result in &mut progress.results {
            mask_in_place(&mut result.test);
            // An assertion quotes code, and its text may be any.
            (result.message.iter_mut()).for_each(|it| *it = mask(&scan::mask_source(it)));
        }
    }
    let job = &mut snapshot.job;
    (job.program.iter_mut())
        .chain(job.launcher.iter_mut().map(|it| &mut it.name))
        .chain(job.library.iter_mut().flat_map(|it| &mut it.version))
        .chain(
            snapshot
                .communicators
                .iter_mut()
                .flat_map(|it| &mut it.name),
        )
        .chain((snapshot.gaps.iter_mut()).flat_map(|it| it.texts_mut().map(|(_, text)| text)))
        .chain(&mut snapshot.unreachable_hosts)
        .for_each(mask_in_place);
    edit_records(&mut snapshot.ranks, |record| {
        (record.threads.iter_mut()).for_each(|it| mask_activity(&mut it.activity));
    });
    if let Some(launch) = &mut snapshot.launch {
        (launch.remote_hosts.iter_mut().flatten()).for_each(mask_in_place);
        for process in &mut launch.processes {
            mask_in_place(&mut process.name);
            mask_activity(&mut process.activity);
        }
    }
}

pub fn mask_in_place(text: &mut String) {
    *text = mask(text);
}

fn mask_activity(activity: &mut Activity) {
    let Activity::System(wait) = activity else {
        return;
    };
    let (text, processes) = match Arc::make_mut(wait) {
        SystemWait::Io { channel, peers, .. } => match channel {
            Channel::Pipe => (None, &mut peers[..]),
            Channel::Fifo { path } | Channel::File { path } => (Some(path), &mut peers[..]),
            Channel::Socket { address } => (address.as_mut(), &mut peers[..]),
        },
        SystemWait::FileLock { path, holder } => (path.as_mut(), holder.as_mut_slice()),
        SystemWait::Child { children } => (None, &mut children[..]),
        SystemWait::Uninterruptible { path, .. } => (path.as_mut(), &mut [][..]),
        _ => return,
    };
    let names = processes.iter_mut().map(|it| &mut it.name);
    names.chain(text).for_each(mask_in_place);
}
