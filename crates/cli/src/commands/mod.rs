//! One module for each command.

pub(crate) mod agent;
pub(crate) mod certs;
pub(crate) mod check;
pub(crate) mod coordinator;
pub(crate) mod diagnose;
pub(crate) mod env;
pub(crate) mod explain;
pub(crate) mod health;
pub(crate) mod inventory;
pub(crate) mod jobs;
pub(crate) mod launch;
pub(crate) mod manuals;
pub(crate) mod nodes;
pub(crate) mod plan;
pub(crate) mod run;
pub(crate) mod show;
pub(crate) mod topology;
