use std::sync::atomic::AtomicBool;

use super::*;
use crate::Io;

/// Refuses connections until it freezes.
#[derive(Default)]
struct Host {
    is_frozen: AtomicBool,
    dialled_ports: Mutex<Vec<u16>>,
}

#[tonic::async_trait]
impl Dial for Host {
    async fn dial(&self, address: &Address) -> io::Result<Box<dyn Io>> {
        locked(&self.dialled_ports).push(address.port());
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

#[tokio::test(start_paused = true)]
async fn only_the_usual_address_is_tried_in_haste() {
    let host = Arc::new(Host::default());
    let addresses = ["head:1", "head:2"].map(|address| address.parse().unwrap());
    let client = Client::new(addresses.into(), host.clone(), Pace::JOB);
    let call = client.race(Instant::now() + Duration::from_millis(200), |_| async { Ok(()) });
    call.await.unwrap_err();
    let tries = |port| locked(&host.dialled_ports).iter().filter(|&&it| it == port).count();
    assert!(tries(1) >= 10, "{}", tries(1));
    assert!((2..=5).contains(&tries(2)), "{}", tries(2));
}
