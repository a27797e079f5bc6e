//! Serves one connection: the API, health checks and reflection.

use std::{
    convert::Infallible,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures_util::{StreamExt, stream};
use hyper::{body::Incoming, server::conn::http2, service::service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use railcheck_model::{Fleet, Invalid, Inventory, Outcome, speed::Measuring};
use tokio::sync::{mpsc, oneshot, watch};
use tonic::{Request, Response, Status, Streaming, body::Body, codegen::BoxStream};
use tonic_health::{
    ServingStatus,
    pb::health_server::HealthServer,
    server::{HealthReporter, HealthService},
};
use tower::{ServiceExt, util::BoxCloneSyncService};

use crate::{
    Io,
    convert::Wire,
    history::{PastRound, RoundQuery, RoundSummary},
    pb::{
        self,
        coordinator_server::{Coordinator, CoordinatorServer, SERVICE_NAME},
        get_round_response, watch_check_response,
    },
    protocol::{Check, FromAgent, FromMember, ToAgent, ToMember, limits},
};

const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));
/// How long a connection may hold a descriptor without showing a right to it.
const TIME_TO_SHOW_CREDENTIALS: Duration = Duration::from_secs(30);
/// A peer that vanished without closing its connection loses its place after twice this.
const KEEPALIVE: Duration = Duration::from_secs(15);
const STREAMS_A_CONNECTION: u32 = 256;
/// Messages queued for a peer. One that reads nothing is not worth more memory.
const OUTBOX: usize = 64;

/// A coordinator, as one connection sees it.
#[tonic::async_trait]
pub trait Handler: Send + Sync + 'static {
    type Caller: Send + 'static;

    /// Comes first in every call, with the `authorization` metadata.
    async fn admit(&self, credential: Option<&str>) -> Result<Self::Caller, Status>;
    async fn check(
        &self,
        caller: Self::Caller,
        check: Check,
        progress: watch::Sender<Measuring>,
    ) -> Result<Outcome, Status>;
    async fn join(
        &self,
        caller: Self::Caller,
        inbox: Inbox<FromMember>,
        outbox: mpsc::Sender<ToMember>,
    ) -> Result<(), Status>;
    async fn serve_agent(
        &self,
        caller: Self::Caller,
        inbox: Inbox<FromAgent>,
        outbox: mpsc::Sender<ToAgent>,
    ) -> Result<(), Status>;
    async fn rounds(
        &self,
        caller: Self::Caller,
        node: Option<String>,
        most: usize,
    ) -> Result<Vec<RoundSummary>, Status>;
    async fn round(&self, caller: Self::Caller, query: RoundQuery) -> Result<PastRound, Status>;
    async fn fleet(
        &self,
        caller: Self::Caller,
        since: Option<Duration>,
    ) -> Result<Arc<Fleet>, Status>;
    async fn forget(&self, caller: Self::Caller, nodes: String) -> Result<(), Status>;
    async fn inventories(
        &self,
        caller: Self::Caller,
        nodes: String,
    ) -> Result<Vec<Arc<Inventory>>, Status>;
}

pub type Inbox<T> = BoxStream<T>;

type Route = BoxCloneSyncService<hyper::Request<Incoming>, hyper::Response<Body>, Infallible>;

/// Built when first called for, so that a job's start does not pay for it.
static REFLECTION: LazyLock<Option<[Route; 2]>> = LazyLock::new(|| {
    let builder = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    Some([Route::new(builder().build_v1().ok()?), Route::new(builder().build_v1alpha().ok()?)])
});

/// What all connections share.
#[derive(Default)]
pub struct Server {
    health: HealthReporter,
}

impl Server {
    pub async fn set_serving(&self, serving: bool) {
        let status = if serving { ServingStatus::Serving } else { ServingStatus::NotServing };
        self.health.set_service_status(SERVICE_NAME, status).await;
    }

