//! Cuts the selection's rails down to those that a library can be made to follow.

use itertools::Itertools;
use railcheck_libraries::{Changes, End, Environment, older_releases, predict};
use railcheck_model::{CauseKind, Code, PortFact, Seen, Text, Unused};

use super::editor::Editor;
use crate::{
    rails::{Fabric, RailEnd},
    selection::binding_lists,
};

/// Values to try. `None` unsets a variable.
pub(super) type Trial = Vec<(&'static str, Option<Text>)>;

/// The rails that are left, and each cut that was made on the way.
pub(super) struct Narrowing {
    pub(super) fabric: Fabric,
    cuts: Vec<Cut>,
}

struct Cut {
    reason: Unused,
    before: Fabric,
    after: usize,
    culprits: Vec<usize>,
}

impl Narrowing {
    pub(super) fn of(fabric: &Fabric) -> Self {
        Self { fabric: fabric.clone(), cuts: Vec::new() }
    }

    /// Nothing is cut if nothing would be left: the guard then says what is wrong.
    pub(super) fn cut(&mut self, reason: Unused, culprits: Vec<usize>, kept: Option<Fabric>) {
        if let Some(kept) = kept.filter(|kept| kept.rails.len() < self.fabric.rails.len()) {
            let after = kept.rails.len();
            self.cuts.push(Cut {
                reason,
                before: std::mem::replace(&mut self.fabric, kept),
                after,
                culprits,
            });
        }
    }

    pub(super) fn keep_at_most(&mut self, most: usize) {
        let rails = self.fabric.rails.iter().take(most).cloned().collect();
        self.cut(Unused::TooMany, Vec::new(), self.fabric.with(rails));
    }
}

impl Editor<'_, '_, '_> {
    /// `mlx5_0:1,mlx5_1:1`, in verbs order, since no library takes a list's order for an ordering.
    pub(super) fn port_list(&self, fabric: &Fabric, shape: usize) -> String {
        let rows =
            fabric.ends_of(shape).sorted_by_key(|end| end.port).map(|end| end.row(self.survey));
        rows.map(|row| format!("{}:{}", row.device.name, row.port.port)).join(",")
    }

    /// Runs `read` on a shape's variables with some more changes.
    pub(super) fn trying<T>(
        &self,
        shape: usize,
        trial: &[(&'static str, Option<Text>)],
        read: impl FnOnce(Environment<'_>) -> T,
    ) -> T {
        read(self.inherited(shape).with(&self.changes_with(shape, trial)))
    }

    pub(super) fn changes_with(
        &self,
        shape: usize,
        trial: &[(&'static str, Option<Text>)],
    ) -> Changes {
        let mut changes = self.settings.shapes[shape].changes.clone();
        changes.extend(trial.iter().map(|(name, value)| (Text::const_new(name), value.clone())));
        changes
    }

    /// The ports that the library would take, in its own order. None if it would not start.
    pub(super) fn ends_with(&self, shape: usize, trial: &Trial) -> Vec<End> {
        self.trying(shape, trial, |environment| predict(self.library, environment).ends().to_vec())
    }

    /// The first of `options` under which the library takes the rails' GIDs on a shape. If it was
    /// not seen, one that is right in older releases too comes before one that is not.
    /// `frame` holds it to the rails' ports meanwhile.
    pub(super) fn gid_option(
        &self,
        fabric: &Fabric,
        shape: usize,
        frame: &Trial,
        options: impl Iterator<Item = Trial> + Clone,
    ) -> Option<Trial> {
        let hits = |environment: Environment<'_>| {
            let prediction = predict(self.library, environment);
            let is_taken = |end: RailEnd| {
                prediction.ends().iter().any(|own| own.port == end.port && own.gid == end.gid)
            };
            fabric.ends_of(shape).all(is_taken)
        };
        let is_seen = self.inherited(shape).version(self.library).is_some();
        let older = older_releases(self.library).iter().filter(|_| !is_seen);
        let works = |option: &Trial, in_older_too: bool| {
            self.trying(shape, &[&frame[..], option].concat(), |environment| {
                let mut older = older.clone().filter(|_| in_older_too);
                hits(environment)
                    && older.all(|&version| hits(environment.assuming(self.library, version)))
            })
        };
        [true, false]
            .into_iter()
            .find_map(|in_older_too| options.clone().find(|own| works(own, in_older_too)))
    }

    /// Keeps the most rails whose GIDs some setting selects. `solve` finds that setting.
    pub(super) fn narrow_to_gids(
        &self,
        narrowing: &mut Narrowing,
        solve: impl Fn(&Fabric, usize) -> Option<Trial> + Sync,
    ) {
        let (survey, fabric) = (self.survey, &narrowing.fabric);
        let stuck = |fabric: &Fabric| {
            survey
                .each(|shape| solve(fabric, shape).is_none())
                .into_iter()
                .positions(|stuck| stuck)
                .collect_vec()
        };
        let culprits = stuck(fabric);
        if culprits.is_empty() {
            return;
        }
        // Left to itself, a library takes the first GID of its flavour on each port.
        let is_first = |end: RailEnd| {
            let flavour =
                end.address(survey).and_then(|own| own.flavour).filter(|own| !own.is_link_local);
            let first = end
                .row(survey)
                .addresses
                .iter()
                .filter(|own| flavour.is_some() && own.flavour == flavour);
            first.map(|own| own.gid).min() == Some(end.gid)
        };
        let options =
            [fabric.with_one_value(survey, |end| end.gid), fabric.keeping(survey, is_first)];
        let kept = options
            .into_iter()
            .flatten()
            .filter(|own| stuck(own).is_empty())
            .max_by_key(|own| own.rails.len());
        narrowing.cut(Unused::GidIndex, culprits, kept);
    }

    /// The most rails that a library which pairs by position joins rightly. One network is always
    /// safe. `orders` has each shape's ports as the library orders them.
    pub(super) fn aligned(&self, fabric: &Fabric, orders: &[Vec<End>]) -> Option<Fabric> {
        let survey = self.survey;
        let knows_gpus = orders.iter().all(|order| order.iter().any(|end| end.gpu.is_some()));
        let position = |end: RailEnd| {
            let mut order = orders[end.shape].iter().enumerate();
            order
                .find(|(_, own)| own.port == end.port)
                .map(|(nth, own)| (nth, own.gpu.filter(|_| knows_gpus)))
        };
        let fabric = fabric.keeping(survey, |end| position(end).is_some())?;
        let layout = |shape: usize| {
            let ends = fabric.ends_of(shape).sorted_by_key(|&end| position(end));
            ends.map(|end| (position(end).and_then(|position| position.1), end.segment(survey)))
                .collect_vec()
        };
        if fabric.segment_count(survey) == 1 || survey.all().map(layout).all_equal() {
            return Some(fabric);
        }
        let rails = fabric.rails.iter().sorted_by_key(|rail| position(rail[0])).collect_vec();
        let steady = rails.iter().filter(|rail| {
            rail.iter().map(|&end| position(end).map(|position| position.1)).all_equal()
        });
        let mut chains: Vec<Vec<&crate::rails::Rail>> = Vec::new();
        for &rail in steady {
            let precedes = |last: &&crate::rails::Rail| {
                last.iter().zip(rail).all(|(&a, &b)| position(a) < position(b))
            };
            let leads_here = chains.iter().rev().filter(|chain| chain.last().is_some_and(precedes));
            let mut chain = leads_here.max_by_key(|chain| chain.len()).cloned().unwrap_or_default();
            chain.push(rail);
            chains.push(chain);
        }
        let one_network = rails.iter().map(|model| {
            rails
                .iter()
                .copied()
                .filter(|rail| rail[0].segment(survey) == model[0].segment(survey))
                .collect()
        });
        let best = chains.into_iter().chain(one_network).rev().max_by_key(Vec::len)?;
        fabric.with(best.into_iter().cloned().collect())
    }

    /// The ports that the library takes by itself, if they work and the user lists them or they give
    /// more. Otherwise the narrowed rails, and then each cut is reported.
    pub(super) fn adopt(&mut self, narrowing: Narrowing) -> Fabric {
        let (survey, meeting) = (self.survey, &self.alone.meeting);
        let is_listed = binding_lists(self.alone).iter().all(Option::is_some);
        let mut gpus = self.alone.predictions.iter().map(|own| own.verbs()?.gpus.as_ref());
        let takes_far_ports =
            meeting.risk.is_none() && gpus.all(|own| own.is_some_and(|own| own.may_take_far_nics));
        let own = meeting.fabric().filter(|own| {
            let has_more = takes_far_ports && own.rails.len() > narrowing.fabric.rails.len();
            meeting.has_allowed_ports(survey, self.scope)
                && (is_listed
                    || has_more
                    || own.bandwidth(survey) > narrowing.fabric.bandwidth(survey))
        });
        if let Some(own) = own {
            return own.clone();
        }
        let is_crossed =
            self.selection.causes.iter().any(|cause| cause.kind.code() == Code::RailsCrossed);
        for Cut { reason, before, after, culprits } in narrowing.cuts {
            let is_explained = reason == Unused::TooMany || reason == Unused::Crossed && is_crossed;
            let kind = CauseKind::LibraryLosesRails {
                reason,
                kept: after,
                of: before.rails.len(),
                is_explained,
            };
            let culprits = if culprits.is_empty() { survey.all().collect() } else { culprits };
            let ends = culprits
                .iter()
                .flat_map(|&shape| before.ends_of(shape))
                .filter(|_| reason == Unused::GidIndex);
            let needs =
                ends.filter_map(|end| Some((end.shape, end.port, PortFact::NeedsGid(end.gid?))));
            let held = survey.all().filter(|_| reason == Unused::OtherGpus).filter_map(|shape| {
                let gpus = survey.shapes[shape].inventory.context.gpus.as_ref()?;
                Some((shape, Seen::Gpus(gpus.held().map(|(gpu, _)| gpu).collect())))
            });
            self.report(self.blame(kind, &culprits).seen_on_ports(needs).seen_on_shapes(held));
            self.settings.left_out.extend(before.ends().map(|end| (self.library, end, reason)));
        }
        narrowing.fabric
    }
}
