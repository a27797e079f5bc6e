//! Times one load, from readings of how much the peer has acknowledged.
//!
//! A process that is kept from running must not make its path look slow. So the peak is the better
//! of the fastest stretch and the rate over only that time in which the network held the data.

use std::time::{Duration, Instant};

use railcheck_model::{
    Rate,
    speed::{Load, Throughput},
};

/// What a sample adds to a round at most, however slow the network.
const LONGEST_SAMPLE: Duration = Duration::from_millis(50);
/// Large beside the burst that a shaper lets through at once.
const STRETCH_BYTES: u64 = 1 << 20;
/// The first of this many parts of a stream is left out of its rate, since it is gathering speed.
const PARTS: u32 = 5;

/// Every count is since the load began.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Reading {
    /// The counts were taken between these two times.
    pub(crate) before: Duration,
    pub(crate) after: Duration,
    /// Handed to the kernel or card, and then acknowledged.
    pub(crate) queued: u64,
    pub(crate) bytes: u64,
    /// These two are the kernel's, where it counts.
    pub(crate) waited_for_network: Duration,
    pub(crate) waited_for_peer: Duration,
}

pub(crate) struct Meter {
    load: Load,
    sample_bytes: u64,
    /// What round trips alone add to a sample.
    latency: Duration,
    limit: Duration,
    last: Reading,
    /// The time between readings in which data was on its way throughout.
    in_flight: Duration,
    warm: Reading,
    stretch_start: Reading,
    best_stretch: Rate,
}

impl Meter {
    pub(crate) fn new(load: Load, sample_bytes: u64, latency: Duration, end_by: Instant) -> Self {
        let own = match load {
            Load::Sample => LONGEST_SAMPLE,
            Load::Stream(stream) => stream.limit(),
        };
        let start = Reading::default();
        Self {
            load,
            sample_bytes,
            latency,
            limit: own.min(end_by - Instant::now()),
            last: start,
            in_flight: Duration::ZERO,
            warm: start,
            stretch_start: start,
            best_stretch: Rate::default(),
        }
    }

    /// How much may be sent in all.
    pub(crate) fn most_bytes(&self) -> u64 {
        if self.load == Load::Sample { self.sample_bytes } else { u64::MAX }
    }

    /// Gives the result once the load is over.
    pub(crate) fn take(&mut self, now: Reading) -> Option<Throughput> {
        if now.bytes < self.last.queued {
            self.in_flight += now.before - self.last.before;
        }
        self.last = now;
        let is_late = now.after >= self.limit;
        let Load::Stream(stream) = self.load else {
            return (now.bytes >= self.sample_bytes || is_late).then(|| self.of_sample());
        };
        if now.bytes - self.stretch_start.bytes >= STRETCH_BYTES {
            self.best_stretch = self.best_stretch.max(rate_between(self.stretch_start, now));
            self.stretch_start = now;
        }
        // Acknowledgements come in batches, so between two the count is behind.
        if now.after <= stream.duration() / PARTS && now.bytes > self.warm.bytes {
            self.warm = now;
        }
        let is_network_bound = self.waited_for_network() >= stream.duration() / 2;
        let is_enough = stream.enough.is_some_and(|enough| self.best_stretch > enough);
        let is_over = is_late || is_enough || is_network_bound && now.after >= stream.duration();
        is_over.then(|| self.of_stream(is_network_bound))
    }

    /// The kernel counts only whole ticks, and the readings miss what happens between them.
    fn waited_for_network(&self) -> Duration {
        let Reading { waited_for_network, waited_for_peer, after, .. } = self.last;
        waited_for_network.min(after).max(self.in_flight.saturating_sub(waited_for_peer))
    }

    fn of_sample(&self) -> Throughput {
        let (bytes, took) = (self.last.bytes, self.waited_for_network());
        let is_network_bound = took > self.latency;
        let peak = rate(bytes, if is_network_bound { took - self.latency } else { took });
        Throughput { rate: rate(bytes, took), peak, is_network_bound, ..Throughput::default() }
    }

    fn of_stream(&self, is_network_bound: bool) -> Throughput {
        let bytes = self.last.bytes;
        let start =
            if self.warm.after * 2 < self.last.after { self.warm } else { Reading::default() };
        let average = rate_between(start, self.last);
        let unhindered = is_network_bound.then(|| rate(bytes, self.waited_for_network()));
        let peak = self.best_stretch.max(average).max(unhindered.unwrap_or_default());
        Throughput { rate: average, peak, is_network_bound, ..Throughput::default() }
    }
}

fn rate_between(start: Reading, end: Reading) -> Rate {
    rate(end.bytes - start.bytes, end.after - start.before)
}

fn rate(bytes: u64, time: Duration) -> Rate {
    /// No sample arrives sooner.
    const SHORTEST: Duration = Duration::from_micros(5);
    Rate { mbps: (bytes as f64 * 8e-6 / time.max(SHORTEST).as_secs_f64()).round() as u32 }
}

#[cfg(test)]
mod tests {
    use railcheck_model::speed::Stream;

    use super::*;

    const MS: Duration = Duration::from_millis(1);
    /// In a millisecond at 1 Gb/s.
    const BYTES: u64 = 125_000;

    /// Each reading is its time, its bytes in units of [`BYTES`], and the network's share of the time.
    fn measure(
        load: Load,
        readings: impl IntoIterator<Item = (u32, u64, u32)>,
    ) -> (u32, Throughput) {
        let mut meter = Meter::new(load, 2 * BYTES, MS / 10, Instant::now() + MS * 60_000);
        let result = readings.into_iter().find_map(|(at, units, waited)| {
            let (before, after, waited_for_network) = (MS * at, MS * at, MS * waited);
            let bytes = units * BYTES;
            let reading =
                Reading { before, after, bytes, waited_for_network, ..Reading::default() };
            Some((at, meter.take(reading)?))
        });
        result.unwrap()
    }

    fn stream(enough: Option<u32>) -> Load {
        Load::Stream(Stream { millis: 200, enough: enough.map(|mbps| Rate { mbps }) })
    }

    #[test]
    fn a_stream_reads_its_rate_and_ends_early_only_when_that_is_enough() {
        let steady = || (1..).map(|at| (at, at.into(), at));
        let (took, found) = measure(stream(Some(2000)), steady());
        assert_eq!((took, found.rate.mbps, found.is_network_bound), (200, 1000, true));
        assert_eq!(measure(stream(Some(500)), steady()).0, 9);
    }

    #[test]
    fn acknowledgements_in_batches_do_not_raise_the_rate() {
        let batched = (1..).map(|at| (at, u64::from(at - at % 25), at));
        assert_eq!(measure(stream(None), batched).1.rate.mbps, 1000);
    }

    #[test]
    fn a_stream_that_waits_for_a_process_is_not_held_against_the_network() {
        let (took, stalled) = measure(stream(None), (1..).map(|at| (at, 1, 1)));
        assert_eq!((took, stalled.is_network_bound), (600, false));
        let (_, fitful) = measure(stream(None), (1..).map(|at| (at * 5, at.into(), at)));
        assert_eq!((fitful.rate.mbps, fitful.peak.mbps), (200, 1000));
    }

    #[test]
    fn a_sample_is_timed_by_the_kernel_when_its_sender_wakes_late() {
        let late = |waited| measure(Load::Sample, [(0, 0, 0), (900, 2, waited)]).1;
        assert!(!late(0).is_network_bound);
        assert_eq!((late(20).rate.mbps, late(20).is_network_bound), (100, true));
    }
}
