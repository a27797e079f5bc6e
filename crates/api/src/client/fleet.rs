//! The calls about the nodes that run agents.

use std::time::Duration;

use railcheck_model::{Fleet, Inventory};
use tokio::time::Instant;

use super::{Client, Error};
use crate::{
    convert::{Wire, field},
    pb,
};

impl Client {
    /// With every change within `since`, or else with each node's last.
    pub async fn fleet(&self, since: Option<Duration>, deadline: Instant) -> Result<Fleet, Error> {
        self.call(deadline, |mut stub| async move {
            let since_ms = since.unwrap_or_default().write();
            let request = self.request(pb::GetFleetRequest { since_ms }).await?;
            Ok(field("fleet", stub.get_fleet(request).await?.into_inner())?)
        })
        .await
    }

    pub async fn forget(&self, nodes: &str, deadline: Instant) -> Result<(), Error> {
        self.call(deadline, |mut stub| async move {
            let request = self.request(pb::ForgetNodesRequest { nodes: nodes.into() }).await?;
            Ok(stub.forget_nodes(request).await.map(drop)?)
        })
        .await
    }

    /// The inventories of those nodes of a host list that have live agents.
    pub async fn inventories(
        &self,
        nodes: &str,
        deadline: Instant,
    ) -> Result<Vec<Inventory>, Error> {
        self.call(deadline, |mut stub| async move {
            let request = self.request(pb::ListInventoriesRequest { nodes: nodes.into() }).await?;
            let mut responses = stub.list_inventories(request).await?.into_inner();
            let mut inventories = Vec::new();
            while let Some(response) = responses.message().await? {
                inventories.push(field("inventory", response.inventory.unwrap_or_default())?);
            }
            Ok(inventories)
        })
        .await
    }
}
