//! How a node and a job's own coordinator show each other that they are of one job, before either
//! sends any gRPC.
//!
//! They start TLS. The node says who it is, and the host denies or greets it. Each then proves that
//! it has the job's key, by a keyed hash of all that was said and of the connection's binding. So a
//! proof is good for one connection, and nobody in between can read it.

use std::{
    collections::{BTreeMap, HashSet},
    fmt, io,
    path::PathBuf,
};

use railcheck_api::{
    Io,
    encryption::{self, Binding, Encrypted},
    protocol::new_nonce,
};
use railcheck_model::Text;
use rcgen::CertificateParams;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    sync::{Mutex, OnceCell, watch},
};

use super::munge::Munge;
use crate::keys::new_key;

const LARGEST_MESSAGE: usize = 8192;
const FOREIGN: &str = "it is not a rendezvous of this release of railcheck";

/// What a node says of itself, to whoever holds the port.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Claim {
    /// A hash of its id.
    pub(super) job: String,
    pub(super) user: String,
    pub(super) origin: BTreeMap<Text, Text>,
    pub(super) listed_as: Text,
    pub(super) node_count: Option<u32>,
    pub(super) node_rank: Option<u32>,
    /// A hash, given only for a job that has no id and so little else to be known by.
    pub(super) command: Option<String>,
    /// No host with this node's own command has turned up.
    pub(super) takes_other_command: bool,
}

/// What makes the job's key. It never leaves the node.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Secrets {
    pub(super) job: Text,
    pub(super) token: Option<String>,
    pub(super) from_launcher: Option<Text>,
    pub(super) uses_munge: bool,
    pub(super) munge_socket: Option<PathBuf>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Denial {
    OtherJob,
    OtherUser,
    NotListed,
    OtherCommand,
    WrongKey,
}

impl fmt::Display for Denial {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::OtherJob => "it serves another job; all nodes need the same --job",
            Self::OtherUser => {
                "it serves another user; a job of several users needs one --token-file on every node"
            }
            Self::NotListed => "its launcher does not list this node",
            Self::OtherCommand => {
                "it runs another command; if that is meant, give every node the same --job"
            }
            Self::WrongKey => {
                "the token is missing or wrong, or MUNGE works on only one of the two nodes; give \
                 every node the same --token-file"
            }
        })
    }
}

#[derive(Serialize, Deserialize)]
struct Greeting {
    /// Keeps a stranger on another of the job's ports from relaying the handshake.
    port: u16,
    sealed_secret: Option<String>,
}

type Proof = [u8; 32];

pub(super) type Admitted = (Box<dyn Io>, Claim);

impl Secrets {
    async fn munge(&self) -> Option<Munge> {
        Munge::connect(self.munge_socket.clone()).await
    }

    fn needs_munge(&self) -> bool {
        self.uses_munge && self.token.is_none() && self.from_launcher.is_none()
    }

    /// The host's proof and the node's.
    fn proofs(
        &self,
        unsealed: Option<&str>,
        said: (Binding, &Claim, &Greeting),
    ) -> [blake3::Hash; 2] {
        let secret = self.token.as_deref().or(self.from_launcher.as_deref()).or(unsealed);
        let material = serde_json::json!([self.job, secret]).to_string();
        let said = serde_json::to_vec(&said).expect("its keys are strings");
        ["railcheck rendezvous host", "railcheck rendezvous node"]
            .map(|side| blake3::keyed_hash(&blake3::derive_key(side, material.as_bytes()), &said))
    }
}

/// A joining node's side.
pub(super) struct Prover {
    secrets: Secrets,
    munge: OnceCell<Option<Munge>>,
    /// The last sealed secret and what it held, so that a retry runs no program.
    opened: Mutex<Option<(String, Option<String>)>>,
}

impl Prover {
    pub(super) fn new(secrets: Secrets) -> Self {
        Self { secrets, munge: OnceCell::new(), opened: Mutex::default() }
    }

