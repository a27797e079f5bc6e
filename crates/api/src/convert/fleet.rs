use railcheck_model::{Fleet, Invalid, NodeChange, NodeGroup, Part, Text, validate_node_name};

use super::{Wire, same_fields};
use crate::pb;

same_fields!(Fleet as pb::GetFleetResponse { groups, changes, faults });
// A health check passes these names to a scheduler.
same_fields!(NodeGroup as pb::NodeGroup { nodes, live, odd, parts }
    then |group: NodeGroup| group.nodes.iter().map(Text::as_str).try_for_each(validate_node_name).map(|()| group));
same_fields!(Part as pb::Part { names, state, usual });
same_fields!(NodeChange as pb::NodeChange { node, at_unix_seconds, what, streak });
