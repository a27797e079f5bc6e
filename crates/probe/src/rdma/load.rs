//! Loads a queue pair with writes, which the peer's card takes without its process.

use std::{
    thread,
    time::{Duration, Instant},
};

use railcheck_model::{
    probe::RemoteBuffer,
    speed::{Load, Throughput},
};
use railcheck_verbs::{Completion, QueuePair, WRITE_BYTES, WRITES_QUEUED};

use crate::{
    meter::{Meter, Reading},
    threads::Abandoned,
};

const WRITE: u64 = WRITE_BYTES as u64;
const SAMPLE_BYTES: u64 = 16 * WRITE;
/// A round trip across a large fabric, and the card's first look at the memory.
const LATENCY: Duration = Duration::from_micros(50);

pub(super) fn send(
    queue_pair: &mut QueuePair,
    target: RemoteBuffer,
    load: Load,
    end_by: Instant,
    abandoned: &Abandoned,
) -> Result<Throughput, String> {
    let mut meter = Meter::new(load, SAMPLE_BYTES, LATENCY, end_by);
    let (start, mut reading) = (Instant::now(), Reading::default());
    while !abandoned() {
        let earlier = reading.bytes;
        while reading.queued < meter.most_bytes().min(earlier + WRITE * u64::from(WRITES_QUEUED)) {
            queue_pair.write((target.address, target.key)).map_err(|error| error.to_string())?;
            reading.queued += WRITE;
        }
        reading.before = start.elapsed();
        while let Some(completion) = queue_pair.poll() {
            match completion {
                Completion::Written => reading.bytes += WRITE,
                Completion::Failed(why) => return Err(why),
                Completion::Unacknowledged => return Err("a write was never acknowledged".into()),
                Completion::Sent(_) | Completion::Received(..) => {}
            }
        }
        reading.after = start.elapsed();
        if let Some(throughput) = meter.take(reading) {
            return Ok(throughput);
        }
        // A fast card empties its queue sooner than a sleep ends.
        if reading.bytes == earlier {
            thread::yield_now();
        }
    }
    Err(crate::NO_TIME_FOR_LOAD.into())
}