    /// `port` is the one on which the host must say that it listens.
    pub(super) async fn prove(
        &self,
        stream: TcpStream,
        claim: Claim,
        port: Option<u16>,
    ) -> io::Result<Result<Box<dyn Io>, Denial>> {
        let encrypted = encryption::connect(stream).await;
        // Another of the job's ports may yet be the right one, so this error is not final.
        let Encrypted { mut stream, binding } = encrypted.map_err(|error| match error.kind() {
            io::ErrorKind::InvalidData | io::ErrorKind::UnexpectedEof => io::Error::other(FOREIGN),
            _ => error,
        })?;
        send(&mut stream, &claim).await?;
        let greeting = match receive::<Result<Greeting, Denial>>(&mut stream).await? {
            Ok(greeting) if port.is_none_or(|port| port == greeting.port) => greeting,
            Ok(_) => return Ok(Err(Denial::OtherJob)),
            Err(denial) => return Ok(Err(denial)),
        };
        let unsealed = match self.unseal(greeting.sealed_secret.as_deref()).await {
            Ok(unsealed) => unsealed,
            Err(denial) => return Ok(Err(denial)),
        };
        let [expected, own] =
            self.secrets.proofs(unsealed.as_deref(), (binding, &claim, &greeting));
        send(&mut stream, own.as_bytes()).await?;
        let shown = receive::<Result<Proof, Denial>>(&mut stream).await?;
        Ok(shown.and_then(|proof| (expected == proof).then_some(stream).ok_or(Denial::WrongKey)))
    }

    async fn unseal(&self, sealed: Option<&str>) -> Result<Option<String>, Denial> {
        let munge = self.munge.get_or_init(|| self.secrets.munge());
        let Some(sealed) = sealed else {
            // Or a stranger would only have to say that it lacks MUNGE.
            let is_owed = self.secrets.needs_munge() && munge.await.is_some();
            return if is_owed { Err(Denial::WrongKey) } else { Ok(None) };
        };
        let munge = munge.await.as_ref().ok_or(Denial::WrongKey)?;
        let mut opened = self.opened.lock().await;
        if opened.as_ref().is_none_or(|(last, secret)| last != sealed || secret.is_none()) {
            *opened = Some((sealed.into(), munge.open(sealed).await));
        }
        opened.as_ref().and_then(|(_, secret)| secret.clone()).map(Some).ok_or(Denial::WrongKey)
    }
}

/// The host's side.
pub(super) struct Verifier {
    acceptor: encryption::Acceptor,
    own: Claim,
    listed: Option<HashSet<Text>>,
    secrets: Secrets,
    port: u16,
    /// A secret for MUNGE to share, and its sealed form.
    shared: Option<(String, String)>,
    /// The node ranks of those who run the host's own command.
    sure_ranks: watch::Sender<HashSet<u32>>,
}

impl Verifier {
    pub(super) async fn new(
        own: Claim,
        listed: Option<Vec<Text>>,
        secrets: Secrets,
        port: u16,
    ) -> io::Result<Self> {
        let secret = format!("{:x}", new_nonce()?);
        let munge = if secrets.needs_munge() { secrets.munge().await } else { None };
        let sealed = async { munge?.seal(&secret).await }.await;
        let sure_ranks = watch::Sender::new(own.node_rank.into_iter().collect());
        let (listed, shared) = (listed.map(HashSet::from_iter), Some(secret).zip(sealed));
        let key = new_key().map_err(io::Error::other)?;
        let signed = CertificateParams::default().self_signed(&key).map_err(io::Error::other)?;
        let acceptor = encryption::Acceptor::new(signed.der().to_vec(), key.serialize_der())?;
        Ok(Self { acceptor, own, listed, secrets, port, shared, sure_ranks })
    }

    /// The connection and the claim of a node that is let in.
    pub(super) async fn verify(&self, stream: TcpStream) -> io::Result<Option<Admitted>> {
        let Encrypted { mut stream, binding } = self.acceptor.accept(stream).await?;
        let claim: Claim = receive(&mut stream).await?;
        if let Some(denial) = self.denial(&claim) {
            return deny(stream, denial).await;
        }
        let (secret, sealed_secret) = self.shared.clone().unzip();
        let greeting = Greeting { port: self.port, sealed_secret };
        send(&mut stream, &Ok::<_, Denial>(&greeting)).await?;
        let [own, expected] = self.secrets.proofs(secret.as_deref(), (binding, &claim, &greeting));
        // Hashes compare in constant time.
        if expected != receive::<Proof>(&mut stream).await? {
            return deny(stream, Denial::WrongKey).await;
        }
        if let Some(rank) = claim.node_rank.filter(|_| !self.has_other_command(&claim)) {
            self.sure_ranks.send_if_modified(|ranks| ranks.insert(rank));
        }
        send(&mut stream, &Ok::<_, Denial>(own.as_bytes())).await?;
        Ok(Some((stream, claim)))
    }

