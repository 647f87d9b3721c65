//! A scenario's results, as Markdown tables.

use std::fmt;

use comfy_table::{CellAlignment, Table, presets::ASCII_MARKDOWN};

use super::Rate;

pub(crate) struct Report {
    pub(super) title: &'static str,
    pub(super) unit: &'static str,
    /// Each contender, with a rate for each repeat.
    pub(super) rows: Vec<(&'static str, Vec<Rate>)>,
    /// The row above the line, the row below it, and the target.
    pub(super) ratios: Vec<(usize, usize, Option<f64>)>,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rates = self.rows.iter().map(|(name, rates)| {
            let [median, range] = Spread::of(rates.iter().map(|rate| rate.per_second)).cells(0);
            let seconds = Spread::of(rates.iter().map(|rate| rate.seconds)).median;
            [name.to_string(), median, range, format!("{seconds:.1} s")]
        });
        let ratios = self.ratios.iter().map(|&(ours, baseline, target)| {
            let ((name, ours), (baseline_name, baseline)) = (&self.rows[ours], &self.rows[baseline]);
            // Within a repeat, since its runs are the nearest in time.
            let spread = Spread::of(ours.iter().zip(baseline).map(|(a, b)| a.per_second / b.per_second));
            let verdict =
                |target| format!("{target} {}", if spread.median >= target { "met" } else { "MISSED" });
            let [median, range] = spread.cells(3);
            [format!("{name} ÷ {baseline_name}"), median, range, target.map(verdict).unwrap_or_default()]
        });
        writeln!(f, "{}\n", table([self.title, self.unit, "spread", "run"], rates))?;
        write!(f, "{}", table(["Ratio", "median", "spread", "target"], ratios))
    }
}

fn table(header: [&str; 4], rows: impl Iterator<Item = [String; 4]>) -> Table {
    let mut table = Table::new();
    table.load_preset(ASCII_MARKDOWN).set_header(header).add_rows(rows);
    table.column_iter_mut().skip(1).for_each(|column| column.set_cell_alignment(CellAlignment::Right));
    table
}

struct Spread {
    lowest: f64,
    median: f64,
    highest: f64,
}

impl Spread {
    fn of(values: impl Iterator<Item = f64>) -> Self {
        let mut values: Vec<_> = values.collect();
        values.sort_by(f64::total_cmp);
        let last = values.len() - 1;
        Self {
            lowest: values[0],
            median: values[last / 2].midpoint(values[last.div_ceil(2)]),
            highest: values[last],
        }
    }

    fn cells(&self, decimals: usize) -> [String; 2] {
        let Self { lowest, median, highest } = self;
        [format!("{median:.decimals$}"), format!("{lowest:.decimals$}–{highest:.decimals$}")]
    }
}
