//! Each shape's variables while they are being changed, and the model's view of the result.

use std::collections::BTreeMap;

use compact_str::ToCompactString;
use itertools::Itertools;
use railcheck_libraries::{Changes, Environment, Prediction, predict};
use railcheck_model::{
    Cause, CauseKind, Env, Library, Policy, Purpose, Seen, Setting, Text, Unused,
};

use crate::{
    baseline::{Alone, Baseline},
    causes::CauseBuilder,
    meeting::Meeting,
    rails::{Fabric, RailEnd},
    scope::Scope,
    selection::{Choice, Selection},
    survey::Survey,
};

/// What to say if a change replaces a value that the job inherits.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Replacement {
    /// That value cannot work.
    Broken,
    /// That value merely takes in more than the plan.
    Adjusted,
    /// Nothing: another cause explains it.
    Explained,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Edit {
    pub(crate) library: Library,
    pub(crate) purpose: Purpose,
    pub(crate) replacement: Replacement,
}

/// One shape's changes, and what each is for.
#[derive(Debug, Clone, Default)]
pub(crate) struct ShapeSettings {
    pub(crate) changes: Changes,
    pub(crate) edits: BTreeMap<&'static str, Edit>,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Settings {
    pub(crate) shapes: Vec<ShapeSettings>,
    pub(crate) launcher: Env,
    /// The selection's rails that a library cannot follow, and why.
    pub(crate) left_out: Vec<(Library, RailEnd, Unused)>,
    pub(crate) causes: Vec<Cause>,
}

impl Settings {
    pub(crate) fn environment<'s>(
        &'s self,
        baseline: &Baseline<'s>,
        shape: usize,
    ) -> Environment<'s> {
        baseline.environments[shape].with(&self.shapes[shape].changes)
    }

    /// What a library takes on each shape under these settings.
    pub(crate) fn predictions<'s>(
        &'s self,
        survey: &Survey<'_>,
        baseline: &Baseline<'s>,
        library: Library,
    ) -> Vec<Prediction<'s>> {
        survey.each(|shape| predict(library, self.environment(baseline, shape)))
    }

    /// Takes back all that was done for a library.
    pub(crate) fn withdraw(&mut self, library: Library) {
        for ShapeSettings { changes, edits } in &mut self.shapes {
            edits.retain(|_, edit| edit.library != library);
            changes.retain(|name, _| edits.contains_key(name.as_str()));
        }
        self.left_out.retain(|(own, ..)| *own != library);
        self.causes.retain(|cause| {
            cause.library != Some(library) || cause.kind == CauseKind::VersionsDiffer
        });
    }
}

/// What the earlier steps found.
#[derive(Clone, Copy)]
pub(crate) struct EarlierSteps<'s, 'a> {
    pub(crate) policy: &'a Policy,
    pub(crate) survey: &'s Survey<'a>,
    pub(crate) scope: &'s Scope<'a>,
    pub(crate) baseline: &'s Baseline<'a>,
    pub(crate) selection: &'s Selection,
}

/// Changes one library's variables.
pub(super) struct Editor<'e, 's, 'a> {
    pub(super) policy: &'a Policy,
    pub(super) survey: &'s Survey<'a>,
    pub(super) scope: &'s Scope<'a>,
    pub(super) baseline: &'s Baseline<'a>,
    pub(super) selection: &'s Selection,
    pub(super) library: Library,
    pub(super) alone: &'s Alone<'a>,
    pub(super) settings: &'e mut Settings,
}

impl<'e, 's, 'a> Editor<'e, 's, 'a> {
    pub(super) fn new(
        earlier: EarlierSteps<'s, 'a>,
        library: Library,
        settings: &'e mut Settings,
    ) -> Self {
        let EarlierSteps { policy, survey, scope, baseline, selection } = earlier;
        Self {
            policy,
            survey,
            scope,
            baseline,
            selection,
            library,
            alone: &baseline.libraries[&library],
            settings,
        }
    }

