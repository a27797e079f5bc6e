//! Threads for what blocks: verbs calls, on firmware or on a neighbour's answer, and loads.

use std::{
    iter,
    sync::{Mutex, PoisonError},
    thread,
    time::Duration,
};

use tokio::{sync::oneshot, time::timeout};

const MOST_THREADS: usize = 128;

/// Tells a worker that nobody waits for it any longer.
pub(crate) type Abandoned<'a> = dyn Fn() -> bool + Sync + 'a;

/// Unlike tokio's blocking pool, which a runtime waits for, this cannot hold up an exit.
pub(crate) async fn detached<T: Send + 'static>(
    patience: Duration,
    work: impl FnOnce(&Abandoned) -> T + Send + 'static,
) -> Option<T> {
    let (sender, result) = oneshot::channel();
    let worker = move || {
        let value = work(&|| sender.is_closed());
        sender.send(value).ok();
    };
    thread::Builder::new().spawn(worker).ok()?;
    timeout(patience, result).await.ok()?.ok()
}

/// Maps all items side by side, in no fixed order. The caller's thread works too, so this
/// finishes even where no more threads can be had.
pub(crate) fn at_once<T: Send, U: Send>(items: Vec<T>, work: impl Fn(T) -> U + Sync) -> Vec<U> {
    let threads = items.len().min(MOST_THREADS);
    let queue = Mutex::new(items);
    let next = || queue.lock().unwrap_or_else(PoisonError::into_inner).pop();
    let drain = || iter::from_fn(next).map(&work).collect::<Vec<U>>();
    thread::scope(|scope| {
        let spawn = |_| thread::Builder::new().spawn_scoped(scope, drain).ok();
        let others: Vec<_> = (1..threads).map_while(spawn).collect();
        let own = drain();
        others.into_iter().flat_map(|other| other.join().unwrap_or_default()).chain(own).collect()
    })
}
