//! What became of each case.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use super::Feature;

/// What became of one case.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// The store kept the promise.
    Passed,
    /// The case needs a feature that was declared unsupported, and the store did refuse it.
    Refused(Feature),
    /// The case did not run, for this reason.
    NotApplicable(String),
    /// The case failed, with this message.
    Failed(String),
}

/// The outcomes of a run. It displays as one line for each case.
#[derive(Clone, Debug, Default)]
#[must_use = "call `assert_passed`"]
pub struct Report {
    pub(super) cases: BTreeMap<&'static str, (Outcome, Duration)>,
}

impl Report {
    /// Each case's name and outcome, sorted by name.
    pub fn outcomes(&self) -> impl Iterator<Item = (&'static str, &Outcome)> {
        self.cases
            .iter()
            .map(|(&name, (outcome, _))| (name, outcome))
    }

    /// The names of the cases that failed.
    pub fn failures(&self) -> Vec<&'static str> {
        self.outcomes()
            .filter(|(_, outcome)| matches!(outcome, Outcome::Failed(_)))
            .map(|(name, _)| name)
            .collect()
    }

    /// Prints the report.
    ///
    /// # Panics
    ///
    /// If any case failed, with the names of all that did.
    #[track_caller]
    pub fn assert_passed(&self) {
        println!("{self}");
        let failures = self.failures();
        assert!(
            failures.is_empty(),
            "failed: DLOCK_CASES={}",
            failures.join(",")
        );
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.cases
            .iter()
            .try_for_each(|(name, (outcome, took))| match outcome {
                Outcome::Passed => writeln!(f, "ok       {name} ({:.1} s)", took.as_secs_f64()),
                Outcome::Refused(feature) => {
                    writeln!(f, "refused  {name}: {feature:?} is unsupported")
                }
                Outcome::NotApplicable(reason) => writeln!(f, "n/a      {name}: {reason}"),
                Outcome::Failed(message) => writeln!(f, "FAILED   {name}: {message}"),
            })
    }
}
