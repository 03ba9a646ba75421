//! The far end: answers requests on stdin with frames on stdout.

use std::io::{self, BufRead};
use std::sync::mpsc;

use super::bootstrap::Program;
use super::frame;
use super::node::Node;
use super::protocol::{Numbered, Reply, Request, Seat};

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
    let seat = Seat::own();
    let hello = Reply::Hello {
        build: build()?,
        seat: seat.clone(),
    };
    let mut out = io::stdout().lock();
    frame::write(&Numbered(0, hello), &mut out)?;
    let mut node = None;
    for line in requests {
        let Numbered(number, request) = serde_json::from_str(&line)?;
        match (request, &mut node) {
            (Request::Assign { selector, spare }, _) => {
                node = (!spare.contains(&seat)).then(|| Node::new(Some(selector)));
            }
            (Request::Step(step), Some(node)) => {
                frame::write(&Numbered(number, Reply::Answer(node.take(step))), &mut out)?;
            }
            (Request::Step(_), None) => {}
        }
    }
    Ok(())
}
