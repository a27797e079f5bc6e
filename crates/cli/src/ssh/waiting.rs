//! The progress line: which hosts have yet to be reached, or to get their copy of railcheck.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeSet,
};

use railcheck_agent::Event;
use railcheck_api::protocol;
use railcheck_model::{Text, hostlist};

use super::hosts::Host;
use crate::job::progress::Progress;

pub(super) struct Waiting {
    pub(super) progress: Progress,
    total: usize,
    logging_in: RefCell<BTreeSet<Text>>,
    copying: RefCell<BTreeSet<Text>>,
    is_hidden: Cell<bool>,
}

/// Leaves the terminal to a prompt until it is dropped.
pub(super) struct Hidden<'a>(&'a Waiting);

impl Waiting {
    pub(super) fn for_all(hosts: &[Host]) -> Self {
        let waiting = Self {
            progress: Progress::new(),
            total: hosts.len(),
            logging_in: RefCell::new(hosts.iter().map(|host| host.name.clone()).collect()),
            copying: RefCell::default(),
            is_hidden: Cell::new(false),
        };
        waiting.update();
        waiting
    }

    pub(super) fn copies_to(&self, host: &Text) {
        self.logging_in.borrow_mut().remove(host);
        self.copying.borrow_mut().insert(host.clone());
        self.update();
    }

    pub(super) fn is_done_with(&self, host: &Text) {
        self.logging_in.borrow_mut().remove(host);
        self.copying.borrow_mut().remove(host);
        self.update();
    }

    pub(super) fn hide(&self) -> Hidden<'_> {
        self.is_hidden.set(true);
        self.update();
        Hidden(self)
    }

    fn update(&self) {
        let steps =
            [("ssh", self.logging_in.borrow()), ("a copy of railcheck", self.copying.borrow())];
        let left: usize = steps.iter().map(|(_, hosts)| hosts.len()).sum();
        if self.is_hidden.get() || left == 0 {
            return self.progress.end();
        }
        let awaited = steps.iter().filter(|(_, hosts)| !hosts.is_empty()).map(|(step, hosts)| {
            format!("{step} to {}", hostlist::brief(hosts.iter().map(Text::as_str)))
        });
        self.progress.wait_for("the hosts");
        self.progress.tell(Event::Progress(protocol::Progress {
            present: (self.total - left) as u32,
            expected: self.total as u32,
            awaited: awaited.collect::<Vec<_>>().join(" and ").into(),
            reports: true,
            peers_are_running: false,
        }));
    }
}

impl Drop for Hidden<'_> {
    fn drop(&mut self) {
        self.0.is_hidden.set(false);
        self.0.update();
    }
}
