//! Runs contenders in turn, so that a machine whose speed drifts treats them alike.

use anyhow::{Context, Result};
use futures_util::future::LocalBoxFuture;

use super::{Rate, Report};

type Run<'a> = Box<dyn Fn() -> LocalBoxFuture<'a, Result<Rate>> + 'a>;

pub(crate) struct Contest<'a> {
    report: Report,
    runs: Vec<Run<'a>>,
}

/// A contender, by its row in the report.
#[derive(Clone, Copy)]
pub(crate) struct Contender(usize);

impl<'a> Contest<'a> {
    pub(crate) fn new(title: &'static str, unit: &'static str) -> Self {
        Self { report: Report { title, unit, rows: Vec::new(), ratios: Vec::new() }, runs: Vec::new() }
    }

    pub(crate) fn enter<F>(&mut self, name: &'static str, run: impl Fn() -> F + 'a) -> Contender
    where
        F: Future<Output = Result<Rate>> + 'a,
    {
        self.report.rows.push((name, Vec::new()));
        self.runs.push(Box::new(move || Box::pin(run())));
        Contender(self.runs.len() - 1)
    }

    pub(crate) fn compare(&mut self, ours: Contender, baseline: Contender, target: Option<f64>) {
        self.report.ratios.push((ours.0, baseline.0, target));
    }

    pub(crate) async fn run(mut self, repeats: u32) -> Result<Report> {
        let mut order: Vec<_> = self.report.rows.iter_mut().zip(&self.runs).collect();
        for repeat in 1..=repeats {
            for ((name, rates), run) in &mut order {
                let rate = run().await.with_context(|| format!("{}: {name}", self.report.title))?;
                eprintln!("  {repeat}/{repeats} {name}: {:.0}/s over {:.2} s", rate.per_second, rate.seconds);
                rates.push(rate);
            }
            order.reverse();
        }
        Ok(self.report)
    }
}
