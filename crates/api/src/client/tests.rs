use std::sync::atomic::AtomicBool;

use super::*;
use crate::Io;

/// Refuses connections until it freezes.
#[derive(Default)]
struct Host {
    is_frozen: AtomicBool,
}

#[tonic::async_trait]
impl Dial for Host {
    async fn dial(&self, _: &Address) -> io::Result<Box<dyn Io>> {
        if self.is_frozen.load(Ordering::Relaxed) {
            std::future::pending::<()>().await;
        }
        Err(io::ErrorKind::ConnectionRefused.into())
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_is_not_blamed_on_what_stopped_an_earlier_one() {
    let host = Arc::new(Host::default());
    let client = Client::new(vec!["head:1".parse().unwrap()], host.clone(), Pace::JOB);
    let failure = async || {
        let call = client.race(Instant::now() + Duration::from_secs(1), |_| async { Ok(()) });
        call.await.unwrap_err().to_string()
    };
    assert_eq!(failure().await, "head:1: connection refused");
    host.is_frozen.store(true, Ordering::Relaxed);
    assert_eq!(failure().await, "head:1: no answer");
}