    pub(super) fn inherited(&self, shape: usize) -> Environment<'a> {
        self.baseline.environments[shape]
    }

    /// With the changes so far.
    pub(super) fn current(&self, shape: usize) -> Environment<'_> {
        self.settings.environment(self.baseline, shape)
    }

    /// Absent if the library does not want RDMA.
    pub(super) fn choice(&self) -> Option<&'s Choice> {
        self.selection.of_library.get(&self.library).map(|choice| &**choice)
    }

    pub(super) fn fabric(&self) -> Option<&'s Fabric> {
        self.choice()?.fabric.as_ref()
    }

    pub(super) fn predictions(&self) -> Vec<Prediction<'_>> {
        self.settings.predictions(self.survey, self.baseline, self.library)
    }

    pub(super) fn meeting(&self) -> Meeting {
        self.meeting_of(self.library)
    }

    pub(super) fn meeting_of(&self, library: Library) -> Meeting {
        Meeting::of(
            self.survey,
            &self.settings.predictions(self.survey, self.baseline, library),
            true,
        )
    }

    /// Whether the data's path works as the variables now stand, on ports that the policy allows.
    pub(super) fn is_sound(&self) -> bool {
        let meeting = self.meeting();
        meeting.data_fault().is_none() && meeting.has_allowed_ports(self.survey, self.scope)
    }

    /// Keeps what `change` does only if `holds` afterwards.
    pub(super) fn attempt(
        &mut self,
        change: impl FnOnce(&mut Self),
        holds: impl FnOnce(&Self) -> bool,
    ) -> bool {
        let before = self.settings.clone();
        change(self);
        let is_kept = holds(self);
        if !is_kept {
            *self.settings = before;
        }
        is_kept
    }

    /// Gives a variable a value, or with `None` unsets it, unless the library reads it so already.
    pub(super) fn change(
        &mut self,
        shape: usize,
        name: &'static str,
        value: Option<Text>,
        purpose: Purpose,
        replacement: Replacement,
    ) {
        if self.current(shape).setting(name) == value.as_deref() {
            return;
        }
        let is_as_inherited = self.inherited(shape).setting(name) == value.as_deref();
        let own = &mut self.settings.shapes[shape];
        if is_as_inherited {
            own.changes.remove(name);
            own.edits.remove(name);
        } else {
            own.changes.insert(Text::const_new(name), value);
            own.edits.insert(name, Edit { library: self.library, purpose, replacement });
        }
    }

    pub(super) fn mend(
        &mut self,
        shape: usize,
        name: &'static str,
        value: impl ToCompactString,
        purpose: Purpose,
    ) {
        self.change(shape, name, Some(value.to_compact_string()), purpose, Replacement::Broken);
    }

    pub(super) fn mend_everywhere(&mut self, name: &'static str, value: &str, purpose: Purpose) {
        self.survey.all().for_each(|shape| self.mend(shape, name, value, purpose));
    }

    pub(super) fn adjust(
        &mut self,
        shape: usize,
        name: &'static str,
        value: impl ToCompactString,
        purpose: Purpose,
    ) {
        self.change(shape, name, Some(value.to_compact_string()), purpose, Replacement::Adjusted);
    }

    /// For a change that a cause of its own explains.
    pub(super) fn follow(
        &mut self,
        shape: usize,
        name: &'static str,
        value: impl ToCompactString,
        purpose: Purpose,
    ) {
        self.change(shape, name, Some(value.to_compact_string()), purpose, Replacement::Explained);
    }

    /// The value that takes a variable away: none, or `mask` where a config file would supply one.
    pub(super) fn cleared(&self, shape: usize, name: &str, mask: &str) -> Option<Text> {
        self.inherited(shape).configured(name).map(|_| mask.into())
    }

    pub(super) fn clear(&mut self, shape: usize, name: &'static str, mask: &str, purpose: Purpose) {
        self.change(shape, name, self.cleared(shape, name, mask), purpose, Replacement::Broken);
    }

    pub(super) fn blame(&self, kind: CauseKind, shapes: &[usize]) -> CauseBuilder<'s, 'a> {
        CauseBuilder::of_shapes(self.survey, kind, shapes).about(self.library)
    }

    pub(super) fn report(&mut self, report: CauseBuilder<'_, '_>) {
        self.settings.causes.push(report.finish());
    }

    pub(super) fn report_for_all(&mut self, kind: CauseKind) {
        self.report(CauseBuilder::of_all(self.survey, kind).about(self.library));
    }

    /// Reports settings that must agree, if some shapes stand out in `value`.
    pub(super) fn report_difference<T: Ord>(
        &mut self,
        names: &[&'static str],
        is_mended: bool,
        value: impl Fn(usize) -> Option<T>,
    ) -> bool {
        let odd = self.survey.odd(value);
        let differs = |name: &&str| {
            !self.survey.all().map(|shape| self.inherited(shape).setting(name)).all_equal()
        };
        let names =
            names.iter().copied().filter(|name| !odd.is_empty() && differs(name)).collect_vec();
        let seen = |(&name, shape)| (shape, Seen::Setting(inherited(self.inherited(shape), name)));
        if !names.is_empty() {
            let rows = names.iter().cartesian_product(self.survey.all()).map(seen).collect_vec();
            self.report(
                self.blame(CauseKind::SettingsDiffer { names, is_mended }, &odd)
                    .seen_on_shapes(rows),
            );
        }
        !odd.is_empty()
    }
}

pub(crate) fn inherited(environment: Environment<'_>, name: &'static str) -> Setting {
    let value = environment.unchanged().setting(name).map(Text::from);
    Setting {
        name,
        is_from_file: value.is_some() && !environment.node.context.env.contains_key(name),
        value,
    }
}