    /// Completes if this node runs another command than the host, and one that runs the same has
    /// come for its node rank.
    pub(super) async fn superseded(&self, claim: &Claim) {
        let Some(rank) = claim.node_rank.filter(|_| self.has_other_command(claim)) else {
            return std::future::pending().await;
        };
        let _ = self.sure_ranks.subscribe().wait_for(|ranks| ranks.contains(&rank)).await;
    }

    fn denial(&self, claim: &Claim) -> Option<Denial> {
        let differs = |(kind, id)| claim.origin.get(kind).is_some_and(|theirs| theirs != id);
        let fits = || {
            claim.node_count == self.own.node_count
                && claim.node_rank.is_none_or(|rank| !self.sure_ranks.borrow().contains(&rank))
        };
        if claim.job != self.own.job || self.own.origin.iter().any(differs) {
            Some(Denial::OtherJob)
        } else if claim.user != self.own.user && self.secrets.token.is_none() {
            Some(Denial::OtherUser)
        } else if self.listed.as_ref().is_some_and(|nodes| !nodes.contains(&claim.listed_as)) {
            Some(Denial::NotListed)
        } else if self.has_other_command(claim) && !(claim.takes_other_command && fits()) {
            Some(Denial::OtherCommand)
        } else {
            None
        }
    }

    fn has_other_command(&self, claim: &Claim) -> bool {
        self.own.command.as_ref().zip(claim.command.as_ref()).is_some_and(|(own, its)| own != its)
    }
}

async fn deny(mut stream: Box<dyn Io>, denial: Denial) -> io::Result<Option<Admitted>> {
    send(&mut stream, &Err::<(), _>(denial)).await?;
    // The node hangs up first, or the reset of this end could overtake the answer.
    let _ = stream.read_u8().await;
    Ok(None)
}

async fn send(stream: &mut impl Io, message: &impl Serialize) -> io::Result<()> {
    let json = serde_json::to_vec(message)?;
    stream.write_all(&[&(json.len() as u32).to_be_bytes(), &json[..]].concat()).await?;
    stream.flush().await
}

async fn receive<T: DeserializeOwned>(stream: &mut impl Io) -> io::Result<T> {
    let foreign = || io::Error::other(FOREIGN);
    let length = stream.read_u32().await? as usize;
    if length > LARGEST_MESSAGE {
        return Err(foreign());
    }
    let mut json = vec![0; length];
    stream.read_exact(&mut json).await?;
    serde_json::from_slice(&json).map_err(|_| foreign())
}

#[cfg(test)]
mod tests {
    use tokio::net::TcpListener;

    use super::*;

    /// Whether a node with the right token is let in. With `is_read_on_the_way`, its TLS ends at a
    /// relay that passes on every byte.
    async fn is_admitted(is_read_on_the_way: bool) -> bool {
        let claim = Claim {
            job: "j".into(),
            user: "ada".into(),
            origin: BTreeMap::new(),
            listed_as: "n1".into(),
            node_count: Some(2),
            node_rank: None,
            command: None,
            takes_other_command: false,
        };
        let token = Some("the job's token".into());
        let secrets = Secrets {
            job: "j".into(),
            token,
            from_launcher: None,
            uses_munge: false,
            munge_socket: None,
        };
        let verifier = Verifier::new(claim.clone(), None, secrets.clone(), 1).await.unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let pair = async || {
            let near = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
            (near, listener.accept().await.unwrap().0)
        };
        let ((node, relay_in), (relay_out, host)) = (pair().await, pair().await);
        let relay = async {
            let (mut from, mut to): (Box<dyn Io>, Box<dyn Io>) =
                (Box::new(relay_in), Box::new(relay_out));
            if is_read_on_the_way {
                from = verifier.acceptor.accept(from).await.unwrap().stream;
                to = encryption::connect(to).await.unwrap().stream;
            }
            let _ = tokio::io::copy_bidirectional(&mut from, &mut to).await;
        };
        let proving =
            async { Prover::new(secrets).prove(node, claim, None).await.unwrap().is_ok() };
        let verifying = async { verifier.verify(host).await.unwrap().is_some() };
        let (proved, verified, ()) = tokio::join!(proving, verifying, relay);
        assert_eq!(proved, verified);
        proved
    }

    #[tokio::test]
    async fn a_port_may_be_forwarded_but_not_read_on_the_way() {
        assert!(is_admitted(false).await);
        assert!(!is_admitted(true).await);
    }
}
