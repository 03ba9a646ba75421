//! Joining two groups in an intercommunicator, and merging them.

use std::ffi::{c_char, c_int};
use std::sync::Arc;

use ledger::SendMode;

use super::communicators::remote_group;
use super::constructors::{give, intracommunicator, stand_in_parent};
use super::point_to_point::checked_tag;
use crate::abi::{CommHandle, ErrhandlerHandle, GroupHandle, InfoHandle};
use crate::call::Call;
use crate::collective::{Plan, Root};
use crate::comm::Comm;
use crate::construct::{WORD, choose, convene, decode, encode};
use crate::engine::{Channel, Message, Pattern};
use crate::error::{Class, Result};
use crate::group::{self, Group};
use crate::info::Info;
use crate::memory::{Array, Buffer, Out, Scratch, required};
use crate::world::World;

/// Tells a leader's message from one of the program's that has the same tag.
const MARK: u64 = u64::from_ne_bytes(*b"a leader");

exports! {
    // The group meets, its leader talks to the other, and it meets again to hear the outcome. So
    // the ledger shows at each point whom a rank needs.
    fn MPI_Intercomm_create(call, local_comm: CommHandle, local_leader: c_int,
        peer_comm: CommHandle, remote_leader: c_int, tag: c_int, newintercomm: Out<CommHandle>) {
        let (comm, newintercomm) = (intracommunicator(call, local_comm)?, required(newintercomm)?);
        let leader = comm.member(local_leader, "local_leader", Class::Rank)?;
        let leads = leader == comm.rank;
        let bridge = leads.then(|| Bridge::new(&comm, peer_comm, remote_leader, tag)).transpose()?;
        let root = Some(if leads { Root::Here } else { Root::Peer(leader) });
        let world_size = Comm::of(CommHandle::WORLD)?.size();

        let mut plan = Plan::enter(call, &comm, root);
        plan.barrier();
        plan.run(call)?;

        let mut plan = Plan::enter(call, &comm, root);
        let mut room = Scratch::new(Side::room(world_size));
        let news = room.buffer();
        if let Some(bridge) = bridge {
            let own = Side { context: Comm::fresh_context()?, members: comm.members.clone() };
            match bridge.exchange(call, &plan, &own.encode(), news).map(|()| Side::decode(news)) {
                Ok(Some(other)) => {
                    let context = own.context.min(other.context);
                    news.fill_from(&Side { context, ..other }.encode());
                }
                _ => news.fill_from(&[0; WORD]),
            }
        }

        let copy = plan.scratch(news.len());
        copy.copy_from(news);
        plan.broadcast(leader, copy);
        plan.run(call)?;

        let other = Side::decode(copy).ok_or_else(|| {
            Class::Tag.because(format!("a message of the program's on peer_comm has tag {tag} too"))
        })?;
        check_apart(&comm.members, &other.members)?;
        give(newintercomm, comm.child(other.context, comm.members.clone(), Some(other.members)))
    }

    // Both groups are known to all, so they need no leaders.
    fn MPI_Intercomm_create_from_groups(call, local_group: GroupHandle, _local_leader: c_int,
        remote_group: GroupHandle, _remote_leader: c_int, stringtag: Array<c_char>,
        info: InfoHandle, errhandler: ErrhandlerHandle, newintercomm: Out<CommHandle>) {
        let (parent, world) = (stand_in_parent(call, errhandler)?, Comm::of(CommHandle::WORLD)?);
        Info::check_hints(info)?;
        let (local, remote) = (group::of(local_group)?, group::of(remote_group)?);
        check_apart(&local, &remote)?;
        let (tag, newintercomm) = (stringtag.text()?, required(newintercomm)?);
        give(newintercomm, convene(call, &parent, &world, &tag, local, Some(remote))?)
    }

    fn MPI_Intercomm_merge(call, intercomm: CommHandle, high: c_int,
        newintracomm: Out<CommHandle>) {
        let (comm, newintracomm) = (call.on(intercomm)?, required(newintracomm)?);
        let remote = remote_group(&comm)?;
        let (context, choices) = choose(call, &comm, (high != 0).into(), 0)?;
        let said = |local, color| choices.iter().any(|it| it.local == local && it.color == color);
        if [true, false].into_iter().any(|local| said(local, 0) && said(local, 1)) {
            return Err(Class::Argument.because("the ranks of one group disagree on high"));
        }
        let mut sides = [(said(true, 1), &comm.members[..]), (said(false, 1), &remote[..])];
        sides.sort();
        give(newintracomm, comm.child(context, [sides[0].1, sides[1].1].concat().into(), None))
    }
}

fn check_apart(local: &[u32], remote: &[u32]) -> Result {
    group::within(local, remote)
        .next()
        .map_or(Ok(()), |process| {
            Err(Class::Group.because(format!("world rank {process} is in both groups")))
        })
}

/// What a leader says of its group.
struct Side {
    context: u64,
    members: Group,
}

impl Side {
    const HEADING_WORDS: usize = 3;

    fn room(members: usize) -> usize {
        (Self::HEADING_WORDS + members) * WORD
    }

    fn encode(&self) -> Vec<u8> {
        let mut words = vec![MARK, self.context, self.members.len() as u64];
        words.extend(self.members.iter().copied().map(u64::from));
        encode(&words)
    }

    fn decode(buffer: Buffer) -> Option<Self> {
        let [MARK, context, size, ref members @ ..] = decode(buffer)[..] else {
            return None;
        };
        let members = members.get(..size as usize)?;
        let members = members.iter().map(|&process| process as u32).collect();
        Some(Self { context, members })
    }
}

/// How one leader reaches the other: by ordinary messages, whose peer and tag a report can show.
struct Bridge {
    comm: Arc<Comm>,
    /// A rank of the world.
    other: u32,
    tag: u32,
}

impl Bridge {
    fn new(local: &Comm, peer_comm: CommHandle, remote_leader: c_int, tag: c_int) -> Result<Self> {
        let (comm, tag) = (Comm::of(peer_comm)?, checked_tag(tag)?);
        let other = comm.peers()[comm.member(remote_leader, "remote_leader", Class::Rank)?];
        if local.members.contains(&other) {
            let detail = format!("remote_leader {remote_leader} is a member of local_comm");
            return Err(Class::Rank.because(detail));
        }
        Ok(Self { comm, other, tag })
    }

    fn exchange(
        &self,
        call: &mut Call<'_>,
        plan: &Plan,
        outgoing: &[u8],
        incoming: Buffer,
    ) -> Result {
        let mut sent = Scratch::new(outgoing.len());
        let buffer = sent.buffer();
        buffer.fill_from(outgoing);
        let channel = Channel {
            context: self.comm.context,
            collective: None,
        };
        let message = Message {
            channel,
            destination: self.other,
            tag: self.tag,
            buffer,
            mode: SendMode::Standard,
        };
        let pattern = Pattern {
            channel,
            source: Some(self.other),
            tag: Some(self.tag),
        };
        let mut engine = World::get()?.engine();
        let receive = engine.start_receive(call.thread, &self.comm, pattern, incoming);
        let send = engine.start_send(call.thread, &self.comm, message);
        drop(engine);
        let waited = plan.wait_for(call, &[receive, send]);
        // Both must end, even if one fails, before their memory goes.
        call.finish(receive).and(call.finish(send)).and(waited)
    }
}
