//! One conversation, from each side.
//!
//! The caller greets, and says who it is and how much it will send. The answerer greets back, and
//! names the interface on which the call came if that was the wrong one. Only then does the
//! payload flow, and the answerer says whether it came intact, and whether it will take a load.

use std::{collections::HashMap, io};

use railcheck_model::{Text, probe::ProbeId, speed::Load};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use super::{Identity, load};
use crate::message::{ANSWERER, CALLER, DAMAGED, GREETING_BYTES, STRANGER, greeting, payload};

/// Two packets of IPoIB's connected mode, which has the largest MTU.
pub(super) const LARGEST_PAYLOAD: u32 = 128 * 1024;
const NAME_BYTES: usize = 16;
const INTACT: u8 = 1;

pub(super) async fn greet(
    stream: &mut TcpStream,
    own: Identity,
    id: ProbeId,
    payload_bytes: u32,
) -> io::Result<()> {
    let mut opening = greeting(CALLER, own.nonce, id);
    opening.extend(own.token.to_be_bytes().into_iter().chain(payload_bytes.to_be_bytes()));
    stream.write_all(&opening).await
}

/// Returns the interface on which the call arrived, if that was not the intended one.
pub(super) async fn hear_echo(
    stream: &mut TcpStream,
    own: Identity,
    id: ProbeId,
) -> io::Result<Option<Text>> {
    let mut answer = [0; GREETING_BYTES + NAME_BYTES];
    let heard = stream.read_exact(&mut answer).await;
    let (echo, detour) = answer.split_at(GREETING_BYTES);
    if heard.is_err() || echo != greeting(ANSWERER, own.nonce, id) {
        return Err(io::Error::other(STRANGER));
    }
    let detour = String::from_utf8_lossy(detour);
    Ok(Some(detour.trim_end_matches('\0').into()).filter(|name: &Text| !name.is_empty()))
}

pub(super) async fn deliver(stream: &mut TcpStream, nonce: u128, bytes: u32) -> io::Result<()> {
    stream.write_all(&payload(nonce, bytes as usize)).await?;
    match stream.read_u8().await? {
        INTACT => Ok(()),
        _ => Err(io::Error::other(DAMAGED)),
    }
}

/// Says nothing to anyone but the other end of one of `ids`. Each has the load that is due.
pub(super) async fn answer(
    stream: &mut TcpStream,
    own: Identity,
    ids: &HashMap<ProbeId, Option<Load>>,
    detour: &str,
) -> io::Result<()> {
    let mut role = CALLER;
    stream.read_exact(&mut role).await?;
    let (nonce, id) = (stream.read_u128().await?, stream.read_u32().await?);
    let (token, payload_bytes) = (stream.read_u64().await?, stream.read_u32().await?);
    let is_peer =
        role == CALLER && nonce == own.nonce && ids.contains_key(&id) && token != own.token;
    if !is_peer || payload_bytes > LARGEST_PAYLOAD {
        return Ok(());
    }
    let mut answer = greeting(ANSWERER, nonce, id);
    answer.extend(detour.bytes());
    answer.resize(GREETING_BYTES + NAME_BYTES, 0);
    stream.write_all(&answer).await?;

    let mut received = vec![0; payload_bytes as usize];
    stream.read_exact(&mut received).await?;
    let is_intact = received == payload(nonce, received.len());
    let Some(load) = ids[&id].filter(|_| is_intact) else {
        return stream.write_u8(if is_intact { INTACT } else { 0 }).await;
    };
    stream.write_all(&[INTACT, load::READY]).await?;
    load::receive(stream, load).await
}
