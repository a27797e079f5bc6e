//! Calls to a coordinator that may have several addresses, or not be there yet.

mod calls;
mod channel;
mod error;
mod fleet;
#[cfg(test)]
mod tests;

use std::{
    io,
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tonic::{Request, Status, metadata::MetadataValue};

pub use self::{
    calls::{Conversation, Joined},
    channel::Channel,
    error::{Error, Fault},
};
use crate::{Address, Dial};

/// Later addresses start later and are retried no sooner, so that the usual one is mostly the only
/// one dialled. Each try costs a name lookup.
const STAGGER: Duration = Duration::from_millis(50);

/// Makes the `authorization` metadata, anew for each call.
#[tonic::async_trait]
pub trait Credential: Send + Sync + 'static {
    async fn authorization(&self) -> Result<String, String>;
}

#[tonic::async_trait]
impl Credential for String {
    async fn authorization(&self) -> Result<String, String> {
        Ok(self.clone())
    }
}

/// How soon to try an address again, and to give up on a connection that has gone quiet.
#[derive(Debug, Clone, Copy)]
pub struct Pace {
    pub first_retry: Duration,
    pub slowest_retry: Duration,
    /// How long a connection and its TLS handshake may take.
    pub dial: Duration,
    /// A connection is pinged after this long, and dropped after as long again.
    pub silence: Option<Duration>,
}

impl Pace {
    /// For a job that is waiting to start, perhaps on a coordinator that starts with it.
    pub const JOB: Self = Self {
        first_retry: Duration::from_millis(2),
        slowest_retry: Duration::from_millis(500),
        dial: Duration::from_secs(10),
        silence: Some(Duration::from_secs(15)),
    };
    /// As `JOB`, where a frozen leader must be noticed while its successor still has time.
    pub const JOB_WITH_STANDBYS: Self =
        Self { silence: Some(Duration::from_millis(2500)), ..Self::JOB };
    /// For etcd, which takes frequent pings for abuse. Its calls time out instead.
    pub const STORE: Self =
        Self { first_retry: Duration::from_millis(50), silence: None, ..Self::JOB };
    /// For thousands that come back together. One that gave up its place in the queue of
    /// handshakes would only lengthen it. Their heartbeats already show silence.
    pub const AGENT: Self = Self {
        first_retry: Duration::from_millis(250),
        slowest_retry: Duration::from_secs(3),
        dial: Duration::from_secs(30),
        silence: None,
    };
}

pub struct Client {
    targets: Vec<Target>,
    /// The target that answered last.
    preferred: AtomicUsize,
    dial: Arc<dyn Dial>,
    credential: Option<Box<dyn Credential>>,
    pace: Pace,
    has_standbys: bool,
}

struct Target {
    address: Address,
    /// Kept between calls while it works.
    channel: Mutex<Option<Channel>>,
    /// Why the last attempt failed, since the latest call began.
    trouble: Mutex<Option<String>>,
}

impl Client {
    pub fn new(addresses: Vec<Address>, dial: Arc<dyn Dial>, pace: Pace) -> Self {
        let target =
            |address| Target { address, channel: Mutex::default(), trouble: Mutex::default() };
        let has_standbys = addresses.len() > 1;
        let targets = addresses.into_iter().map(target).collect();
        Self { targets, preferred: AtomicUsize::new(0), dial, credential: None, pace, has_standbys }
    }

    /// For addresses of which some may lead to one coordinator, and the rest nowhere.
    pub fn without_standbys(self) -> Self {
        Self { has_standbys: false, ..self }
    }

    pub fn with_credential(self, credential: Option<Box<dyn Credential>>) -> Self {
        Self { credential, ..self }
    }

    pub fn has_standbys(&self) -> bool {
        self.has_standbys
    }

    /// The address that answered last.
    pub fn address(&self) -> Option<&Address> {
        self.targets.get(self.preferred.load(Ordering::Relaxed)).map(|target| &target.address)
    }

