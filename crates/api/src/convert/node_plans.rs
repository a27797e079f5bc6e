//! Each node's plan, as the bytes of its message. A message's fields can be coded apart, so the
//! settings that many nodes share are written once, and read once.

use std::collections::hash_map::Entry;

use prost::{
    Message,
    bytes::{Bytes, BytesMut},
    encoding::{DecodeContext, decode_key, skip_field},
};
use railcheck_model::{Control, Invalid, NodePlan, RailPort, Shared};
use rustc_hash::FxHashMap;

use super::{Wire, field, invalid, same_fields, within};
use crate::pb;

/// The numbers of `name` and `control`.
const OWN_FIELDS: [u32; 2] = [1, 2];

same_fields!(NodePlan as pb::NodePlan { name, control, rails, env, unset });
same_fields!(Control as pb::Control { interface, address });
same_fields!(RailPort as pb::RailPort { device, port, gid_index, gpu });

impl<T: Wire<W>, W> Wire<W> for Shared<T> {
    fn write(&self) -> W {
        T::write(self)
    }

    fn read(wire: W) -> Result<Self, Invalid> {
        T::read(wire).map(Self::from)
    }
}

impl Wire<Vec<Bytes>> for Vec<NodePlan> {
    fn write(&self) -> Vec<Bytes> {
        let (mut written, mut buffer) = (FxHashMap::default(), BytesMut::new());
        let write = |node: &NodePlan| {
            let key = (node.rails.address(), node.env.address(), node.unset.clone());
            let settings = written.entry(key).or_insert_with(|| {
                pb::NodePlan { name: String::new(), control: None, ..node.write() }.encode_to_vec()
            });
            let (name, control) = (node.name.write(), node.control.write());
            let own = pb::NodePlan { name, control, ..pb::NodePlan::default() };
            buffer.reserve(own.encoded_len() + settings.len());
            own.encode_raw(&mut buffer);
            buffer.extend_from_slice(settings);
            buffer.split().freeze()
        };
        self.iter().map(write).collect()
    }

    fn read(wire: Vec<Bytes>) -> Result<Self, Invalid> {
        let mut known = std::collections::HashMap::new();
        let mut read = |bytes: &[u8]| {
            let (own, settings) = fields_apart(bytes).map_err(invalid)?;
            let settings: &NodePlan = match known.entry(settings) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(place) => {
                    let wire = pb::NodePlan::decode(&place.key()[..]).map_err(invalid)?;
                    place.insert(NodePlan::read(wire)?)
                }
            };
            let (name, control) = (field("name", own.name)?, field("control", own.control)?);
            Ok(NodePlan { name, control, ..settings.clone() })
        };
        let nodes = wire.iter().enumerate();
        nodes
            .map(|(at, bytes)| read(bytes).map_err(|inner| within(&format!("[{at}]"), inner)))
            .collect()
    }
}

/// A node's own fields, and the bytes of the others.
fn fields_apart(mut rest: &[u8]) -> Result<(pb::NodePlan, Vec<u8>), prost::DecodeError> {
    let (mut own, mut others) = (pb::NodePlan::default(), Vec::with_capacity(rest.len()));
    while !rest.is_empty() {
        let (start, (number, kind)) = (rest, decode_key(&mut rest)?);
        skip_field(kind, number, &mut rest, DecodeContext::default())?;
        let bytes = &start[..start.len() - rest.len()];
        match OWN_FIELDS.contains(&number) {
            true => own.merge(bytes)?,
            false => others.extend_from_slice(bytes),
        }
    }
    Ok((own, others))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_plan_has_the_bytes_of_its_message_and_alike_ones_share_their_settings_again() {
        let usual = NodePlan { env: [("A".into(), "1".into())].into(), ..NodePlan::default() };
        let control = Some(Control { interface: "eth0".into(), address: [10, 0, 0, 1].into() });
        let nodes = vec![
            NodePlan { name: "n1".into(), control, ..usual.clone() },
            NodePlan { name: "n2".into(), unset: vec!["B".into()], ..usual.clone() },
            NodePlan { name: "n3".into(), env: [("A".into(), "2".into())].into(), ..usual.clone() },
            NodePlan { name: "n4".into(), ..usual },
        ];
        let written: Vec<Bytes> = nodes.write();
        for (bytes, node) in written.iter().zip(&nodes) {
            assert_eq!(bytes.to_vec(), Wire::<pb::NodePlan>::write(node).encode_to_vec());
        }
        let read: Vec<NodePlan> = Wire::read(written).unwrap();
        assert_eq!(read, nodes);
        assert_eq!(read[0].env.address(), read[3].env.address());
    }
}
