//! Thousands of nodes, each on a gRPC connection of its own to the real coordinator.

use std::{collections::HashSet, sync::Arc, time::Duration};

use railcheck_agent::Source;
use railcheck_api::{
    Tcp,
    client::{Client, Pace},
    protocol::Joining,
};
use tokio::task::JoinSet;

use crate::support::{Site, inventory};

const NODES: u32 = 4096;

#[tokio::test]
async fn four_thousand_saved_inventories_get_one_verdict() {
    railcheck_coordinator::raise_descriptor_limit();
    let site = Site::new();
    let (_coordinator, address) = site.coordinator("");
    let mut nodes = JoinSet::new();
    for rank in 0..NODES {
        let client = Client::new(vec![address.parse().unwrap()], Arc::new(Tcp), Pace::JOB);
        let source = Source::saved(serde_json::from_value(inventory(rank, true)).unwrap());
        let joining = Joining {
            node_count: Some(NODES),
            node_rank: Some(rank),
            timeout: Duration::from_secs(240),
            ..source.joining("large".into(), rank.into())
        };
        nodes.spawn(async move {
            let joined = railcheck_agent::join(&client, &source, joining, None, drop).await;
            let (verdict, receipt) = joined.unwrap();
            receipt.acknowledge(false).await;
            (rank, verdict)
        });
    }
    let mut digests = HashSet::new();
    for (rank, verdict) in nodes.join_all().await {
        assert_eq!((verdict.reports, verdict.outcome.node_count), (rank == 0, NODES as usize));
        assert!(serde_json::to_vec(&verdict.outcome).unwrap().len() < 4096);
        let plan = verdict.outcome.plan.unwrap();
        assert_eq!(plan.nodes[0].env["GLOO_SOCKET_IFNAME"], format!("eth{rank}"));
        digests.insert(plan.digest);
    }
    assert_eq!(digests.len(), 1);
}
