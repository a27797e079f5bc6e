//! Carries out a coordinator's requests, for as long as one stream lasts.

use std::{collections::HashMap, sync::Arc, time::Duration};

use railcheck_api::protocol::{Answer, Answered, Ask, Request, limits};
use railcheck_model::{
    Inventory, Text,
    probe::{Endpoint, Order, Transfer},
    speed::Load,
};
use railcheck_probe::Prober;
use tokio::{
    sync::mpsc,
    task::{AbortHandle, JoinSet},
    time::Instant,
};

use crate::{
    Source,
    streams::{Allowance, take_turn},
};

/// Rounds that may probe this node at once.
const MOST_SESSIONS: usize = railcheck_api::protocol::limits::PROBE_SESSIONS;
const MOST_TASKS: usize = 256;
/// Listeners close by themselves if the coordinator forgets them.
const LONGEST_PAUSE: Duration = limits::PROBE_TIMEOUT.saturating_add(Duration::from_secs(60));

pub(crate) struct Responder {
    source: Arc<Source>,
    sessions: HashMap<u64, Session>,
    tasks: JoinSet<()>,
    /// `None` beside a running job, which a stream would slow.
    allowance: Option<Allowance>,
    answers: mpsc::UnboundedSender<Answer>,
    answered: mpsc::UnboundedReceiver<Answer>,
}

struct Session {
    orders: mpsc::Sender<(u64, Order)>,
    task: AbortHandle,
}

impl Responder {
    pub(crate) fn new(source: Arc<Source>) -> Self {
        let (answers, answered) = mpsc::unbounded_channel();
        Self {
            source,
            sessions: HashMap::new(),
            tasks: JoinSet::new(),
            allowance: Some(Allowance::new()),
            answers,
            answered,
        }
    }

    pub(crate) fn beside_a_running_job(source: Arc<Source>) -> Self {
        Self { allowance: None, ..Self::new(source) }
    }

    /// Starts on a request. Its answer comes from [`Self::next_answer`].
    pub(crate) fn accept(&mut self, Request { id, session, ask }: Request) {
        while self.tasks.try_join_next().is_some() {}
        let started = match ask {
            Ask::Release => return self.release(session),
            _ if self.tasks.len() >= MOST_TASKS => Err("it is too busy"),
            Ask::Refresh => {
                let (source, answers) = (self.source.clone(), self.answers.clone());
                self.tasks.spawn(async move {
                    let result = Answered::Refreshed(source.refresh().await);
                    let _ = answers.send(Answer { id, result });
                });
                Ok(())
            }
            Ask::Probe(order) => self.order(id, session, order),
            Ask::Unknown => Err("its railcheck is too old for this request"),
        };
        if let Err(why) = started {
            let _ = self.answers.send(Answer { id, result: Answered::Declined(why.into()) });
        }
    }

    /// Safe to cancel.
    pub(crate) async fn next_answer(&mut self) -> Option<Answer> {
        self.answered.recv().await
    }

    /// Closes every listener and queue pair.
    pub(crate) async fn shut_down(mut self) {
        self.tasks.shutdown().await;
    }

    fn release(&mut self, session: u64) {
        self.sessions.remove(&session).iter().for_each(|session| session.task.abort());
    }

    fn order(&mut self, id: u64, session: u64, order: Order) -> Result<(), &'static str> {
        if self.source.is_saved() {
            return Err("a saved inventory is never probed");
        }
        if let Order::Prepare { ends, .. } = &order {
            let inventory = self.source.latest().inventory;
            if !ends.iter().all(|(_, endpoint)| holds(&inventory, endpoint)) {
                return Err("it was asked to probe from an address or port that it does not have");
            }
            self.open(session)?;
        }
        let session = self.sessions.get(&session).ok_or("nothing was prepared")?;
        session.orders.try_send((id, order)).map_err(|_| "it is still at earlier orders")
    }

    fn open(&mut self, id: u64) -> Result<(), &'static str> {
        self.sessions.retain(|_, session| !session.task.is_finished());
        if self.sessions.contains_key(&id) {
            return Ok(());
        }
        if self.sessions.len() >= MOST_SESSIONS {
            return Err("too many rounds are probing it at once");
        }
        let (orders, ordered) = mpsc::channel(4);
        let node = self.source.latest().inventory.node.clone();
        let task =
            self.tasks.spawn(probe(ordered, self.answers.clone(), node, self.allowance.clone()));
        self.sessions.insert(id, Session { orders, task });
        Ok(())
    }
}

async fn probe(
    mut orders: mpsc::Receiver<(u64, Order)>,
    answers: mpsc::UnboundedSender<Answer>,
    node: Text,
    allowance: Option<Allowance>,
) {
    let (mut prober, mut turn) = (Prober::default(), None);
    while let Ok(Some((id, order))) = tokio::time::timeout(LONGEST_PAUSE, orders.recv()).await {
        let is_stream = |transfer: &Transfer| matches!(transfer.load, Load::Stream(_));
        let streams =
            matches!(&order, Order::Prepare { transfers, .. } if transfers.iter().any(is_stream));
        let refusal = match &allowance {
            _ if !streams => None,
            None => Some("its job is running"),
            Some(allowance) if allowance.is_spent() => {
                Some("it has been measured too much of late; wait a few minutes")
            }
            Some(_) => {
                turn = turn.or_else(|| take_turn(&node));
                turn.is_none().then_some("another bandwidth test is running there")
            }
        };
        let result = if let Some(why) = refusal {
            Answered::Declined(why.into())
        } else {
            let start = Instant::now();
            let reply = prober.execute(order).await;
            allowance.iter().filter(|_| turn.is_some()).for_each(|own| own.spend(start));
            Answered::Probed(reply)
        };
        let _ = answers.send(Answer { id, result });
    }
}

