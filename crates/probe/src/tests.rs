//! Probers that meet on loopback.

use std::{io, net::IpAddr};

use railcheck_model::{
    Link,
    probe::{RdmaEndpoint, TcpEndpoint},
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};

use super::*;

const PATIENT: Duration = Duration::from_secs(60);

fn tcp(address: &str) -> Endpoint {
    let address = address.parse::<IpAddr>().unwrap();
    Endpoint::Tcp(TcpEndpoint { interface: "lo".into(), address, mtu: 65_536 })
}

async fn prepared(nonce: u128, id: ProbeId) -> (Prober, u16) {
    let mut prober = Prober::default();
    let tickets = prober.prepare(nonce, vec![(id, tcp("127.0.0.1"))]).await;
    let [(_, Ok(Ticket::Tcp { port }))] = tickets[..] else { panic!("{tickets:?}") };
    (prober, port)
}

async fn dial(prober: &mut Prober, port: u16, deadline: Duration) -> Observation {
    let peers = vec![(0, tcp("127.0.0.1"), Ticket::Tcp { port })];
    assert_eq!(prober.execute(Order::Connect { peers }).await, Reply::Connected);
    prober.run(deadline, LONGEST_PASS).await.remove(0).1
}

async fn stranger() -> (TcpListener, u16) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    (listener, port)
}

#[tokio::test]
async fn a_healthy_path_passes_both_ways_even_after_one_end_has_finished() {
    let ((mut a, a_port), (mut b, b_port)) = (prepared(7, 0).await, prepared(7, 0).await);
    assert_eq!(dial(&mut a, b_port, PATIENT).await, Observation::Passed);
    assert_eq!(dial(&mut b, a_port, PATIENT).await, Observation::Passed);
}

#[tokio::test]
async fn nodes_that_start_in_the_same_instant_do_not_take_each_other_for_themselves() {
    let started_at = async |instant| {
        fastrand::seed(instant);
        prepared(7, 0).await
    };
    let ((mut a, _), (_b, b_port)) = (started_at(1).await, started_at(1).await);
    assert_eq!(dial(&mut a, b_port, PATIENT).await, Observation::Passed);
}

#[tokio::test]
async fn another_round_another_probe_and_the_node_itself_are_strangers() {
    let (mut prober, own_port) = prepared(7, 0).await;
    let (other_round, other_probe) = (prepared(8, 0).await, prepared(7, 1).await);
    for port in [other_round.1, other_probe.1, own_port] {
        assert_eq!(
            dial(&mut prober, port, PATIENT).await,
            Observation::Failed(message::STRANGER.into())
        );
    }
}

#[tokio::test]
async fn an_echo_service_is_sent_no_payload() {
    let (listener, port) = stranger().await;
    let echo = tokio::spawn(async move {
        let (mut stream, _) = listener.accept().await.unwrap();
        let (mut buffer, mut total) = ([0; 4096], 0);
        while let Ok(count @ 1..) = stream.read(&mut buffer).await {
            total += count;
            stream.write_all(&buffer[..count].repeat(2)).await.unwrap();
        }
        total
    });
    let seen = dial(&mut prepared(7, 0).await.0, port, PATIENT).await;
    assert_eq!(seen, Observation::Failed(message::STRANGER.into()));
    assert_eq!(echo.await.unwrap(), 40);
}

#[tokio::test]
async fn silence_is_a_timeout() {
    let (_listener, port) = stranger().await;
    let seen = dial(&mut prepared(7, 0).await.0, port, Duration::from_millis(50)).await;
    assert_eq!(seen, Observation::TimedOut);
}

#[tokio::test]
async fn a_peer_whose_process_wakes_after_the_deadline_passes() {
    let (_peer, peer_port) = prepared(7, 0).await;
    let (relay, port) = stranger().await;
    let deadline = Duration::from_millis(500);
    tokio::spawn(async move {
        tokio::time::sleep(deadline * 2).await;
        let (mut first, _) = relay.accept().await?;
        let mut onward = TcpStream::connect(("127.0.0.1", peer_port)).await?;
        tokio::io::copy_bidirectional(&mut first, &mut onward).await
    });
    assert_eq!(dial(&mut prepared(7, 0).await.0, port, deadline).await, Observation::Passed);
}

