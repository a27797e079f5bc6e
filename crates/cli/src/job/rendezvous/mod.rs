//! The coordinator that a job hosts for itself: finding it, and starting it on the first node.

mod handshake;
pub(super) mod host;
mod munge;

use std::{
    io,
    net::{IpAddr, Ipv4Addr, UdpSocket},
    sync::{Arc, OnceLock},
    time::Duration,
};

use anyhow::anyhow;
use railcheck_api::{
    Address, Dial, Io, RENDEZVOUS_PORTS, async_trait,
    client::{self, Client, Pace},
    protocol::limits,
    rendezvous_ports,
};
use railcheck_launcher::Rendezvous;
use railcheck_model::Text;
use serde::{Deserialize, Serialize};
use tokio::{
    net::TcpStream,
    sync::Mutex,
    time::{Instant, timeout},
};

use self::{
    handshake::{Claim, Denial, Prover, Secrets},
    host::{Hosting, Settings},
};
use super::{Invocation, this_node};
use crate::exit::Failure;

/// How long a denial may pass. Until then, this node's own host may yet turn up on another port.
const TIME_TO_FIND_OWN_HOST: Duration = Duration::from_secs(5);
/// The job's last run may still be closing its rendezvous.
const TIME_TO_FREE_A_PORT: Duration = Duration::from_secs(2);
/// For whatever holds a port of this machine to show that it hosts the job already.
const TIME_TO_ANSWER_LOCALLY: Duration = Duration::from_secs(1);
/// A first node that comes back at another address waits only seconds for its running peers.
const TIME_TO_TRY_AN_OLD_ADDRESS: Duration = Duration::from_millis(1500);

/// Where a job's own coordinator is, and what this node shows it.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Destination {
    hosts: Vec<Text>,
    here: Option<bool>,
    node: Text,
    ports: Vec<u16>,
    /// Only by `--rendezvous`. A launcher's first node may call itself localhost, and have peers.
    is_loopback_only: bool,
    claim: Claim,
    listed: Option<Vec<Text>>,
    secrets: Secrets,
    timeout: Duration,
    /// The first node starts the coordinator again whenever it has ended.
    is_lasting: bool,
}

pub(super) struct Dialer {
    to: Destination,
    advice: &'static str,
    prover: Prover,
    is_host: OnceLock<bool>,
    hosting: Mutex<Option<Hosting>>,
    /// When each was first met.
    other_command_since: OnceLock<Instant>,
    wrong_key_since: OnceLock<Instant>,
    ports_taken_since: OnceLock<Instant>,
}

impl Dialer {
    pub(super) fn new(job: &Invocation<'_>, rendezvous: &Rendezvous) -> Result<Arc<Self>, Failure> {
        let identity = &job.identity;
        let claim = Claim {
            job: blake3::hash(identity.job.as_bytes()).to_string(),
            user: this_node::user(),
            origin: identity.origin.clone(),
            listed_as: identity.listed_as.clone(),
            node_count: identity.node_count,
            node_rank: identity.node_rank,
            command: this_node::command(&job.around).filter(|_| identity.is_unnamed()),
            takes_other_command: false,
        };
        let slurms_socket = identity.munge.as_ref().and_then(|munge| munge.socket.clone());
        let secrets = Secrets {
            job: identity.job.clone(),
            token: job.args.token.token()?,
            from_launcher: identity.secret.clone(),
            uses_munge: identity.munge.is_some(),
            munge_socket: job.args.token.munge_socket.clone().or(slurms_socket),
        };
        let typed_port = job.args.rendezvous.as_ref().and_then(|address| address.port);
        let destination = Destination {
            hosts: rendezvous.hosts.clone(),
            here: rendezvous.here,
            node: identity.node.clone(),
            ports: typed_port
                .map_or_else(|| rendezvous_ports(&identity.job).into(), |port| vec![port]),
            is_loopback_only: job.args.rendezvous.as_ref().is_some_and(Address::is_loopback),
            claim,
            listed: identity.listed_nodes(),
            secrets,
            timeout: job.timeout(),
            is_lasting: false,
        };
        Ok(Self::to(destination, rendezvous.advice))
    }

    pub(super) fn to(destination: Destination, advice: &'static str) -> Arc<Self> {
        Arc::new(Self {
            prover: Prover::new(destination.secrets.clone()),
            to: destination,
            advice,
            is_host: OnceLock::new(),
            hosting: Mutex::default(),
            other_command_since: OnceLock::new(),
            wrong_key_since: OnceLock::new(),
            ports_taken_since: OnceLock::new(),
        })
    }

    /// For use while the command runs, unless the user chose a port that may be the command's own.
    pub(super) async fn lasting(&self) -> Option<Destination> {
        let (here, timeout) = (Some(self.should_host().await), limits::TIMEOUT);
        let is_free = self.to.ports.iter().all(|port| RENDEZVOUS_PORTS.contains(port));
        is_free.then(|| Destination { here, timeout, is_lasting: true, ..self.to.clone() })
    }

    pub(super) fn title(&self) -> String {
        format!("the rendezvous on {}", self.to.hosts.join(" or "))
    }

    /// On the first node, its first call starts the rendezvous.
    pub(super) async fn client(self: &Arc<Self>) -> Client {
        let is_host = self.should_host().await;
        self.is_host.get_or_init(|| is_host);
        let at = |host: &Text, port: u16| Address { host: host.clone(), port: Some(port) };
        let hosts = &self.to.hosts;
        let all =
            self.to.ports.iter().flat_map(|&port| hosts.iter().map(move |host| at(host, port)));
        let addresses = all.take(if is_host { 1 } else { usize::MAX }).collect();
        Client::new(addresses, self.clone(), Pace::JOB).without_standbys()
    }

