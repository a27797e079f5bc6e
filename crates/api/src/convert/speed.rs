use railcheck_model::{
    Invalid,
    probe::{ProbeId, RemoteBuffer, Transfer},
    speed::{Load, Measurement, Measuring, PortSpeed, Stream, Throughput},
};

use super::{Wire, field, present, probe::short, same_fields};
use crate::pb;

same_fields!(Transfer as pb::Transfer { probe, load, sends });
same_fields!(Stream as pb::Stream { millis, enough = enough_mbps });
same_fields!(RemoteBuffer as pb::RemoteBuffer { address, key });
same_fields!(Throughput as pb::Throughput {
    rate = mbps, peak = peak_mbps, is_network_bound, packets, lost
});
same_fields!(PortSpeed as pb::PortSpeed {
    node, network, device, port, send = send_mbps, receive = receive_mbps, link = link_mbps, slow,
    unmeasured,
});
same_fields!(Measuring as pb::Measuring { done, rounds });

impl Wire<pb::Load> for Load {
    fn write(&self) -> pb::Load {
        let stream = match self {
            Self::Sample => None,
            Self::Stream(stream) => Some(stream.write()),
        };
        pb::Load { stream }
    }

    fn read(wire: pb::Load) -> Result<Self, Invalid> {
        let stream: Option<Stream> = field("stream", wire.stream)?;
        Ok(stream.map_or(Self::Sample, Self::Stream))
    }
}

present!(Load as pb::Load);

impl Wire<pb::Measurement> for Measurement {
    fn write(&self) -> pb::Measurement {
        let (throughput, error) = match self {
            Self::Made(throughput) => (Some(throughput.write()), String::new()),
            Self::NotMade(why) => (None, why.write()),
        };
        pb::Measurement { probe: 0, throughput, error }
    }

    fn read(wire: pb::Measurement) -> Result<Self, Invalid> {
        let throughput: Option<Throughput> = field("throughput", wire.throughput)?;
        Ok(throughput.map_or_else(|| Self::NotMade(short(&wire.error)), Self::Made))
    }
}

impl Wire<pb::Measurement> for (ProbeId, Measurement) {
    fn write(&self) -> pb::Measurement {
        pb::Measurement { probe: self.0, ..self.1.write() }
    }

    fn read(wire: pb::Measurement) -> Result<Self, Invalid> {
        Ok((wire.probe, Wire::read(wire)?))
    }
}
