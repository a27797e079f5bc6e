//! A site's coordinator: nodes show certificates or Kubernetes' tokens, and users show a token or a
//! MUNGE credential.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, bail, ensure};
use railcheck_api::{
    Status,
    tls::{Acceptor, Identity, Verified},
};
use railcheck_model::Text;

use super::{Caller, Munge, TokenReviewer, watched::Watched};

const SHORTEST_TOKEN: usize = 16;

pub struct SiteFiles {
    pub ca: PathBuf,
    pub identity: Identity,
    pub tokens: Option<PathBuf>,
}

pub struct Site {
    tls: Watched<Acceptor>,
    /// Users by the hash of their token, so that a look-up's time tells nothing about it.
    tokens: Option<Watched<HashMap<blake3::Hash, Text>>>,
    munge: Munge,
    kubernetes: Option<TokenReviewer>,
    administrators: Vec<Text>,
}

impl Site {
    pub fn new(
        files: SiteFiles,
        munge: Munge,
        kubernetes: Option<TokenReviewer>,
        administrators: Vec<Text>,
    ) -> anyhow::Result<Self> {
        let SiteFiles { ca, identity, tokens } = files;
        let paths = vec![ca.clone(), identity.certificate.clone(), identity.key.clone()];
        let tls = Watched::new(paths, move || Ok(Acceptor::load(&ca, &identity)?))?;
        let watch = |path: PathBuf| Watched::new(vec![path.clone()], move || read_tokens(&path));
        Ok(Self { tls, tokens: tokens.map(watch).transpose()?, munge, kubernetes, administrators })
    }

    pub(crate) fn acceptor(&self) -> Arc<Acceptor> {
        self.tls.current()
    }

    pub(crate) async fn admit(
        &self,
        certificate: Option<&Verified>,
        credential: Option<&str>,
    ) -> Result<Caller, Status> {
        let (scheme, secret) =
            credential.and_then(|header| header.split_once(' ')).unwrap_or_default();
        let name = match (scheme.to_lowercase().as_str(), certificate) {
            ("bearer", _) => self.holder_of(secret.trim()).ok_or("the token is not known".into()),
            ("munge", _) => self.munge.user_of(secret).await,
            ("kubernetes", _) => match &self.kubernetes {
                Some(reviewer) => {
                    let node = reviewer.node_of(secret).await?;
                    return Ok(Caller::Pod { node, since: tokio::time::Instant::now() });
                }
                None => Err("this coordinator has no --agent-account".into()),
            },
            (_, Some(certificate)) => {
                return still_valid(&self.tls.current(), certificate)
                    .map(|()| Caller::Node(certificate.clone()));
            }
            (_, None) => Err("no credential was shown: an agent needs --cert and --key, and a \
                              user MUNGE or --token-file"
                .into()),
        };
        let name = name.map_err(|why: String| Status::unauthenticated(why))?;
        Ok(Caller::User { is_administrator: self.administrators.contains(&name), name })
    }

    pub(super) fn readmit(&self, certificate: &Verified) -> Result<(), Status> {
        still_valid(&self.tls.recent(), certificate)
    }

    fn holder_of(&self, token: &str) -> Option<Text> {
        self.tokens.as_ref()?.current().get(&blake3::hash(token.as_bytes())).cloned()
    }
}

fn still_valid(acceptor: &Acceptor, certificate: &Verified) -> Result<(), Status> {
    if acceptor.has_revoked(certificate) {
        Err(Status::unauthenticated("this host's certificate has been revoked"))
    } else if certificate.has_expired() {
        Err(Status::unauthenticated("this host's certificate has expired"))
    } else {
        Ok(())
    }
}

fn read_tokens(path: &Path) -> anyhow::Result<HashMap<blake3::Hash, Text>> {
    let read = || parse_tokens(&encoding_rs::UTF_8.decode(&std::fs::read(path)?).0);
    read().with_context(|| path.display().to_string())
}

/// Lines of `USER TOKEN`. An error never quotes a line.
pub fn parse_tokens(text: &str) -> anyhow::Result<HashMap<blake3::Hash, Text>> {
    let mut users = HashMap::new();
    for (line, number) in text.lines().zip(1..) {
        let words: Vec<_> =
            line.split_whitespace().take_while(|word| !word.starts_with('#')).collect();
        let (user, token) = match words[..] {
            [] => continue,
            [user, token] if !user.contains(char::is_control) => (user, token),
            _ => bail!("line {number}: is not a user's name, a space and a token"),
        };
        ensure!(
            token.len() >= SHORTEST_TOKEN && token.bytes().all(|byte| byte.is_ascii_graphic()),
            "line {number}: a token needs {SHORTEST_TOKEN} or more printable ASCII characters"
        );
        let earlier = users.insert(blake3::hash(token.as_bytes()), user.into());
        ensure!(earlier.is_none(), "line {number}: repeats an earlier line's token");
    }
    Ok(users)
}