    /// Ends with the connection.
    pub async fn serve(&self, io: impl Io, handler: impl Handler) -> Result<(), hyper::Error> {
        let adapter = Arc::new(Adapter { handler: Arc::new(handler), admitted: false.into() });
        let api = CoordinatorServer::from_arc(adapter.clone());
        let api = Route::new(api.max_decoding_message_size(limits::MESSAGE_BYTES));
        let health = HealthService::from_health_reporter(self.health.clone());
        let health = Route::new(HealthServer::new(health));
        let route = service_fn(move |request: hyper::Request<Incoming>| {
            let route = match request.uri().path().split('/').nth(1) {
                Some("grpc.health.v1.Health") => Some(&health),
                Some("grpc.reflection.v1.ServerReflection") => {
                    REFLECTION.as_ref().map(|versions| &versions[0])
                }
                Some("grpc.reflection.v1alpha.ServerReflection") => {
                    REFLECTION.as_ref().map(|versions| &versions[1])
                }
                _ => None,
            };
            route.unwrap_or(&api).clone().oneshot(request)
        });
        let connection = http2::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .keep_alive_interval(KEEPALIVE)
            .keep_alive_timeout(KEEPALIVE)
            .max_concurrent_streams(STREAMS_A_CONNECTION)
            .serve_connection(TokioIo::new(io), route);
        let mut connection = std::pin::pin!(connection);
        match tokio::time::timeout(TIME_TO_SHOW_CREDENTIALS, &mut connection).await {
            Ok(ended) => ended,
            Err(_) if adapter.admitted.load(Ordering::Relaxed) => connection.await,
            Err(_) => Ok(()),
        }
    }
}

struct Adapter<H> {
    handler: Arc<H>,
    admitted: AtomicBool,
}

impl<H: Handler> Adapter<H> {
    async fn admit<T>(&self, request: Request<T>) -> Result<(H::Caller, T), Status> {
        let (metadata, _, message) = request.into_parts();
        let credential = metadata.get("authorization").and_then(|value| value.to_str().ok());
        let caller = self.handler.admit(credential).await?;
        self.admitted.store(true, Ordering::Relaxed);
        Ok((caller, message))
    }
}

fn read<T: Wire<W>, W>(wire: W) -> Result<T, Status> {
    T::read(wire).map_err(|invalid: Invalid| Status::invalid_argument(invalid.to_string()))
}

/// Runs one two-way call as a task. The response is what it sends, then how it ended.
fn converse<In, WireIn, Out, WireOut, Talk>(
    requests: Streaming<WireIn>,
    talk: impl FnOnce(Inbox<In>, mpsc::Sender<Out>) -> Talk,
) -> Response<BoxStream<WireOut>>
where
    In: Wire<WireIn> + 'static,
    WireIn: 'static,
    Out: Send + 'static,
    Option<Out>: Wire<WireOut>,
    WireOut: Send + 'static,
    Talk: Future<Output = Result<(), Status>> + Send + 'static,
{
    let (outbox, mut sent) = mpsc::channel(OUTBOX);
    let (end, ended) = oneshot::channel();
    let talk = talk(requests.map(|wire| wire.and_then(read)).boxed(), outbox);
    tokio::spawn(async move { end.send(talk.await) });
    let mut ended = Some(ended);
    let responses = stream::poll_fn(move |context| {
        if let std::task::Poll::Ready(message @ Some(_)) = sent.poll_recv(context) {
            return Some(Ok(message.write())).into();
        }
        let Some(end) = &mut ended else { return None.into() };
        let result = std::task::ready!(std::pin::Pin::new(end).poll(context));
        ended = None;
        // A last message may have been sent since the queue was looked at.
        match result {
            Ok(Ok(())) => sent.try_recv().ok().map(|message| Ok(Some(message).write())).into(),
            Ok(Err(status)) => Some(Err(status)).into(),
            Err(_) => Some(Err(Status::unavailable("the coordinator is stopping"))).into(),
        }
    });
    Response::new(responses.boxed())
}

#[tonic::async_trait]
impl<H: Handler> Coordinator for Adapter<H> {
    type WatchCheckStream = BoxStream<pb::WatchCheckResponse>;
    type JoinStream = BoxStream<pb::JoinResponse>;
    type AttendStream = BoxStream<pb::AttendResponse>;
    type GetRoundStream = BoxStream<pb::GetRoundResponse>;
    type ListInventoriesStream = BoxStream<pb::ListInventoriesResponse>;

    async fn check(
        &self,
        request: Request<pb::CheckRequest>,
    ) -> Result<Response<pb::CheckResponse>, Status> {
        let (caller, check) = self.admit(request).await?;
        let outcome = self.handler.check(caller, read(check)?, watch::Sender::default()).await?;
        Ok(Response::new(pb::CheckResponse { outcome: outcome.write() }))
    }

