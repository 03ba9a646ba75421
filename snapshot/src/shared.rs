//! The types that name peers, as a [`Record`](crate::Record) holds them.

use crate::PeerRule;

pub type Flow = crate::Flow<PeerRule>;
pub type Message = crate::Message<PeerRule>;
pub type MpiState = crate::MpiState<PeerRule>;
pub type PastCall = crate::PastCall<PeerRule>;
pub type Request = crate::Request<PeerRule>;
pub type Tally = crate::Tally<PeerRule>;
pub type Underlying = crate::Underlying<PeerRule>;