fn holds(inventory: &Inventory, endpoint: &Endpoint) -> bool {
    match endpoint {
        Endpoint::Tcp(end) => inventory.interface(&end.interface).is_some_and(|interface| {
            interface.addresses.iter().any(|own| own.addr() == end.address)
        }),
        Endpoint::Rdma(end) => inventory
            .ports()
            .any(|(device, port)| device.name == end.device && port.port == end.port),
    }
}

#[cfg(test)]
mod tests {
    use railcheck_model::{
        Link, parse_inventories,
        probe::{RdmaEndpoint, Reply, TcpEndpoint, Ticket},
    };
    use tokio::net::TcpStream;

    use super::*;

    fn loopback() -> Inventory {
        let text = r#"{"format": 1, "node": "n", "interfaces": [{"name": "lo", "kind": "loopback",
            "up": true, "mtu": 65536, "addresses": ["127.0.0.1/8"]}]}"#;
        parse_inventories(text).unwrap().remove(0)
    }

    async fn prepare(responder: &mut Responder, session: u64, last_byte: u8) -> Answered {
        prepare_for(responder, session, last_byte, Vec::new()).await
    }

    async fn prepare_for(
        responder: &mut Responder,
        session: u64,
        last_byte: u8,
        transfers: Vec<Transfer>,
    ) -> Answered {
        let address = [127, 0, 0, last_byte].into();
        let end = Endpoint::Tcp(TcpEndpoint { interface: "lo".into(), address, mtu: 65536 });
        let ask = Ask::Probe(Order::Prepare { nonce: 1, ends: vec![(0, end)], transfers });
        responder.accept(Request { id: 1, session, ask });
        responder.next_answer().await.unwrap().result
    }

    fn declined(answer: Answered) -> String {
        let Answered::Declined(why) = answer else { panic!("{answer:?}") };
        why.into()
    }

    #[tokio::test]
    async fn only_a_live_nodes_own_endpoints_are_opened() {
        let mut saved = Responder::new(Source::saved(loopback()));
        assert!(declined(prepare(&mut saved, 1, 1).await).contains("saved inventory"));
        let mut live = Responder::new(Source::live(loopback));
        assert!(declined(prepare(&mut live, 1, 2).await).contains("does not have"));
    }

    #[tokio::test]
    async fn a_node_serves_one_round_of_streams_at_a_time_and_probes_beside_it() {
        let node = || Inventory { node: format!("n{}", std::process::id()).into(), ..loopback() };
        let [mut agent, mut job] = [(); 2].map(|()| Responder::new(Source::live(node)));
        let load = Load::Stream(railcheck_model::speed::Stream { millis: 1, enough: None });
        let stream = || vec![Transfer { probe: 0, load, sends: false }];
        assert!(matches!(prepare_for(&mut agent, 1, 1, stream()).await, Answered::Probed(_)));
        assert!(declined(prepare_for(&mut agent, 2, 1, stream()).await).contains("another"));
        assert!(declined(prepare_for(&mut job, 1, 1, stream()).await).contains("another"));
        assert!(matches!(prepare(&mut job, 1, 1).await, Answered::Probed(_)));
        agent.shut_down().await;
        let mut keeper = Responder::beside_a_running_job(Source::live(node));
        assert!(declined(prepare_for(&mut keeper, 1, 1, stream()).await).contains("is running"));
        assert!(matches!(prepare(&mut keeper, 1, 1).await, Answered::Probed(_)));
        assert!(matches!(prepare_for(&mut job, 1, 1, stream()).await, Answered::Probed(_)));
    }

    #[test]
    fn a_hosts_gid_is_accepted_in_a_container_that_has_no_interface_for_it() {
        let text = r#"{"format": 1, "node": "n", "rdma": [{"name": "d", "ports": [{"port": 1,
            "link": "roce", "state": "active", "gids": [
                {"index": 3, "gid": "::ffff:10.1.0.1", "type": "v2", "interface": "ens0"}]}]}]}"#;
        let inventory = parse_inventories(text).unwrap().remove(0);
        let on_port = |port| {
            Endpoint::Rdma(RdmaEndpoint {
                device: "d".into(),
                port,
                link: Link::Roce,
                gid_index: 3,
                gid: inventory.rdma[0].ports[0].gids[0].gid,
                lid: 0,
                pkey_index: 0,
                mtu: 1024,
                traffic_class: 0,
                service_level: 0,
            })
        };
        assert!(holds(&inventory, &on_port(1)));
        assert!(!holds(&inventory, &on_port(2)));
    }

    #[tokio::test]
    async fn sessions_are_capped_and_their_listeners_end_with_them() {
        let mut responder = Responder::new(Source::live(loopback));
        let Answered::Probed(Reply::Prepared(ends)) = prepare(&mut responder, 0, 1).await else {
            panic!("not prepared");
        };
        let Ok(Ticket::Tcp { port }) = ends[0].1 else { panic!("{ends:?}") };
        for session in 1..MOST_SESSIONS as u64 {
            assert!(matches!(prepare(&mut responder, session, 1).await, Answered::Probed(_)));
        }
        assert!(declined(prepare(&mut responder, 99, 1).await).contains("too many rounds"));
        assert!(TcpStream::connect(("127.0.0.1", port)).await.is_ok());

        responder.accept(Request { id: 0, session: 0, ask: Ask::Release });
        assert!(matches!(prepare(&mut responder, 99, 1).await, Answered::Probed(_)));
        let closed = async { while TcpStream::connect(("127.0.0.1", port)).await.is_ok() {} };
        tokio::time::timeout(Duration::from_secs(20), closed).await.unwrap();
    }
}
