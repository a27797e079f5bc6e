//! Agents in Kubernetes, whose service-account token the kubelet has bound to their node.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, ensure};
use http_body_util::BodyExt;
use hyper::{Request, client::conn::http2, header};
use hyper_util::rt::{TokioExecutor, TokioIo};
use railcheck_api::{Address, Dial, Status, async_trait, client::Credential, tls::Tls};
use railcheck_model::Text;
use serde::Deserialize;
use tokio::{sync::Semaphore, time::timeout};

/// A token for it is no use at the API server, and one for anything else is no use here.
const AUDIENCE: &str = "railcheck";
const NODE_NAME: &str = "authentication.kubernetes.io/node-name";
const OWN_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
const LONGEST_TOKEN: usize = 8192;
const TIME_FOR_A_REVIEW: Duration = Duration::from_secs(10);
const AT_ONCE: usize = 16;

/// Asks the API server of the cluster that this process runs in.
pub struct TokenReviewer {
    server: Address,
    tls: Tls,
    /// The agents' user name.
    agents: String,
    turns: Semaphore,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Review {
    authenticated: bool,
    audiences: Vec<String>,
    user: User,
    error: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct User {
    username: String,
    extra: HashMap<String, Vec<Text>>,
}

impl TokenReviewer {
    /// `account` is `NAMESPACE:NAME`.
    pub fn new(account: &str) -> anyhow::Result<Self> {
        ensure!(account.split(':').count() == 2, "is not NAMESPACE:NAME");
        let variable = |name| std::env::var(name).context("works only in a Kubernetes pod");
        let (host, port) =
            (variable("KUBERNETES_SERVICE_HOST")?, variable("KUBERNETES_SERVICE_PORT")?);
        Ok(Self {
            server: Address { host: host.into(), port: Some(port.parse()?) },
            tls: Tls::new(Path::new(OWN_ACCOUNT).join("ca.crt"), None)?,
            agents: format!("system:serviceaccount:{account}"),
            turns: Semaphore::new(AT_ONCE),
        })
    }

    pub(super) async fn node_of(&self, token: &str) -> Result<Text, Status> {
        if token.len() > LONGEST_TOKEN {
            return Err(Status::unauthenticated("the token is too long"));
        }
        let _turn = self.turns.acquire().await;
        let review = timeout(TIME_FOR_A_REVIEW, self.review(token)).await;
        let review = review.unwrap_or_else(|late| Err(late.into())).map_err(|error| {
            Status::unavailable(format!("it cannot have Kubernetes review the token: {error:#}"))
        })?;
        review.node(&self.agents).map_err(Status::unauthenticated)
    }

    async fn review(&self, token: &str) -> anyhow::Result<Review> {
        #[derive(Deserialize)]
        struct Answer {
            status: Review,
        }
        let question = serde_json::json!({
            "apiVersion": "authentication.k8s.io/v1",
            "kind": "TokenReview",
            "spec": { "token": token, "audiences": [AUDIENCE] },
        });
        let own_token = read_token(&Path::new(OWN_ACCOUNT).join("token"))?;
        let url = format!("https://{}/apis/authentication.k8s.io/v1/tokenreviews", self.server);
        let request = Request::post(url)
            .header(header::AUTHORIZATION, format!("Bearer {own_token}"))
            .header(header::CONTENT_TYPE, "application/json")
            .body(question.to_string())?;
        let io = TokioIo::new(self.tls.dial(&self.server).await?);
        let (mut sender, connection) = http2::handshake(TokioExecutor::new(), io).await?;
        tokio::spawn(connection);
        let response = sender.send_request(request).await?;
        ensure!(response.status().is_success(), "the API server says {}", response.status());
        Ok(serde_json::from_slice::<Answer>(&response.collect().await?.to_bytes())?.status)
    }
}

impl Review {
    fn node(self, agents: &str) -> Result<Text, String> {
        if !self.authenticated || !self.audiences.iter().any(|audience| audience == AUDIENCE) {
            return Err(format!(
                "Kubernetes does not accept the token for {AUDIENCE}: {}",
                self.error
            ));
        }
        if self.user.username != agents {
            return Err(format!(
                "the token is of {}, which is not the agents' account",
                self.user.username
            ));
        }
        match self.user.extra.get(NODE_NAME).map(Vec::as_slice) {
            Some([node]) => Ok(node.clone()),
            _ => {
                Err("the token names no node; that needs a pod's token, and Kubernetes 1.30".into())
            }
        }
    }
}

/// Read for each use, since the kubelet replaces it.
fn read_token(path: &Path) -> anyhow::Result<String> {
    let text = std::fs::read_to_string(path).with_context(|| path.display().to_string())?;
    Ok(text.trim().into())
}

/// An agent's side.
pub struct BoundToken(PathBuf);

impl BoundToken {
    pub fn new(path: PathBuf) -> anyhow::Result<Self> {
        read_token(&path).map(|_| Self(path))
    }
}

#[async_trait]
impl Credential for BoundToken {
    async fn authorization(&self) -> Result<String, String> {
        let token = read_token(&self.0).map_err(|error| format!("{error:#}"))?;
        Ok(format!("Kubernetes {token}"))
    }
}
