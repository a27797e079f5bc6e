//! The values in a store, made of the API's own messages.

use std::sync::Arc;

use prost::Message;
use railcheck_api::{Protobuf, protocol::Nonce};
use railcheck_model::{Invalid, Inventory, NodeChange, Outcome, Text};
use railcheck_workers::Workers;

use super::KnownNode;

#[derive(Message)]
struct Verdict {
    #[prost(bytes = "vec", tag = "1")]
    outcome: Vec<u8>,
    #[prost(bytes = "vec", repeated, tag = "2")]
    nonces: Vec<Vec<u8>>,
    /// The node of each nonce.
    #[prost(string, repeated, tag = "3")]
    nodes: Vec<String>,
}

#[derive(Message)]
struct Node {
    #[prost(bytes = "vec", tag = "1")]
    inventory: Vec<u8>,
    #[prost(bytes = "vec", optional, tag = "2")]
    last_change: Option<Vec<u8>>,
    #[prost(bool, tag = "3")]
    is_connected: bool,
    /// Those before the last, oldest first.
    #[prost(bytes = "vec", repeated, tag = "4")]
    earlier_changes: Vec<Vec<u8>>,
}

pub type Members = Vec<(Nonce, Text)>;

fn undecodable(cause: impl ToString) -> Invalid {
    Invalid { field: "a stored value".into(), cause: cause.to_string() }
}

pub fn write_verdict(outcome: &Outcome, members: &Members) -> Vec<u8> {
    let write = |(nonce, node): &(Nonce, Text)| (nonce.to_be_bytes().to_vec(), node.to_string());
    let (nonces, nodes) = members.iter().map(write).unzip();
    Verdict { outcome: outcome.to_protobuf(), nonces, nodes }.encode_to_vec()
}

pub fn read_verdict(bytes: &[u8]) -> Result<(Outcome, Members), Invalid> {
    let Verdict { outcome, nonces, nodes } = Verdict::decode(bytes).map_err(undecodable)?;
    let read = |(nonce, node): (&Vec<u8>, String)| {
        Ok((Nonce::from_be_bytes(nonce[..].try_into().map_err(undecodable)?), node.into()))
    };
    let members = nonces.iter().zip(nodes).map(read).collect::<Result<_, _>>()?;
    Ok((Outcome::from_protobuf(&outcome)?, members))
}

/// Each follows its length.
pub fn write_inventories(inventories: &[Arc<Inventory>]) -> Vec<u8> {
    let write = |inventory: &Arc<Inventory>| {
        let (message, mut bytes) = (inventory.to_protobuf(), Vec::new());
        prost::encoding::encode_varint(message.len() as u64, &mut bytes);
        bytes.extend(message);
        bytes
    };
    Workers::for_nodes(inventories.len()).map(inventories, write).concat()
}

pub fn read_inventories(mut bytes: &[u8]) -> Result<Vec<Inventory>, Invalid> {
    let mut inventories = Vec::new();
    while !bytes.is_empty() {
        let length = prost::decode_length_delimiter(&mut bytes).map_err(undecodable)?;
        let message = bytes.split_off(..length).ok_or_else(|| undecodable("it is cut short"))?;
        inventories.push(Inventory::from_protobuf(message)?);
    }
    Ok(inventories)
}

pub(super) fn write_node(node: &KnownNode) -> Vec<u8> {
    let inventory = node.inventory.to_protobuf();
    let mut earlier_changes = Vec::from_iter(node.changes.iter().map(NodeChange::to_protobuf));
    let last_change = earlier_changes.pop();
    let message = Node { inventory, earlier_changes, last_change, is_connected: node.is_connected };
    lz4_flex::compress_prepend_size(&message.encode_to_vec())
}

pub(super) fn read_node(packed: &[u8]) -> Result<KnownNode, Invalid> {
    let bytes = lz4_flex::decompress_size_prepended(packed).map_err(undecodable)?;
    let node = Node::decode(&bytes[..]).map_err(undecodable)?;
    let changes = node.earlier_changes.iter().chain(&node.last_change);
    Ok(KnownNode {
        inventory: Inventory::from_protobuf(&node.inventory)?.into(),
        changes: changes.map(|bytes| NodeChange::from_protobuf(bytes)).collect::<Result<_, _>>()?,
        is_connected: node.is_connected,
    })
}
