//! Passes on virtual time, between two nodes whose path is silent.

use railcheck_api::protocol::{Answer, ToAgent};
use railcheck_model::{
    parse_inventories,
    probe::{End, Endpoint, TcpEndpoint},
};
use tokio::{sync::mpsc, time::sleep};

use super::*;
use crate::{
    peer::{Outbox, Peer},
    surveyed::Surveyed,
};

const SECOND: Duration = Duration::from_secs(1);

/// `delay` says how late it answers each order.
fn node(name: &str, delay: fn(&Order) -> Duration) -> Node {
    let (outbox, mut inbox) = mpsc::channel(16);
    let peer = Peer::new(Outbox::Agent(outbox));
    let answering = peer.clone();
    tokio::spawn(async move {
        while let Some(ToAgent::Request(request)) = inbox.recv().await {
            let Ask::Probe(order) = &request.ask else { continue };
            sleep(delay(order)).await;
            let reply = match *order {
                Order::Prepare { .. } => Reply::Prepared(vec![(0, Ok(Ticket::Tcp { port: 1 }))]),
                Order::Connect { .. } => Reply::Connected,
                Order::Run { deadline, limit } => {
                    sleep(deadline.min(limit)).await;
                    let cut_short = Observation::NotRun("cut short".into());
                    Reply::Ran(
                        vec![(0, if deadline < limit { Observation::TimedOut } else { cut_short })],
                        Vec::new(),
                    )
                }
            };
            answering.answered(Answer { id: request.id, result: Answered::Probed(reply) });
        }
    });
    let mut inventories =
        parse_inventories(&format!(r#"{{"format": 1, "node": "{name}"}}"#)).unwrap();
    Node {
        inventory: Surveyed::new(inventories.remove(0).into()),
        peer: Some(peer),
        can_probe: true,
    }
}

/// How many of the passes timed out, and how many whole seconds all of them took.
async fn passes(count: u8, timeout: Duration, delay: fn(&Order) -> Duration) -> (usize, u64) {
    passes_on(0..count, timeout, delay).await
}

/// Each pass is on the network of its number.
async fn passes_on(
    networks: impl IntoIterator<Item = u8>,
    timeout: Duration,
    delay: fn(&Order) -> Duration,
) -> (usize, u64) {
    let mut nodes = [node("a", |_| Duration::ZERO), node("b", delay)];
    let start = Instant::now();
    let mut session = Session::new(&mut nodes, SECOND, start + crate::time_to_decide(timeout));
    let mut timed_out = 0;
    for network in networks {
        let tcp =
            TcpEndpoint { interface: "e".into(), address: [10, network, 0, 1].into(), mtu: 1500 };
        let end = |node: &str| End { node: node.into(), endpoint: Endpoint::Tcp(tcp.clone()) };
        let results = session.pass(vec![Probe::between([end("a"), end("b")])]).await;
        timed_out += usize::from(results[0].seen == [Observation::TimedOut, Observation::TimedOut]);
    }
    assert!(session.nodes.iter().all(|node| node.peer.is_some()), "a node was given up");
    (timed_out, start.elapsed().as_secs())
}

#[tokio::test(start_paused = true)]
async fn eight_passes_fit_the_default_timeout_of_a_check() {
    assert_eq!(passes(8, 10 * SECOND, |_| Duration::from_millis(5)).await, (8, 8));
}

#[tokio::test(start_paused = true)]
async fn passes_that_do_not_fit_end_in_time_and_blame_nobody() {
    assert_eq!(passes(8, 4 * SECOND, |_| Duration::from_millis(5)).await, (3, 3));
}

#[tokio::test(start_paused = true)]
async fn a_slow_link_lengthens_the_deadline() {
    assert_eq!(passes(1, 300 * SECOND, |_| SECOND).await, (1, 3 + 3));
}

#[tokio::test(start_paused = true)]
async fn a_node_that_stalls_once_is_waited_for_and_lengthens_nothing() {
    let stall = |order: &Order| 6 * SECOND * u32::from(matches!(order, Order::Prepare { .. }));
    assert_eq!(passes(1, 300 * SECOND, stall).await, (1, 6 + 1));
}

#[tokio::test(start_paused = true)]
async fn a_path_that_was_silent_for_a_whole_deadline_is_tried_again_briefly() {
    assert_eq!(passes_on([0; 3], 300 * SECOND, |_| Duration::from_millis(5)).await, (3, 1));
}

#[tokio::test(start_paused = true)]
async fn a_node_that_ends_a_pass_late_brings_back_whole_deadlines() {
    let always = |order: &Order| SECOND / 5 * u32::from(matches!(order, Order::Run { .. }));
    assert_eq!(passes_on([0; 3], 300 * SECOND, always).await, (3, 3));
    let when_brief = |order: &Order| {
        SECOND / 5 * u32::from(matches!(order, Order::Run { deadline, .. } if *deadline < SECOND))
    };
    assert_eq!(passes_on([0; 3], 300 * SECOND, when_brief).await, (3, 2));
}
