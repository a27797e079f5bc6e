use railcheck_model::Invalid;

use super::{Wire, same_fields, same_words};
use crate::{
    history::{RoundKind, RoundQuery, RoundSummary},
    pb,
};

same_words!(RoundKind { Join, Check });
same_fields!(RoundSummary as pb::RoundSummary {
    principal, job, kind, round, decided_at = decided_at_ms, verdict, node_count, transport, codes
});
same_fields!(RoundQuery as pb::GetRoundRequest { job, round, principal, with_inventories }
    then |query: RoundQuery| super::protocol::validate_job(&query.job).map(|()| query));
