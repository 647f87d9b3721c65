//! A scenario's results, as Markdown tables.

use std::fmt;

use comfy_table::{CellAlignment, Table, presets::ASCII_MARKDOWN};

pub(super) struct Report {
    pub title: &'static str,
    pub columns: Vec<Column>,
    pub rows: Vec<Row>,
    pub comparisons: Vec<Comparison>,
}

/// A figure's heading, and its decimals.
#[derive(Clone, Copy)]
pub(crate) struct Column(pub &'static str, pub usize);

pub(super) struct Row {
    pub name: String,
    /// The figures of each repeat. A contender that was not picked has none.
    pub runs: Vec<Vec<f64>>,
}

pub(super) struct Comparison {
    pub row: usize,
    pub column: usize,
    pub against: Against,
    pub target: Option<Target>,
}

pub(super) enum Against {
    Row(usize),
    Ideal(String, f64),
    Nothing,
}

#[derive(Clone, Copy)]
pub(crate) enum Target {
    AtLeast(f64),
    AtMost(f64),
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut header = vec![self.title];
        header.extend(self.columns.iter().map(|column| column.0));
        header.insert(2, "spread");
        write!(f, "{}", table(header, self.rows.iter().filter_map(|row| self.figures(row))))?;
        let ratios = Vec::from_iter(self.comparisons.iter().filter_map(|one| self.comparison(one)));
        if !ratios.is_empty() {
            write!(f, "\n\n{}", table(vec!["Comparison", "median", "spread", "target"], ratios))?;
        }
        Ok(())
    }
}

impl Report {
    fn figures(&self, row: &Row) -> Option<Vec<String>> {
        let mut cells = vec![row.name.clone()];
        for (at, &Column(_, decimals)) in self.columns.iter().enumerate() {
            let [median, range] = Spread::of(row.column(at))?.cells(decimals);
            cells.push(median);
            cells.extend((at == 0).then_some(range));
        }
        Some(cells)
    }

    fn comparison(
        &self,
        &Comparison { row, column, ref against, target }: &Comparison,
    ) -> Option<Vec<String>> {
        let (name, ours) = (&self.rows[row].name, self.rows[row].column(column));
        let (name, spread) = match against {
            Against::Row(baseline) => {
                let baseline = &self.rows[*baseline];
                // Within a repeat, since its runs are the nearest in time.
                let ratios = ours.zip(baseline.column(column)).map(|(ours, theirs)| ours / theirs);
                (format!("{name} ÷ {}", baseline.name), Spread::of(ratios)?)
            }
            Against::Ideal(what, ideal) => {
                (format!("{name} ÷ {what}"), Spread::of(ours.map(|ours| ours / ideal))?)
            }
            Against::Nothing => (format!("{name}: {}", self.columns[column].0), Spread::of(ours)?),
        };
        let [median, range] = spread.cells(3);
        Some(vec![
            name,
            median,
            range,
            target.map(|target| target.verdict(spread.median)).unwrap_or_default(),
        ])
    }
}

impl Column {
    pub(super) fn labelled(self, figure: f64) -> String {
        let Self(heading, decimals) = self;
        format!("{figure:.decimals$} {heading}")
    }
}

impl Row {
    fn column(&self, at: usize) -> impl Iterator<Item = f64> {
        self.runs.iter().map(move |figures| figures[at])
    }
}

impl Target {
    fn verdict(self, figure: f64) -> String {
        let (sign, bound, met) = match self {
            Self::AtLeast(bound) => ('≥', bound, figure >= bound),
            Self::AtMost(bound) => ('≤', bound, figure <= bound),
        };
        format!("{sign} {bound} {}", if met { "met" } else { "MISSED" })
    }
}

fn table(header: Vec<&str>, rows: impl IntoIterator<Item = Vec<String>>) -> Table {
    let mut table = Table::new();
    table.load_style(ASCII_MARKDOWN).set_header(header).add_rows(rows);
    table.column_iter_mut().skip(1).for_each(|column| column.set_cell_alignment(CellAlignment::Right));
    table
}

struct Spread {
    lowest: f64,
    median: f64,
    highest: f64,
}

impl Spread {
    fn of(values: impl Iterator<Item = f64>) -> Option<Self> {
        let mut values: Vec<_> = values.collect();
        values.sort_by(f64::total_cmp);
        let last = values.len().checked_sub(1)?;
        Some(Self {
            lowest: values[0],
            median: values[last / 2].midpoint(values[last.div_ceil(2)]),
            highest: values[last],
        })
    }

    fn cells(&self, decimals: usize) -> [String; 2] {
        let Self { lowest, median, highest } = self;
        let range = (lowest < highest).then(|| format!("{lowest:.decimals$}–{highest:.decimals$}"));
        [format!("{median:.decimals$}"), range.unwrap_or_default()]
    }
}
