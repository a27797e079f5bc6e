//! Reading a fact that may fail or hang.

use std::{
    fmt::Display,
    sync::{Mutex, MutexGuard, PoisonError, mpsc},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use railcheck_model::{Gap, limits};

/// For facts that a plan cannot do without. It is long because a node that is merely busy would
/// lose its devices and be blamed for it, while only a hung driver or file system waits it out.
pub(crate) const LONG_DEADLINE: Duration = Duration::from_secs(30);

#[derive(Debug, Default)]
pub(crate) struct Gaps(Vec<Gap>);

impl Gaps {
    pub(crate) fn note(&mut self, what: impl Display, why: impl Display) {
        self.0.push(Gap { what: what.to_string(), why: why.to_string() });
    }

    /// The value, or else a gap.
    pub(crate) fn keep<T>(
        &mut self,
        what: impl Display,
        read: Result<T, impl Display>,
    ) -> Option<T> {
        read.map_err(|why| self.note(what, why)).ok()
    }

    pub(crate) fn append(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    pub(crate) fn trim<T>(&mut self, what: impl Display, items: &mut Vec<T>, limit: usize) {
        if items.len() > limit {
            items.truncate(limit);
            self.note(what, format_args!("only {limit} are listed"));
        }
    }

    pub(crate) fn into_list(mut self) -> Vec<Gap> {
        if self.0.len() > limits::GAPS {
            self.0.truncate(limits::GAPS - 1);
            self.note("further facts", "too many could not be read to list them");
        }
        self.0
    }
}

/// Reads that passed their deadline and have yet to return. An agent discovers again and again,
/// and must not leave one more thread in a hung driver each time.
fn hung() -> MutexGuard<'static, Vec<(String, JoinHandle<()>)>> {
    static HUNG: Mutex<Vec<(String, JoinHandle<()>)>> = Mutex::new(Vec::new());
    let mut hung = HUNG.lock().unwrap_or_else(PoisonError::into_inner);
    hung.retain(|(_, thread)| !thread.is_finished());
    hung
}

/// A read on a thread of its own, which nothing ever joins.
pub(crate) struct Reading<T> {
    what: String,
    patience: Duration,
    started: Instant,
    thread: Result<JoinHandle<()>, String>,
    result: mpsc::Receiver<(T, Gaps)>,
}

impl<T: Send + 'static> Reading<T> {
    pub(crate) fn start(
        what: impl Into<String>,
        patience: Duration,
        read: impl FnOnce(&mut Gaps) -> T + Send + 'static,
    ) -> Self {
        let what = what.into();
        let (sender, result) = mpsc::channel();
        let thread = if hung().iter().any(|(other, _)| *other == what) {
            Err(no_answer(patience))
        } else {
            let spawned = thread::Builder::new().spawn(move || {
                let mut gaps = Gaps::default();
                let value = read(&mut gaps);
                sender.send((value, gaps)).ok();
            });
            spawned.map_err(|error| format!("cannot start a thread: {error}"))
        };
        Self { what, patience, started: Instant::now(), thread, result }
    }

    pub(crate) fn finish(self, gaps: &mut Gaps) -> Option<T> {
        let thread = gaps.keep(&self.what, self.thread)?;
        match self.result.recv_timeout(self.patience.saturating_sub(self.started.elapsed())) {
            Ok((value, noted)) => {
                gaps.append(noted);
                return Some(value);
            }
            Err(mpsc::RecvTimeoutError::Disconnected) => gaps.note(self.what, "its reader failed"),
            Err(mpsc::RecvTimeoutError::Timeout) => {
                gaps.note(&self.what, no_answer(self.patience));
                hung().push((self.what, thread));
            }
        }
        None
    }
}

fn no_answer(patience: Duration) -> String {
    format!("no answer within {patience:?}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hung_read_is_a_gap_and_is_not_started_again_while_it_hangs() {
        let (_release, blocked) = mpsc::channel::<()>();
        let mut gaps = Gaps::default();
        let first = Reading::start("stuck", Duration::from_millis(10), move |_| blocked.recv());
        assert_eq!(first.finish(&mut gaps), None);
        let second = Reading::start("stuck", Duration::from_secs(60), |_| 1);
        assert_eq!(second.finish(&mut gaps), None);
        assert_eq!(
            Reading::start("other", Duration::from_secs(60), |_| 1).finish(&mut gaps),
            Some(1)
        );
        assert_eq!(gaps.0.len(), 2);
        assert_eq!(gaps.0[0], Gap { what: "stuck".into(), why: "no answer within 10ms".into() });
    }

    #[test]
    fn gaps_stay_within_their_limit() {
        let mut gaps = Gaps::default();
        (0..1000).for_each(|slot| gaps.note(slot, "unreadable"));
        let list = gaps.into_list();
        assert_eq!(list.len(), limits::GAPS);
        assert_eq!(list[limits::GAPS - 1].what, "further facts");
    }
}
