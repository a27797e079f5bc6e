//! The flags that say what nodes are held to.

use std::path::PathBuf;

use railcheck_coordinator::Standard;
use railcheck_health::Layout;
use railcheck_model::Selector;

use crate::{exit::Failure, files};

#[derive(clap::Args)]
pub(crate) struct LayoutArgs {
    /// Hold nodes to this layout, as `railcheck health --save` writes it
    #[arg(long, value_name = "FILE")]
    pub(crate) expect: Option<PathBuf>,
}

#[derive(clap::Args)]
pub(crate) struct StandardArgs {
    #[command(flatten)]
    pub(crate) layout: LayoutArgs,
    /// Do not judge the health of these interfaces or devices, which no job uses
    #[arg(long, value_delimiter = ',', value_name = "GLOB|CIDR")]
    pub(crate) exclude: Vec<Selector>,
}

impl LayoutArgs {
    pub(crate) fn standard(&self) -> Result<Standard, Failure> {
        let read = self.expect.as_ref().map(|path| files::read_small(path, str::parse::<Layout>));
        let layout = read.transpose().map_err(Failure::bad_input)?.unwrap_or_default();
        Ok(Standard { layout, exclude: Vec::new() })
    }
}

impl StandardArgs {
    pub(crate) fn standard(&self) -> Result<Standard, Failure> {
        Ok(Standard { exclude: self.exclude.clone(), ..self.layout.standard()? })
    }
}
