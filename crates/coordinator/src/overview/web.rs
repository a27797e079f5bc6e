//! Read-only pages and metrics over HTTP.

use std::{collections::HashMap, convert::Infallible, net::IpAddr, sync::Arc, time::Duration};

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::{
    Method, Request, Response, StatusCode, body::Incoming, header, http::uri::Authority,
    server::conn::http1, service::service_fn,
};
use hyper_util::rt::TokioIo;
use itertools::Itertools;
use railcheck_api::{
    Io, Status,
    history::{RoundQuery, RoundSummary},
};
use railcheck_model::Text;
use railcheck_report::html::{self, RecentJob};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::Semaphore,
    time::{sleep, timeout},
};

use super::{borrowed, metrics, off_thread};
use crate::{
    Access, Service, access::Caller, listen::speaks_tls, record::since_epoch, service::Leader,
    store,
};

/// Few, so that readers cannot take the descriptors and memory that jobs need.
const CONNECTIONS: usize = 16;
const TIME_A_CONNECTION: Duration = Duration::from_secs(20);
const RECENT_JOBS: usize = 30;
const HTML: &str = "text/html; charset=utf-8";

/// Serves until dropped.
pub async fn serve_pages(listener: TcpListener, service: Arc<Service>) -> Infallible {
    let is_local = listener.local_addr().is_ok_and(|address| address.ip().is_loopback());
    let places = Arc::new(Semaphore::new(CONNECTIONS));
    loop {
        let place = places.clone().acquire_owned().await;
        let Ok((stream, from)) = listener.accept().await else {
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        let is_private = from.ip().to_canonical().is_loopback();
        let reader = Reader { service: service.clone(), is_local, is_private };
        tokio::spawn(async move {
            let _ = timeout(TIME_A_CONNECTION, reader.serve(stream)).await;
            drop(place);
        });
    }
}

/// One connection.
struct Reader {
    service: Arc<Service>,
    /// The pages are served on loopback alone.
    is_local: bool,
    /// Nobody on the network can read this connection.
    is_private: bool,
}

type Failure = (StatusCode, String);

impl Reader {
    async fn serve(mut self, stream: TcpStream) -> Option<()> {
        let io: Box<dyn Io> = match &self.service.access {
            Access::Site(site) if speaks_tls(&stream).await => {
                self.is_private = true;
                Box::new(site.acceptor().accept_for_pages(stream).await.ok()?)
            }
            _ => Box::new(stream),
        };
        let answer = service_fn(async |request| response(self.page(&request).await));
        http1::Builder::new()
            .keep_alive(false)
            .serve_connection(TokioIo::new(io), answer)
            .await
            .ok()
    }

    /// Its content type and its text.
    async fn page(&self, request: &Request<Incoming>) -> Result<(&'static str, String), Failure> {
        let service = &self.service;
        let html = match request.uri().path() {
            _ if self.is_local && !names_loopback(request) => {
                return Err((StatusCode::FORBIDDEN, "ask for this page at localhost".into()));
            }
            _ if ![Method::GET, Method::HEAD].contains(request.method()) => {
                return Err((StatusCode::METHOD_NOT_ALLOWED, "these pages are read-only".into()));
            }
            "/" => {
                let only = self.admit(request).await?.sees_only().map_err(failure)?;
                service.as_leader(async |leader| fleet_page(leader, only).await).await
            }
            "/job" => {
                let query = round_query(request.uri().query().unwrap_or(""));
                let query = self.admit(request).await?.restrict(query).map_err(failure)?;
                service.as_leader(async |leader| job_page(leader, query).await).await
            }
            "/metrics" => {
                // Counts are open to all, and names to those who may see the fleet.
                let may_name_nodes = !matches!(service.access, Access::Site(_))
                    || request.headers().contains_key(header::AUTHORIZATION);
                if may_name_nodes {
                    self.admit(request).await?;
                }
                let fleet = service.as_leader(async |leader| Ok(leader.fleet().await.ok())).await;
                let (leads, fleet) = (fleet.is_ok(), fleet.ok().flatten());
                let text = metrics::text(leads, fleet.as_deref(), may_name_nodes);
                return Ok((metrics::CONTENT_TYPE, text));
            }
            _ => return Err((StatusCode::NOT_FOUND, "the pages are / and /metrics".into())),
        };
        html.map(|page| (HTML, page)).map_err(failure)
    }

    async fn admit(&self, request: &Request<Incoming>) -> Result<Caller, Failure> {
        let Access::Site(site) = &self.service.access else { return Ok(Caller::Anyone) };
        if !self.is_private {
            // With no challenge, so that a browser does not send a token in plain text.
            return Err((
                StatusCode::FORBIDDEN,
                "this page needs a credential, and so https://".into(),
            ));
        }
        let needed =
            "give your token as the password, or send an Authorization header as to the API";
        let credential = credential(request).ok_or((StatusCode::UNAUTHORIZED, needed.into()))?;
        site.admit(None, Some(&credential)).await.map_err(failure)
    }
}

/// As the API takes it. A browser can only send a password, which stands for a token.
fn credential(request: &Request<Incoming>) -> Option<String> {
    let shown = request.headers().get(header::AUTHORIZATION)?.to_str().ok()?;
    let (scheme, encoded) = shown.split_once(' ')?;
    if !scheme.eq_ignore_ascii_case("basic") {
        return Some(shown.into());
    }
    let pair = String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok()?;
    Some(format!("Bearer {}", pair.split_once(':')?.1))
}

fn response(page: Result<(&str, String), Failure>) -> hyper::http::Result<Response<String>> {
    let (status, kind, body) = match page {
        Ok((kind, body)) => (StatusCode::OK, kind, body),
        Err((status, why)) => (status, "text/plain; charset=utf-8", why + "\n"),
    };
    let mut response = Response::builder();
    if status == StatusCode::UNAUTHORIZED {
        response = response.header(header::WWW_AUTHENTICATE, r#"Basic realm="railcheck""#);
    }
    response
        .status(status)
        .header(header::CONTENT_TYPE, kind)
        .header(header::X_CONTENT_TYPE_OPTIONS, "nosniff")
        .header(header::CACHE_CONTROL, "no-store")
        .body(body)
}

/// A site on the web can point its own name at loopback, and so read these pages through a browser.
fn names_loopback(request: &Request<Incoming>) -> bool {
    let host = request
        .headers()
        .get(header::HOST)
        .and_then(|host| Authority::try_from(host.as_bytes()).ok());
    host.is_some_and(|authority| {
        let host = authority.host().trim_matches(['[', ']']);
        host.eq_ignore_ascii_case("localhost")
            || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
    })
}

fn failure(status: Status) -> Failure {
    let code = match status.code() {
        railcheck_api::StatusCode::NotFound => StatusCode::NOT_FOUND,
        railcheck_api::StatusCode::Unauthenticated => StatusCode::UNAUTHORIZED,
        railcheck_api::StatusCode::PermissionDenied => StatusCode::FORBIDDEN,
        _ => StatusCode::SERVICE_UNAVAILABLE,
    };
    (code, status.message().into())
}

async fn fleet_page(leader: &Leader, only: Option<Text>) -> Result<String, Status> {
    let fleet = leader.fleet().await?;
    let jobs =
        leader.store.list(only, None, RECENT_JOBS).await?.iter().map(recent_job).collect_vec();
    let (live, _) = leader.registry.live_and_absent();
    off_thread(move || html::fleet(&fleet, &borrowed(&live), &jobs, since_epoch().as_secs())).await
}

fn recent_job(round: &RoundSummary) -> RecentJob {
    let query = form_urlencoded::Serializer::new(String::new())
        .append_pair("user", &round.principal)
        .append_pair("job", &round.job)
        .append_pair("round", &round.round.to_string())
        .finish();
    let transport = round.transport.map(|transport| transport.title());
    RecentJob {
        name: format!("{} of {}", round.job, round.principal),
        link: format!("job?{query}"),
        verdict: round.verdict,
        node_count: round.node_count,
        decided_at_unix_seconds: round.decided_at.as_secs(),
        gist: transport.into_iter().chain(round.codes.iter().map(|code| code.as_str())).join(", "),
    }
}

fn round_query(query: &str) -> RoundQuery {
    let fields: HashMap<_, _> = form_urlencoded::parse(query.as_bytes()).collect();
    let field = |name: &str| fields.get(name).map(|value| &**value);
    RoundQuery {
        job: field("job").unwrap_or("").into(),
        round: field("round").and_then(|number| number.parse().ok()),
        principal: field("user").map(Into::into),
        with_inventories: true,
        with_probes: false,
    }
}

async fn job_page(leader: &Leader, query: RoundQuery) -> Result<String, Status> {
    let round = store::find(&*leader.store, query).await?;
    off_thread(move || html::verdict(&round.outcome, &round.inventories.iter().collect_vec())).await
}
