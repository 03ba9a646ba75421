//! The far end of a session: answers requests on stdin with frames on stdout.

use std::io::{self, BufRead};
use std::sync::mpsc;

use super::node::Node;
use crate::remote::bootstrap::Program;
use crate::remote::frame;
use crate::remote::protocol::{AgentId, Numbered, Reply, Request};

/// Tells this build from all others.
pub fn build() -> io::Result<String> {
    Ok(Program::own()?.build)
}

/// Ends the process when stdin ends, even in the middle of a step, which cannot harm the job.
pub fn serve() -> io::Result<()> {
    let (sender, requests) = mpsc::channel();
    std::thread::Builder::new().spawn(move || {
        for line in io::stdin().lock().lines().map_while(Result::ok) {
            let _ = sender.send(line);
        }
        std::process::exit(0);
    })?;
    let id = AgentId::own();
    let hello = Reply::Hello {
        build: build()?,
        id: id.clone(),
    };
    let mut out = io::stdout().lock();
    frame::write(&Numbered(0, hello), &mut out)?;
    let mut node = None;
    for line in requests {
        let Numbered(number, request) = serde_json::from_str(&line)?;
        match (request, &mut node) {
            (Request::Assign { selector, spare }, _) => {
                node = (!spare.contains(&id)).then(|| Node::new(Some(selector)));
            }
            (Request::Step(step, worlds), Some(node)) => {
                frame::write(
                    &Numbered(number, Reply::Answer(node.answer(step, &worlds))),
                    &mut out,
                )?;
            }
            (Request::Step(..), None) => {}
        }
    }
    Ok(())
}
