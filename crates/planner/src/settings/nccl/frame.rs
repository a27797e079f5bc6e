//! The variables under which NCCL's model is asked about ports alone.

use railcheck_libraries::{
    gids,
    nccl::{DEVICES, FORCE_MERGE, MERGE_LEVEL, PKEY},
};

use crate::{
    rails::Fabric,
    settings::{editor::Editor, narrowing::Trial},
};

/// Values under which nothing but the list and the GID variables decides which ports NCCL takes.
pub(super) fn frame(
    editor: &Editor,
    fabric: Option<&Fabric>,
    shape: usize,
    with_gids: bool,
) -> Trial {
    let fixed = [(FORCE_MERGE, ""), (MERGE_LEVEL, "LOC"), (PKEY, "0"), (gids::NCCL.index, "0")];
    let fixed = fixed.into_iter().take(if with_gids { 3 } else { 4 });
    let list = fabric
        .map(|fabric| (DEVICES, Some(format!("={}", editor.port_list(fabric, shape)).into())));
    fixed.map(|(name, value)| (name, Some(value.into()))).chain(list).collect()
}
