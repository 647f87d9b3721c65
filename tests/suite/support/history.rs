//! The one checker: what committed, against what the broker delivered and what handlers applied.
//!
//! Table `committed` is written in the business transaction, so it knows of a commit whose reply was lost.

use std::{collections::HashMap, fmt, time::Instant};

use omnibox::Outbox;
use sqlx::{Pool, Transaction};

use super::{PATIENCE, Step, Tap, TestDriver, World};

/// What became of the committed steps in one place. Each list is in the order found.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Findings {
    pub lost: Vec<Step>,
    /// There, but never committed.
    pub phantom: Vec<Step>,
    /// Each time after the first.
    pub repeated: Vec<Step>,
    /// First came after a later step of their key.
    pub overtaken: Vec<Step>,
}

impl Findings {
    /// In both lists, only the order within a key matters.
    pub(crate) fn of(committed: &[Step], found: &[Step]) -> Self {
        let places: HashMap<_, _> =
            committed.iter().enumerate().map(|(place, step)| ((&*step.key, step.n), place)).collect();
        assert_eq!(places.len(), committed.len(), "the test committed a step twice");
        let (mut findings, mut seen, mut furthest) =
            (Self::default(), vec![false; committed.len()], HashMap::new());
        for step in found {
            match places.get(&(&*step.key, step.n)) {
                None => findings.phantom.push(step.clone()),
                Some(&place) if std::mem::replace(&mut seen[place], true) => {
                    findings.repeated.push(step.clone());
                }
                Some(&place) => match furthest.entry(&*step.key).or_insert(place) {
                    furthest if *furthest > place => findings.overtaken.push(step.clone()),
                    furthest => *furthest = place,
                },
            }
        }
        findings.lost =
            committed.iter().zip(seen).filter(|(_, seen)| !seen).map(|(s, _)| s.clone()).collect();
        findings
    }
}

impl fmt::Display for Findings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { lost, phantom, repeated, overtaken } = self;
        let kinds = [("lost", lost), ("phantom", phantom), ("repeated", repeated), ("overtaken", overtaken)];
        let kinds = kinds.map(|(kind, steps)| match steps.first() {
            Some(Step { key, n }) => format!("{} {kind} (first {key:.40}/{n})", steps.len()),
            None => format!("0 {kind}"),
        });
        f.write_str(&kinds.join(", "))
    }
}

/// A place that was not looked at is `None`.
#[derive(Debug)]
pub(crate) struct Verdict {
    pub committed: usize,
    pub delivered: Option<Findings>,
    pub applied: Option<Findings>,
}

impl Verdict {
    pub(crate) fn of(committed: &[Step], delivered: Option<&[Step]>, applied: Option<&[Step]>) -> Self {
        let [delivered, applied] = [delivered, applied].map(|found| Some(Findings::of(committed, found?)));
        Self { committed: committed.len(), delivered, applied }
    }

    /// The broker may repeat a step, and a handler may not. A history without commits proves nothing.
    pub(crate) fn is_sound(&self) -> bool {
        let whole = |found: &Findings| {
            found.lost.is_empty() && found.phantom.is_empty() && found.overtaken.is_empty()
        };
        self.committed > 0
            && self.delivered.iter().all(whole)
            && self.applied.iter().all(|found| whole(found) && found.repeated.is_empty())
    }

    #[track_caller]
    pub(crate) fn sound(self) -> Self {
        assert!(self.is_sound(), "{self}");
        self
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} events committed", self.committed)?;
        for (place, findings) in [("on the broker", &self.delivered), ("in effects", &self.applied)] {
            findings.iter().try_for_each(|findings| write!(f, "\n{place}: {findings}"))?;
        }
        Ok(())
    }
}

impl Step {
    /// Publishes steps, and notes that they commit if the transaction does.
    pub(crate) async fn write<DB: TestDriver>(
        tx: &mut Transaction<'_, DB>,
        steps: &[Self],
    ) -> omnibox::Result<()> {
        Outbox::new().publish_all(tx, steps).await?;
        Ok(Self::insert_all::<DB>(tx, "committed", steps).await?)
    }

    /// Adds rows to `committed` or `effects`.
    pub(crate) async fn insert_all<DB: TestDriver>(
        connection: &mut DB::Connection,
        table: &str,
        steps: &[Self],
    ) -> sqlx::Result<()> {
        for some in steps.chunks(10_000) {
            let rows = some.iter().map(|Step { key, n }| format!("('{}', {n})", key.replace('\'', "''")));
            let rows = Vec::from_iter(rows).join(",");
            DB::execute(connection, format!("INSERT INTO {table} (key, n) VALUES {rows}")).await?;
        }
        Ok(())
    }

    /// The rows of `committed` or `effects`, in the order written.
    pub(crate) async fn all_in<DB: TestDriver>(pool: &Pool<DB>, table: &str) -> Vec<Self> {
        let rows = DB::pairs(pool, format!("SELECT key, n FROM {table} ORDER BY id")).await;
        rows.into_iter().map(|(key, n)| Self { key, n }).collect()
    }
}

impl<DB: TestDriver> World<DB> {
    /// Commits a business transaction that publishes these steps.
    pub(crate) async fn write(&self, steps: impl IntoIterator<Item = Step>) {
        let mut tx = self.pool.begin().await.unwrap();
        Step::write(&mut tx, &Vec::from_iter(steps)).await.unwrap();
        tx.commit().await.unwrap();
    }

    /// Counts steps as committed that reach the group some other way, such as [`World::produce`].
    pub(crate) async fn expect(&self, steps: impl IntoIterator<Item = Step>) {
        let mut connection = self.pool.acquire().await.unwrap();
        Step::insert_all::<DB>(&mut connection, "committed", &Vec::from_iter(steps)).await.unwrap();
    }

    /// Waits for every committed step's effect, and fails unless the broker and the effects are sound.
    pub(crate) async fn check(&self) -> Verdict {
        self.verdict(Some(&Tap::on(&self.broker)), true).await.sound()
    }

    /// Like [`World::check`], where there is no broker or it holds other records too.
    pub(crate) async fn check_effects(&self) -> Verdict {
        self.verdict(None, true).await.sound()
    }

    /// Like [`World::check`], where there is no group.
    pub(crate) async fn check_deliveries(&self) -> Verdict {
        self.verdict(Some(&Tap::on(&self.broker)), false).await.sound()
    }

    /// Waits until nothing is missing, or until nothing more has come for too long.
    pub(crate) async fn verdict(&self, tap: Option<&Tap>, effects: bool) -> Verdict {
        let began = Instant::now();
        let (mut fewest, mut since) = (i64::MAX, Instant::now());
        while fewest > 0 && since.elapsed() < PATIENCE {
            super::next_look(began).await;
            let committed = self.count("committed").await;
            let applied = if effects { self.count("effects").await } else { committed };
            let delivered = tap.map_or(committed, |tap| tap.distinct() as i64);
            let missing = (committed - applied).max(0) + (committed - delivered).max(0);
            if missing < fewest {
                (fewest, since) = (missing, Instant::now());
            }
        }
        let delivered = tap.map(Tap::to_the_end);
        let applied = if effects { Some(Step::all_in(&self.pool, "effects").await) } else { None };
        Verdict::of(&Step::all_in(&self.pool, "committed").await, delivered.as_deref(), applied.as_deref())
    }
}
