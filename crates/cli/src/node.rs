//! The flags that say which node this is.

use std::{path::PathBuf, sync::Arc};

use railcheck_agent::Source;
use railcheck_discover::Scope;
use railcheck_model::{Inventory, Text, validate_node_name};

use crate::{exit::Failure, files, values};

#[derive(Clone, clap::Args)]
pub(crate) struct NameArgs {
    /// This node's name [default: the launcher's name for it, else the hostname]
    #[arg(long, value_name = "NAME", value_parser = values::node_name)]
    pub(crate) node: Option<Text>,
}

#[derive(Clone, clap::Args)]
pub(crate) struct NodeArgs {
    #[command(flatten)]
    pub(crate) name: NameArgs,
    /// Publish this saved inventory instead. It is never probed
    #[arg(long, value_name = "FILE")]
    inventory: Option<PathBuf>,
}

impl NameArgs {
    pub(crate) fn or(&self, usual: &str) -> Result<Text, Failure> {
        let name = self.node.clone().unwrap_or_else(|| usual.into());
        let unfit = |error| Failure::bad_input(anyhow::anyhow!("{error}; pass --node NAME"));
        validate_node_name(&name).map_err(unfit).map(|()| name)
    }
}

impl NodeArgs {
    pub(crate) fn is_live(&self) -> bool {
        self.inventory.is_none()
    }

    /// A saved inventory keeps its own name, unless `--node` gives another.
    pub(crate) fn source(&self, usual_name: &str, scope: Scope) -> Result<Arc<Source>, Failure> {
        self.source_by(usual_name, move |name| railcheck_discover::discover(name, &scope))
    }

    pub(crate) fn source_by(
        &self,
        usual_name: &str,
        discover: impl Fn(&str) -> Inventory + Send + Sync + 'static,
    ) -> Result<Arc<Source>, Failure> {
        let Some(path) = &self.inventory else {
            let name = self.name.or(usual_name)?;
            return Ok(Source::live(move || discover(&name)));
        };
        let wanted = self.name.node.as_deref().unwrap_or(usual_name);
        let saved = files::read_inventory(path, Some(wanted)).map_err(Failure::bad_input)?;
        Ok(Source::saved(Inventory { node: self.name.or(&saved.node)?, ..saved }))
    }
}
