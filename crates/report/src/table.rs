//! Lists that need no more than columns.

use crate::page::{Page, Row, STRONG};

pub fn table<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let mut page = Page::default();
    let header = Row::plain(header).styled(STRONG);
    page.table(&std::iter::once(header).chain(rows.map(Row::plain)).collect::<Vec<_>>());
    page.finish()
}
