//! Runs contenders in turn, so that a machine whose speed drifts treats them alike.

use anyhow::{Context, Result};
use futures_util::{FutureExt, future::LocalBoxFuture};

use super::{
    Column, Target,
    clock::CutShort,
    report::{Against, Comparison, Report, Row},
};

type Run<'a> = Box<dyn Fn() -> LocalBoxFuture<'a, Result<Vec<f64>>> + 'a>;

pub(crate) struct Contest<'a> {
    report: Report,
    runs: Vec<Run<'a>>,
}

/// A contender, by its row in the report.
#[derive(Clone, Copy)]
pub(crate) struct Contender(usize);

impl<'a> Contest<'a> {
    /// Each run gives a figure for each column. Ratios are of the first.
    pub(crate) fn new(title: &'static str, columns: &[Column]) -> Self {
        let report = Report { title, columns: columns.into(), rows: Vec::new(), comparisons: Vec::new() };
        Self { report, runs: Vec::new() }
    }

    /// For runs that give a [`Rate`](super::Rate).
    pub(crate) fn of_rates(title: &'static str, unit: &'static str) -> Self {
        Self::new(title, &[Column(unit, 0), Column("seconds", 2)])
    }

    pub(crate) fn enter<F, T>(&mut self, name: impl Into<String>, run: impl Fn() -> F + 'a) -> Contender
    where
        F: Future<Output = Result<T>> + 'a,
        T: Into<Vec<f64>>,
    {
        self.report.rows.push(Row { name: name.into(), runs: Vec::new() });
        self.runs.push(Box::new(move || run().map(|figures| Ok(figures?.into())).boxed_local()));
        Contender(self.runs.len() - 1)
    }

    pub(crate) fn compare(&mut self, ours: Contender, baseline: Contender, target: Option<Target>) {
        self.add(ours, 0, Against::Row(baseline.0), target);
    }

    /// Compares with a figure that is calculated, not measured.
    pub(crate) fn compare_with_ideal(&mut self, ours: Contender, name: String, ideal: f64) {
        self.add(ours, 0, Against::Ideal(name, ideal), None);
    }

    /// Sets a target for a figure itself.
    pub(crate) fn limit(&mut self, ours: Contender, column: usize, most: f64) {
        self.add(ours, column, Against::Nothing, Some(Target::AtMost(most)));
    }

    fn add(&mut self, Contender(row): Contender, column: usize, against: Against, target: Option<Target>) {
        self.report.comparisons.push(Comparison { row, column, against, target });
    }

    /// Runs the contenders that `only` picks, or all if it is empty, and prints the report.
    pub(crate) async fn run(mut self, repeats: u32, only: &[String]) -> Result<()> {
        let picked = self.picked(only);
        let mut order = picked.clone();
        for repeat in 1..=repeats {
            for &at in &order {
                let Report { title, columns, rows, .. } = &mut self.report;
                let Row { name, runs } = &mut rows[at];
                let figures = match self.runs[at]().await.map_err(anyhow::Error::downcast) {
                    Ok(figures) => figures,
                    Err(Ok(CutShort(rate))) => {
                        *name += " (cut short)";
                        rate.into()
                    }
                    Err(Err(error)) => return Err(error).with_context(|| format!("{title}: {name}")),
                };
                let cells = columns.iter().zip(&figures).map(|(column, &figure)| column.labelled(figure));
                eprintln!("  {repeat}/{repeats} {name}: {}", Vec::from_iter(cells).join(", "));
                runs.push(figures);
            }
            order.reverse();
        }
        if !picked.is_empty() {
            println!("\n{}", self.report);
        }
        Ok(())
    }

    /// A whole name picks that contender alone, since `omnibox` is part of most others.
    fn picked(&self, only: &[String]) -> Vec<usize> {
        let rows = &self.report.rows;
        let picks = |text: &String, name: &String| match rows.iter().any(|row| row.name == *text) {
            true => name == text,
            false => name.contains(text),
        };
        let wanted = |&at: &usize| only.is_empty() || only.iter().any(|text| picks(text, &rows[at].name));
        (0..rows.len()).filter(wanted).collect()
    }
}
