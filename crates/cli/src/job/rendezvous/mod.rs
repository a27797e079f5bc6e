//! The coordinator that a job hosts for itself: finding it, and starting it on the first node.

mod handshake;
pub(crate) mod host;
mod munge;

use std::{
    io,
    net::{IpAddr, Ipv4Addr, UdpSocket},
    sync::{Arc, OnceLock},
    time::Duration,
};

use anyhow::anyhow;
use railcheck_api::{
    Address, Dial, Io, async_trait,
    client::{self, Client, Pace},
    rendezvous_ports,
};
use railcheck_launcher::Rendezvous;
use railcheck_model::Text;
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

pub(super) struct Dialer {
    rendezvous: Rendezvous,
    node: Text,
    ports: Vec<u16>,
    /// Only by `--rendezvous`. A launcher's first node may call itself localhost, and have peers.
    is_loopback_only: bool,
    claim: Claim,
    listed: Option<Vec<Text>>,
    prover: Prover,
    timeout: Duration,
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
        let digest = |text: &str| blake3::hash(text.as_bytes()).to_string();
        // A node's command may hold its rank.
        let command = job.around.command.join("\0").replace(|c: char| c.is_ascii_digit(), "");
        let claim = Claim {
            job: digest(&identity.job),
            user: this_node::user(),
            origin: identity.origin.clone(),
            listed_as: identity.listed_as.clone(),
            node_count: identity.node_count,
            node_rank: identity.node_rank,
            command: (identity.is_unnamed() && !command.is_empty()).then(|| digest(&command)),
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
        Ok(Arc::new(Self {
            rendezvous: rendezvous.clone(),
            node: identity.node.clone(),
            ports: typed_port
                .map_or_else(|| rendezvous_ports(&identity.job).into(), |port| vec![port]),
            is_loopback_only: job.args.rendezvous.as_ref().is_some_and(Address::is_loopback),
            claim,
            listed: identity.listed_nodes(),
            prover: Prover::new(secrets),
            timeout: job.timeout(),
            is_host: OnceLock::new(),
            hosting: Mutex::default(),
            other_command_since: OnceLock::new(),
            wrong_key_since: OnceLock::new(),
            ports_taken_since: OnceLock::new(),
        }))
    }

    pub(super) fn title(&self) -> String {
        format!("the rendezvous on {}", self.rendezvous.hosts.join(" or "))
    }

    /// On the first node, its first call starts the rendezvous.
    pub(super) async fn client(self: &Arc<Self>) -> Client {
        let is_host = self.should_host().await;
        self.is_host.get_or_init(|| is_host);
        let at = |host: &Text, port: u16| Address { host: host.clone(), port: Some(port) };
        let hosts = &self.rendezvous.hosts;
        let all = self.ports.iter().flat_map(|&port| hosts.iter().map(move |host| at(host, port)));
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
            hosting.close(self.ports.len() == 1).await;
        }
    }

    /// Why this node could not join.
    pub(super) fn failure(&self, error: client::Error) -> Failure {
        match error {
            client::Error::Unreachable(causes) if !self.is_host() => {
                let (title, advice) = (self.title(), self.rendezvous.advice);
                Failure::no_verdict(anyhow!("cannot reach {title} ({causes}); {advice}"))
            }
            error if self.is_host() && !error.is_bad_input() => Failure::no_verdict(error),
            error => Failure::of_call(&self.title(), error),
        }
    }

    async fn should_host(&self) -> bool {
        if let Some(here) = self.rendezvous.here {
            return here;
        }
        let (hosts, hostname) = (&self.rendezvous.hosts, railcheck_discover::hostname());
        if hosts.iter().any(|host| *host == self.node || *host == hostname) {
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
        let stream = TcpStream::connect((host, port)).await?;
        stream.set_nodelay(true)?;
        let since = self.other_command_since.get();
        let takes_other_command = since.is_some_and(|at| at.elapsed() >= TIME_TO_FIND_OWN_HOST);
        let claim = Claim { takes_other_command, ..self.claim.clone() };
        // A port that the user chose may be forwarded to another.
        let port = Some(port).filter(|_| self.ports.len() > 1);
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
        let typed =
            self.rendezvous.hosts[0].parse::<IpAddr>().ok().filter(|_| self.is_loopback_only);
        let own = typed.unwrap_or(Ipv4Addr::LOCALHOST.into());
        let (mut hosting, mut cause) = (self.hosting.lock().await, String::new());
        for &port in &self.ports {
            if hosting.is_some() {
                break;
            }
            match host::bind(self.is_loopback_only.then_some(own), port) {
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
            Some(hosting) => {
                self.dial_host(&Address { host: own.to_string().into(), port: Some(hosting.port) })
                    .await
            }
            None => Err(final_after(TIME_TO_FREE_A_PORT, &self.ports_taken_since, cause)),
        }
    }

    fn settings(&self) -> Settings {
        let (claim, listed) = (self.claim.clone(), self.listed.clone());
        Settings { claim, listed, secrets: self.prover.secrets.clone(), timeout: self.timeout }
    }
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