#[tokio::test]
async fn silence_that_the_limit_cuts_short_is_no_failure() {
    let ((mut prober, _), (_listener, port)) = (prepared(7, 0).await, stranger().await);
    prober.connect(vec![(0, tcp("127.0.0.1"), Ticket::Tcp { port })]).await;
    assert_eq!(
        prober.run(PATIENT, Duration::from_millis(50)).await,
        [(0, timer::cut_short(), None)]
    );
}

#[tokio::test]
async fn a_stalled_connection_is_overtaken_by_a_later_attempt() {
    let (_peer, peer_port) = prepared(7, 0).await;
    let (relay, port) = stranger().await;
    tokio::spawn(async move {
        let _stalled = relay.accept().await?;
        let (mut second, _) = relay.accept().await?;
        let mut onward = TcpStream::connect(("127.0.0.1", peer_port)).await?;
        tokio::io::copy_bidirectional(&mut second, &mut onward).await
    });
    let seen = dial(&mut prepared(7, 0).await.0, port, Duration::from_secs(10)).await;
    assert_eq!(seen, Observation::Passed);
}

#[tokio::test]
async fn the_next_prepare_closes_the_listeners() {
    let (mut prober, port) = prepared(7, 0).await;
    prober.prepare(8, Vec::new()).await;
    let error = TcpStream::connect(("127.0.0.1", port)).await.unwrap_err();
    assert_eq!(error.kind(), io::ErrorKind::ConnectionRefused);
}

#[tokio::test]
async fn an_end_that_cannot_be_opened_says_why_and_never_passes() {
    let absent = Endpoint::Rdma(RdmaEndpoint {
        device: "absent0".into(),
        port: 1,
        link: Link::Roce,
        gid_index: 0,
        gid: "::1".parse().unwrap(),
        lid: 0,
        pkey_index: 0,
        mtu: 1024,
        traffic_class: 0,
        service_level: 0,
    });
    let mut prober = Prober::default();
    let tickets = prober.prepare(7, vec![(0, tcp("0.0.0.0")), (1, absent)]).await;
    let why: Vec<Text> = tickets.into_iter().map(|(_, ticket)| ticket.unwrap_err()).collect();
    assert_eq!(why[0], "cannot listen on 0.0.0.0 of lo: 0.0.0.0 is not one host's address");
    assert!(why[1].starts_with("cannot use absent0:1: "), "{}", why[1]);
    let (_peer, port) = prepared(7, 0).await;
    assert!(matches!(dial(&mut prober, port, PATIENT).await, Observation::NotRun(_)));
}

#[tokio::test]
async fn ends_past_the_limit_are_refused() {
    let ends = (0..=MOST_ENDS as ProbeId).map(|id| (id, tcp("127.0.0.1"))).collect();
    let tickets = Prober::default().prepare(7, ends).await;
    assert_eq!(tickets.iter().filter(|(_, ticket)| ticket.is_ok()).count(), MOST_ENDS);
    assert_eq!(tickets[MOST_ENDS].1, Err("a node opens at most 4096 ends at once".into()));
}

async fn send_load(load: Load, is_expected: bool) -> (Observation, Option<Measurement>) {
    let part = |sends| Loads::of(&[Transfer { probe: 0, load, sends }]);
    let mut peer = Prober { loads: part(!is_expected), ..Prober::default() };
    let ticket = peer.prepare(7, vec![(0, tcp("127.0.0.1"))]).await.remove(0).1.unwrap();
    let mut sender = Prober { loads: part(true), ..prepared(7, 0).await.0 };
    sender.connect(vec![(0, tcp("127.0.0.1"), ticket)]).await;
    let (_, seen, measured) = sender.run(PATIENT, LONGEST_PASS).await.remove(0);
    (seen, measured)
}

#[tokio::test]
async fn a_load_goes_only_to_a_peer_that_expects_it() {
    let stream = Load::Stream(railcheck_model::speed::Stream { millis: 20, enough: None });
    for load in [Load::Sample, stream] {
        let (seen, measured) = send_load(load, true).await;
        assert_eq!(seen, Observation::Passed);
        assert!(
            matches!(measured, Some(Measurement::Made(made)) if made.packets > 0),
            "{measured:?}"
        );
        let refused = Some(Measurement::NotMade(PEER_TAKES_NO_LOAD.into()));
        assert_eq!(send_load(load, false).await, (Observation::Passed, refused));
    }
}
