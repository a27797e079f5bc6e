//! Joining the job's round, at a site's coordinator or at one that the job hosts itself.

use std::{net::UdpSocket, sync::Arc, time::Duration};

use railcheck_agent::{JoinError, Membership};
use railcheck_api::{
    Address, Tcp,
    client::{Client, Pace},
    rendezvous_ports,
};
use railcheck_launcher::{Meeting, Rendezvous};
use railcheck_model::{Outcome, Text};
use tokio::time::Instant;

use super::{
    Job, Role,
    host::{self, Hosting},
    progress::Progress,
    prolog,
};
use crate::exit::{Exit, Failure};

const TIME_TO_RESOLVE: Duration = Duration::from_secs(5);
/// How long a node that could not host looks for its job at the port that is taken.
const TIME_TO_FIND_ANOTHER_HOST: Duration = Duration::from_secs(2);

struct Venue {
    client: Client,
    title: &'static str,
    /// `None` on a node that was not meant to host.
    hosting: Option<anyhow::Result<Hosting>>,
}

pub(super) async fn meet(job: &Job<'_>) -> Result<Outcome, Failure> {
    let (args, identity) = (job.args, &job.identity);
    let deadline = Instant::now() + args.timeout;
    let policy = args.policy.choices.policy()?;
    let venue = match &identity.meeting {
        Meeting::Rendezvous(rendezvous) => embedded(job, rendezvous).await?,
        _ => Venue {
            client: args.connection.user_client(&args.token)?,
            title: "the coordinator",
            hosting: None,
        },
    };
    let source = args.node.source(&identity.node, job.scope.clone())?;
    let membership = Membership {
        job: identity.job.clone(),
        nonce: railcheck_agent::new_nonce()?,
        node_count: identity.node_count,
        // Where nodes are not numbered, the host is the head, which torchrun's user may count on.
        node_rank: identity.node_rank.or(matches!(venue.hosting, Some(Ok(_))).then_some(0)),
        world_size: identity.world_size,
        local_size: identity.local_size,
        nodes: identity.nodes.clone(),
        policy,
        report_only: job.role == Role::ReportOnly,
        timeout: deadline - Instant::now(),
        probe_timeout: args.policy.probe_timeout,
        connect_timeout: connect_timeout(job, &venue),
    };
    let progress = Progress::new(venue.title);
    let joining = railcheck_agent::join(&venue.client, &source, membership, |it| progress.tell(it));
    match (progress.during(joining).await, venue.hosting) {
        (Ok((verdict, receipt)), hosting) => {
            job.announce(&verdict, &source.latest().inventory.node);
            receipt.acknowledge(hosting.is_some() || verdict.outcome.plan.is_none()).await;
            Ok(verdict.outcome)
        }
        // No peer can have started with a plan, since no round has counted this node.
        (Err(JoinError::NotJoined(error)), _) if job.role == Role::TaskProlog => {
            let failure = Failure::of_call(venue.title, error);
            if identity.node_rank == Some(0) {
                (job.report)(&format!("railcheck: nothing was checked: {}\n", failure.message()));
            }
            Err(Failure { exit: Exit::Success, ..failure })
        }
        (Err(JoinError::NotJoined(_)), Some(Err(cause))) => Err(Failure::no_verdict(cause)),
        (Err(JoinError::NotJoined(error)), _) => Err(Failure::of_call(venue.title, error)),
        (Err(error), _) => Err(Failure::no_verdict(error)),
    }
}

fn connect_timeout(job: &Job<'_>, venue: &Venue) -> Option<Duration> {
    match (&venue.hosting, &job.identity.meeting) {
        (Some(Err(_)), _) => Some(TIME_TO_FIND_ANOTHER_HOST),
        (_, Meeting::Coordinator) if job.role == Role::TaskProlog => {
            Some(prolog::TIME_TO_REACH_THE_COORDINATOR)
        }
        _ => None,
    }
}

async fn embedded(job: &Job<'_>, rendezvous: &Rendezvous) -> Result<Venue, Failure> {
    let (id, token) = (&job.identity.job, job.args.token.token()?);
    let ports = match job.args.rendezvous.as_ref().and_then(|address| address.port) {
        Some(port) => vec![port],
        None => rendezvous_ports(id).into(),
    };
    let at = |host: &Text, port: u16| Address { host: host.clone(), port: Some(port) };
    let everywhere =
        ports.iter().flat_map(|&port| rendezvous.hosts.iter().map(move |it| at(it, port)));
    let mut addresses: Vec<_> = everywhere.collect();
    let mut hosting = None;
    if hosts_here(rendezvous, &job.identity.node).await {
        let only_loopback = addresses.iter().all(Address::is_loopback);
        let orders =
            host::Orders { job: id.clone(), token: token.clone(), timeout: job.args.timeout };
        let own = addresses.first().filter(|_| only_loopback).and_then(|it| it.host.parse().ok());
        let own = own.unwrap_or(std::net::Ipv4Addr::LOCALHOST.into());
        let started = host::start(only_loopback.then_some(own), &ports, &orders).await;
        // Its own port comes last: another process on this machine may host the job already.
        let last =
            started.as_ref().ok().and_then(|it| ports.iter().position(|port| *port == it.port));
        let tried = &ports[..last.map_or(ports.len(), |last| last + 1)];
        addresses = tried.iter().map(|&port| at(&own.to_string().into(), port)).collect();
        hosting = Some(started);
    }
    let credential = railcheck_coordinator::job_credential(id, token.as_deref());
    let client = Client::new(addresses, Arc::new(Tcp), Pace::JOB);
    let client = client.with_credential(Some(Box::new(credential)));
    Ok(Venue { client, title: rendezvous.title, hosting })
}

async fn hosts_here(rendezvous: &Rendezvous, node: &str) -> bool {
    if let Some(here) = rendezvous.here {
        return here;
    }
    let hostname = railcheck_discover::hostname();
    if rendezvous.hosts.iter().any(|host| host == node || *host == hostname) {
        return true;
    }
    // All of them, since every node may own one of the host's addresses, that of docker0.
    for host in &rendezvous.hosts {
        let lookup = tokio::time::timeout(TIME_TO_RESOLVE, tokio::net::lookup_host((&**host, 0)));
        let mut addresses = lookup.await.into_iter().flatten().flatten();
        if !addresses.any(|address| UdpSocket::bind(address).is_ok()) {
            return false;
        }
    }
    true
}