    /// What each address said when it last failed.
    pub fn trouble(&self) -> Error {
        Error::unreachable(
            self.targets.iter().map(|target| (&target.address, locked(&target.trouble).clone())),
        )
    }

    /// Makes the next call dial afresh.
    pub fn hang_up(&self) {
        self.targets.iter().for_each(|target| *locked(&target.channel) = None);
    }

    /// Tries `attempt` at every address, again and again, until one gives an answer. They are
    /// tried together, since one that is frozen or filtered would use up all the time.
    pub async fn race<T, Attempt: Future<Output = Result<T, Fault>>>(
        &self,
        deadline: Instant,
        attempt: impl Fn(Channel) -> Attempt,
    ) -> Result<T, Error> {
        self.targets.iter().for_each(|target| *locked(&target.trouble) = None);
        let first = self.preferred.load(Ordering::Relaxed);
        let attempt = &attempt;
        let runner = |turn: usize| async move {
            let at = (first + turn) % self.targets.len();
            let mut pause = self.pace.first_retry;
            if turn > 0 {
                sleep(STAGGER * turn as u32).await;
                pause = pause.max(STAGGER);
            }
            (at, self.persist(&self.targets[at], pause, attempt).await)
        };
        let mut runners: FuturesUnordered<_> = (0..self.targets.len()).map(runner).collect();
        match timeout_at(deadline, runners.next()).await {
            Ok(Some((at, result))) => {
                self.preferred.store(at, Ordering::Relaxed);
                result.map_err(Error::Rejected)
            }
            _ => Err(self.trouble()),
        }
    }

    async fn persist<T, Attempt: Future<Output = Result<T, Fault>>>(
        &self,
        target: &Target,
        mut pause: Duration,
        attempt: &impl Fn(Channel) -> Attempt,
    ) -> Result<T, Status> {
        loop {
            let result = async { attempt(self.channel(target).await?).await }.await;
            match result {
                Ok(answer) => return Ok(answer),
                Err(Fault::Final(status)) => return Err(status),
                Err(Fault::Passing(cause)) => *locked(&target.trouble) = Some(cause),
            }
            *locked(&target.channel) = None;
            sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
            pause = pause.mul_f64(1.3).min(self.pace.slowest_retry);
        }
    }

    async fn channel(&self, target: &Target) -> Result<Channel, Fault> {
        let kept = locked(&target.channel).clone();
        let channel = match kept {
            Some(channel) => channel,
            None => Box::pin(self.connect(&target.address)).await?,
        };
        *locked(&target.channel) = Some(channel.clone());
        Ok(channel)
    }

    async fn connect(&self, address: &Address) -> Result<Channel, Fault> {
        let io = match timeout(self.pace.dial, self.dial.dial(address)).await {
            Ok(Ok(io)) => io,
            Ok(Err(error))
                if error.kind() == io::ErrorKind::InvalidData && !self.has_standbys() =>
            {
                return Err(Fault::Final(Status::unauthenticated(format!("{address}: {error}"))));
            }
            Ok(Err(error)) => return Err(Fault::passing(&error)),
            Err(_) => return Err(Fault::Passing(error::NO_ANSWER.into())),
        };
        Channel::open(io, self.pace.silence).await.map_err(|error| Fault::passing(&error))
    }

    async fn request<T>(&self, message: T) -> Result<Request<T>, Fault> {
        let mut request = Request::new(message);
        if let Some(credential) = &self.credential {
            let unusable = |why| Fault::Final(Status::unauthenticated(why));
            let text = credential.authorization().await.map_err(unusable)?;
            let mut value = MetadataValue::try_from(text)
                .map_err(|_| unusable("the credential is not printable ASCII".into()))?;
            value.set_sensitive(true);
            request.metadata_mut().insert("authorization", value);
        }
        Ok(request)
    }
}

fn locked<T>(mutex: &Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
