//! The grammar of `NCCL_IB_HCA` and `NCCL_SOCKET_IFNAME`.

use crate::libraries::settings::negation;

/// An optional `^`, an optional `=`, then `name[:port]` entries. Names are prefixes without `=`.
pub(in crate::libraries) fn selects(value: &str, name: &str, port: Option<u8>) -> bool {
    let (is_inverted, value) = negation(value);
    let (is_exact, value) = value.strip_prefix('=').map_or((false, value), |rest| (true, rest));
    let matches = |entry: &str| {
        let mut fields = entry.split(':');
        let wanted = fields.next().unwrap_or_default();
        let wanted_port = fields.next().filter(|it| !it.is_empty());
        let is_named = if is_exact { name == wanted } else { name.starts_with(wanted) };
        is_named && port.zip(wanted_port).is_none_or(|(port, wanted)| wanted.parse() == Ok(port))
    };
    value.split(',').filter(|it| !it.is_empty()).any(matches) != is_inverted
}

#[cfg(test)]
mod tests {
    use super::selects;

    #[test]
    fn names_are_prefixes_unless_exact() {
        assert!(selects("mlx5_1:1", "mlx5_10", Some(1)));
        assert!(!selects("=mlx5_1:1", "mlx5_10", Some(1)));
        assert!(!selects("=mlx5_1:2", "mlx5_1", Some(1)));
        assert!(selects("^=mlx5_1,", "mlx5_10", Some(1)));
        assert!(!selects("^lo,docker", "docker0", None));
    }
}
