//! How a coordinator's store spells its values: in the API's own messages, which never change
//! incompatibly.

use std::sync::Arc;

use prost::Message;
use railcheck_model::{Invalid, Inventory, Outcome, Text, Workers};

use crate::{
    convert::{Wire, field},
    history::RoundSummary,
    pb,
    protocol::Nonce,
};

#[derive(Message)]
struct Verdict {
    #[prost(message, optional, tag = "1")]
    outcome: Option<pb::Outcome>,
    #[prost(bytes = "vec", repeated, tag = "2")]
    nonces: Vec<Vec<u8>>,
    /// The node of each nonce.
    #[prost(string, repeated, tag = "3")]
    nodes: Vec<String>,
}

pub type Members = Vec<(Nonce, Text)>;

fn undecodable(error: prost::DecodeError) -> Invalid {
    Invalid { field: "a stored value".into(), cause: error.to_string() }
}

pub fn write_summary(summary: &RoundSummary) -> Vec<u8> {
    summary.write().encode_to_vec()
}

pub fn read_summary(bytes: &[u8]) -> Result<RoundSummary, Invalid> {
    field("summary", pb::RoundSummary::decode(bytes).map_err(undecodable)?)
}

pub fn write_verdict(outcome: &Outcome, members: &Members) -> Vec<u8> {
    let (nonces, nodes) = members.iter().map(|(nonce, node)| (nonce.write(), node.write())).unzip();
    Verdict { outcome: outcome.write(), nonces, nodes }.encode_to_vec()
}

pub fn read_verdict(bytes: &[u8]) -> Result<(Outcome, Members), Invalid> {
    let verdict = Verdict::decode(bytes).map_err(undecodable)?;
    let (nonces, nodes): (Vec<Nonce>, Vec<Text>) =
        (field("nonces", verdict.nonces)?, field("nodes", verdict.nodes)?);
    Ok((field("outcome", verdict.outcome)?, nonces.into_iter().zip(nodes).collect()))
}

pub fn write_inventories(inventories: &[Arc<Inventory>]) -> Vec<u8> {
    let write =
        |inventory| Wire::<pb::Inventory>::write(inventory).encode_length_delimited_to_vec();
    Workers::for_nodes(inventories.len()).map(inventories, write).concat()
}

pub fn read_inventories(mut bytes: &[u8]) -> Result<Vec<Inventory>, Invalid> {
    let mut inventories = Vec::new();
    while !bytes.is_empty() {
        let wire = pb::Inventory::decode_length_delimited(&mut bytes).map_err(undecodable)?;
        inventories.push(field("inventory", wire)?);
    }
    Ok(inventories)
}
