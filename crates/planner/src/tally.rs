//! Who stands out.

use std::collections::BTreeMap;

pub(crate) fn counts<T: Ord>(values: impl IntoIterator<Item = T>) -> BTreeMap<T, usize> {
    let mut counts = BTreeMap::new();
    for value in values {
        *counts.entry(value).or_default() += 1;
    }
    counts
}

/// The commonest value; in a tie, the greatest.
pub(crate) fn commonest<T: Ord>(values: impl IntoIterator<Item = T>) -> Option<T> {
    counts(values).into_iter().max_by_key(|&(_, count)| count).map(|(value, _)| value)
}

/// The nodes whose value is not the commonest: none if all agree, and all if no value leads.
pub(crate) fn odd_ones<T: Ord>(values: impl IntoIterator<Item = (usize, T)>) -> Vec<usize> {
    let values: Vec<_> = values.into_iter().collect();
    let counts = counts(values.iter().map(|(_, value)| value));
    let most = counts.values().copied().max();
    let mut leaders = counts.iter().filter(|&(_, &count)| Some(count) == most);
    let leader = leaders.next().filter(|_| leaders.next().is_none()).map(|(&value, _)| value);
    values.iter().filter(|(_, value)| Some(value) != leader).map(|&(node, _)| node).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_minority_is_odd_and_in_a_tie_everyone_is() {
        let odd = |values: &str| odd_ones(values.chars().enumerate());
        assert_eq!(odd("aaa"), [0usize; 0]);
        assert_eq!(odd("abaca"), [1, 3]);
        assert_eq!(odd("abab"), [0, 1, 2, 3]);
    }
}
