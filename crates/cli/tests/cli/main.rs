//! The real binary, with saved inventories, on loopback.

#![allow(clippy::unwrap_used)]

mod bad_input;
mod certs;
mod check;
mod config;
mod diagnose;
mod fleet;
mod health;
mod history;
mod large_job;
mod pods;
mod run;
mod support;
mod verbose;
