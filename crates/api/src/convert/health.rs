use railcheck_model::{Counters, Invalid, Pcie, StandingFault, Text, validate_node_name};

use super::{Wire, same_fields};
use crate::pb;

same_fields!(Pcie as pb::Pcie { now, best });
same_fields!(Counters as pb::Counters { totals, rising });
same_fields!(StandingFault as pb::StandingFault { nodes, port, code, severity, what }
    then |fault: StandingFault| fault.nodes.iter().map(Text::as_str).try_for_each(validate_node_name).map(|()| fault));

impl Wire<pb::Counters> for Box<Counters> {
    fn write(&self) -> pb::Counters {
        Counters::write(self)
    }

    fn read(wire: pb::Counters) -> Result<Self, Invalid> {
        Counters::read(wire).map(Self::new)
    }
}