    async fn watch_check(
        &self,
        request: Request<pb::CheckRequest>,
    ) -> Result<Response<Self::WatchCheckStream>, Status> {
        use watch_check_response::Message;
        let ((caller, check), handler) = (self.admit(request).await?, self.handler.clone());
        let (check, (progress, changes)) = (read(check)?, watch::channel(Measuring::default()));
        let outcome = stream::once(async move {
            Ok(Message::Outcome(handler.check(caller, check, progress).await?.write()))
        });
        let progress = stream::unfold(changes, |mut changes| async move {
            changes.changed().await.ok()?;
            let latest = *changes.borrow_and_update();
            Some((Ok(Message::Measuring(latest.write())), changes))
        });
        let responses = stream::select(progress, outcome).map(|message| {
            message.map(|message| pb::WatchCheckResponse { message: Some(message) })
        });
        Ok(Response::new(responses.boxed()))
    }

    async fn join(
        &self,
        request: Request<Streaming<pb::JoinRequest>>,
    ) -> Result<Response<Self::JoinStream>, Status> {
        let ((caller, requests), handler) = (self.admit(request).await?, self.handler.clone());
        Ok(converse(
            requests,
            |inbox, outbox| async move { handler.join(caller, inbox, outbox).await },
        ))
    }

    async fn attend(
        &self,
        request: Request<Streaming<pb::AttendRequest>>,
    ) -> Result<Response<Self::AttendStream>, Status> {
        let ((caller, requests), handler) = (self.admit(request).await?, self.handler.clone());
        Ok(converse(requests, |inbox, outbox| async move {
            handler.serve_agent(caller, inbox, outbox).await
        }))
    }

    async fn get_fleet(
        &self,
        request: Request<pb::GetFleetRequest>,
    ) -> Result<Response<pb::GetFleetResponse>, Status> {
        let (caller, request) = self.admit(request).await?;
        let since = (request.since_ms > 0).then(|| Duration::from_millis(request.since_ms));
        Ok(Response::new(Fleet::write(&*self.handler.fleet(caller, since).await?)))
    }

    async fn forget_nodes(
        &self,
        request: Request<pb::ForgetNodesRequest>,
    ) -> Result<Response<pb::ForgetNodesResponse>, Status> {
        let (caller, request) = self.admit(request).await?;
        self.handler.forget(caller, request.nodes).await?;
        Ok(Response::new(pb::ForgetNodesResponse {}))
    }

    async fn list_inventories(
        &self,
        request: Request<pb::ListInventoriesRequest>,
    ) -> Result<Response<Self::ListInventoriesStream>, Status> {
        let (caller, request) = self.admit(request).await?;
        let inventories = self.handler.inventories(caller, request.nodes).await?.into_iter();
        let responses = inventories.map(|inventory| {
            Ok(pb::ListInventoriesResponse { inventory: Some(inventory.write()) })
        });
        Ok(Response::new(stream::iter(responses).boxed()))
    }

    async fn list_rounds(
        &self,
        request: Request<pb::ListRoundsRequest>,
    ) -> Result<Response<pb::ListRoundsResponse>, Status> {
        let (caller, request) = self.admit(request).await?;
        let most = match request.limit as usize {
            0 => 50,
            most => most.min(limits::ROUNDS_LISTED),
        };
        let node = Some(request.node).filter(|node| !node.is_empty());
        let rounds = self.handler.rounds(caller, node, most).await?.write();
        Ok(Response::new(pb::ListRoundsResponse { rounds }))
    }

    async fn get_round(
        &self,
        request: Request<pb::GetRoundRequest>,
    ) -> Result<Response<Self::GetRoundStream>, Status> {
        use get_round_response::Message;
        let (caller, query) = self.admit(request).await?;
        let round = self.handler.round(caller, read(query)?).await?;
        let inventories =
            round.inventories.into_iter().map(|inventory| Message::Inventory(inventory.write()));
        let probes = round.probes.map(|log| Message::Probes(log.write()));
        let messages = std::iter::once(Message::Outcome(round.outcome.write()))
            .chain(inventories)
            .chain(probes);
        let responses = messages.map(|message| Ok(pb::GetRoundResponse { message: Some(message) }));
        Ok(Response::new(stream::iter(responses).boxed()))
    }
}