    pub(super) fn is_host(&self) -> bool {
        self.is_host.get() == Some(&true)
    }

    /// Lets a rendezvous that this node hosts end. A port that the user chose may be the command's
    /// own, so that one is waited for.
    pub(super) async fn close(&self) {
        if let Some(hosting) = self.hosting.lock().await.take() {
            hosting.close(self.to.ports.len() == 1).await;
        }
    }

    /// Why this node could not join.
    pub(super) fn failure(&self, error: client::Error) -> Failure {
        match error {
            client::Error::Unreachable(causes) if !self.is_host() => {
                let (title, advice) = (self.title(), self.advice);
                Failure::no_verdict(anyhow!("cannot reach {title} ({causes}); {advice}"))
            }
            error if self.is_host() && !error.is_bad_input() => Failure::no_verdict(error),
            error => Failure::of_call(&self.title(), error),
        }
    }

    pub(super) async fn should_host(&self) -> bool {
        if let Some(here) = self.is_host.get().copied().or(self.to.here) {
            return here;
        }
        let (hosts, hostname) = (&self.to.hosts, railcheck_discover::hostname());
        if hosts.iter().any(|host| *host == self.to.node || *host == hostname) {
            return true;
        }
        // All of them, since every node may own one of the host's addresses, that of docker0.
        for host in hosts {
            let addresses = this_node::resolve(host).await;
            if !addresses.iter().any(|&address| UdpSocket::bind((address, 0)).is_ok()) {
                return false;
            }
        }
        true
    }

    async fn connect(&self, host: &str, port: u16) -> io::Result<Result<Box<dyn Io>, Denial>> {
        let stream = match self.to.is_lasting {
            true => connect_briefly(host, port).await?,
            false => TcpStream::connect((host, port)).await?,
        };
        stream.set_nodelay(true)?;
        let since = self.other_command_since.get();
        let takes_other_command = since.is_some_and(|at| at.elapsed() >= TIME_TO_FIND_OWN_HOST);
        let claim = Claim { takes_other_command, ..self.to.claim.clone() };
        // A port that the user chose may be forwarded to another.
        let port = Some(port).filter(|_| self.to.ports.len() > 1);
        self.prover.prove(stream, claim, port).await
    }

    async fn dial_host(&self, address: &Address) -> io::Result<Box<dyn Io>> {
        self.connect(&address.host, address.port()).await?.map_err(|denial| match denial {
            Denial::WrongKey => {
                final_after(TIME_TO_FIND_OWN_HOST, &self.wrong_key_since, denial.to_string())
            }
            _ => {
                if denial == Denial::OtherCommand {
                    self.other_command_since.get_or_init(Instant::now);
                }
                io::Error::other(denial.to_string())
            }
        })
    }

    /// Joins another process of this machine that hosts the job already, or else hosts it.
    async fn dial_here(&self) -> io::Result<Box<dyn Io>> {
        let typed = self.to.hosts[0].parse::<IpAddr>().ok().filter(|_| self.to.is_loopback_only);
        let own = typed.unwrap_or(Ipv4Addr::LOCALHOST.into());
        let (mut hosting, mut cause) = (self.hosting.lock().await, String::new());
        for &port in &self.to.ports {
            if hosting.is_some() {
                break;
            }
            match host::bind(self.to.is_loopback_only.then_some(own), port) {
                Ok(listener) => *hosting = Some(host::start(listener, &self.settings())?),
                Err(error) => {
                    let joined =
                        timeout(TIME_TO_ANSWER_LOCALLY, self.connect(&own.to_string(), port)).await;
                    if let Ok(Ok(Ok(stream))) = joined {
                        return Ok(stream);
                    }
                    cause = format!(
                        "cannot host the rendezvous on port {port}; name a free one in \
                         --rendezvous: {error}"
                    );
                }
            }
        }
        match hosting.as_ref() {
            Some(&Hosting { port, .. }) => {
                let dialled = self
                    .dial_host(&Address { host: own.to_string().into(), port: Some(port) })
                    .await;
                hosting.take_if(|_| self.to.is_lasting && dialled.is_err());
                dialled
            }
            None => Err(final_after(TIME_TO_FREE_A_PORT, &self.ports_taken_since, cause)),
        }
    }

    fn settings(&self) -> Settings {
        let (claim, listed) = (self.to.claim.clone(), self.to.listed.clone());
        Settings { claim, listed, secrets: self.to.secrets.clone(), timeout: self.to.timeout }
    }
}

async fn connect_briefly(host: &str, port: u16) -> io::Result<TcpStream> {
    let mut result = Err(io::ErrorKind::NotFound.into());
    for address in tokio::net::lookup_host((host, port)).await? {
        let connecting = timeout(TIME_TO_TRY_AN_OLD_ADDRESS, TcpStream::connect(address));
        result = connecting.await.unwrap_or_else(|late| Err(late.into()));
        if result.is_ok() {
            break;
        }
    }
    result
}

#[async_trait]
impl Dial for Dialer {
    async fn dial(&self, address: &Address) -> io::Result<Box<dyn Io>> {
        if self.is_host() { self.dial_here().await } else { self.dial_host(address).await }
    }
}

/// An error after which the client tries again, until it has been met for this long.
fn final_after(patience: Duration, since: &OnceLock<Instant>, cause: String) -> io::Error {
    let is_final = since.get_or_init(Instant::now).elapsed() >= patience;
    io::Error::new(if is_final { io::ErrorKind::InvalidData } else { io::ErrorKind::Other }, cause)
}
