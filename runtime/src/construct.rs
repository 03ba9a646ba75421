//! The collective steps by which ranks agree on a new communicator.

use std::ffi::c_int;
use std::sync::Arc;

use crate::abi::UNDEFINED;
use crate::call::Call;
use crate::collective::Plan;
use crate::comm::Comm;
use crate::error::Result;
use crate::group::Group;
use crate::memory::Buffer;

pub const WORD: usize = size_of::<u64>();

pub fn encode(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_ne_bytes()).collect()
}

pub fn decode(buffer: Buffer) -> Vec<u64> {
    let words = buffer.bytes().as_chunks().0.iter();
    words.map(|&word| u64::from_ne_bytes(word)).collect()
}

/// A collective that gives all members, of both groups, the same unused context. Communicators
/// with no process in common may share it.
pub fn agree_on_context(call: &mut Call<'_>, comm: &Arc<Comm>) -> Result<u64> {
    let proposal = Comm::fresh_context()?;
    let mut plan = Plan::enter(call, comm, None);
    let context = plan.scratch(WORD);
    context.fill_from(&encode(&[proposal]));
    plan.broadcast(0, context);
    plan.run(call)?;
    Ok(decode(context)[0])
}

/// A collective that gives all members everyone's words, joined. `lengths` counts each one's.
pub fn pool(
    call: &mut Call<'_>,
    comm: &Arc<Comm>,
    own: &[u64],
    lengths: &[usize],
) -> Result<Vec<u64>> {
    let mut plan = Plan::enter(call, comm, None);
    let all = plan.scratch(WORD * lengths.iter().sum::<usize>());
    let mut offset = 0;
    let block = |&words: &usize| {
        offset += WORD * words;
        all.part(offset - WORD * words, WORD * words)
    };
    let blocks: Vec<_> = lengths.iter().map(block).collect();
    let sent = plan.scratch(WORD * own.len());
    sent.fill_from(&encode(own));
    plan.gather_to_all(sent, &blocks);
    plan.run(call)?;
    Ok(decode(all))
}

/// What one member passed to a split or a merge.
pub struct Choice {
    pub color: c_int,
    key: c_int,
    rank: usize,
    process: u32,
    /// It is in this process's group.
    pub local: bool,
}

/// A collective that gives an unused context and the choice of each member of both groups.
pub fn choose(
    call: &mut Call<'_>,
    comm: &Arc<Comm>,
    color: c_int,
    key: c_int,
) -> Result<(u64, Vec<Choice>)> {
    let own = [
        Comm::fresh_context()?,
        color as u64,
        key as u64,
        comm.rank as u64,
        comm.process().into(),
    ];
    let everyone = comm.size() + comm.remote.as_ref().map_or(0, |it| it.len());
    let words = pool(call, comm, &own, &vec![own.len(); everyone])?;
    let records = words.as_chunks().0.iter();
    let choice = |&[_, color, key, rank, process]: &[u64; 5]| Choice {
        color: color as c_int,
        key: key as c_int,
        rank: rank as usize,
        process: process as u32,
        local: comm.members.get(rank as usize) == Some(&(process as u32)),
    };
    let context = records.clone().fold(0, |most, record| most.max(record[0]));
    Ok((context, records.map(choice).collect()))
}

pub fn split(
    call: &mut Call<'_>,
    comm: &Arc<Comm>,
    color: c_int,
    key: c_int,
) -> Result<Option<Comm>> {
    let (context, mut choices) = choose(call, comm, color, key)?;
    choices.retain(|it| it.color == color && color != UNDEFINED);
    choices.sort_by_key(|it| (it.key, it.rank));
    let side = |local| -> Group {
        let chosen = choices.iter().filter(|it| it.local == local);
        chosen.map(|it| it.process).collect()
    };
    let remote = comm.remote.is_some().then(|| side(false));
    Ok(comm.child(context, side(true), remote))
}

/// Makes a communicator in a call that only its own members take part in.
///
/// They meet on a communicator that lasts for the call, so that the ledger shows who is awaited.
/// Only ranks that give the same `scope`, `tag` and groups meet.
pub fn convene(
    call: &mut Call<'_>,
    parent: &Comm,
    scope: &Comm,
    tag: &str,
    members: Group,
    remote: Option<Group>,
) -> Result<Option<Comm>> {
    let mut groups = [Some(&members), remote.as_ref()];
    groups.sort();
    let context = scope.derived_context((call.name, tag, groups));
    let Some(meeting) = parent.child(context, members.clone(), remote.clone()) else {
        return Ok(None);
    };
    meeting
        .entry()
        .set_name(&format!("the group with tag {tag}"));
    let context = agree_on_context(call, &Arc::new(meeting))?;
    Ok(parent.child(context, members, remote))
}
