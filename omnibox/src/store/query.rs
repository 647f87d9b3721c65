//! One statement, on either driver.

use std::{io, time::Duration};

use futures_util::TryStreamExt;
use sqlx::{Arguments as _, AssertSqlSafe, Row as _, error::BoxDynError};

use super::{
    Schema,
    database::{AnyConnection, AnyRow, each_driver},
};

/// Declares a trait that means these bounds where the feature is on, and nothing where it is off.
macro_rules! bound_if {
    ($feature:literal, $name:ident<$life:lifetime>: $($bounds:tt)*) => {
        #[cfg(feature = $feature)]
        pub(super) trait $name<$life>: $($bounds)* {}
        #[cfg(feature = $feature)]
        impl<$life, T: $($bounds)*> $name<$life> for T {}
        #[cfg(not(feature = $feature))]
        pub(super) trait $name<$life> {}
        #[cfg(not(feature = $feature))]
        impl<T> $name<'_> for T {}
    };
}

bound_if!("postgres", ToPostgres<'q>:
    sqlx::Encode<'q, sqlx::Postgres> + sqlx::Type<sqlx::Postgres> + sqlx::postgres::PgHasArrayType);
bound_if!("sqlite", ToSqlite<'q>: sqlx::Encode<'q, sqlx::Sqlite> + sqlx::Type<sqlx::Sqlite>);
bound_if!("postgres", FromPostgres<'r>: sqlx::Decode<'r, sqlx::Postgres>);
bound_if!("sqlite", FromSqlite<'r>: sqlx::Decode<'r, sqlx::Sqlite>);

enum Bound<'c> {
    #[cfg(feature = "postgres")]
    Postgres((&'c mut sqlx::PgConnection, Vec<sqlx::postgres::PgArguments>)),
    /// SQLite has no arrays, so a statement over columns runs once for each row.
    #[cfg(feature = "sqlite")]
    Sqlite((&'c mut sqlx::SqliteConnection, Vec<sqlx::sqlite::SqliteArguments>)),
}

/// A statement and its arguments.
pub(super) struct Query<'c> {
    bound: Bound<'c>,
    sql: String,
    deadline: Option<Duration>,
    unencodable: Option<BoxDynError>,
    prepared: bool,
}

impl<'c> Query<'c> {
    pub(super) fn new(
        connection: AnyConnection<'c>,
        schema: &Schema,
        template: &str,
        deadline: Option<Duration>,
    ) -> Self {
        each_driver!(AnyConnection, connection, |connection, dialect| Self {
            bound: same!(Bound)((connection, vec![Default::default()])),
            sql: schema.render(dialect, template),
            deadline,
            unencodable: None,
            prepared: true,
        })
    }

    /// For a statement without arguments. Outside a transaction, a pooler may lose one that is prepared.
    pub(super) fn unprepared(self) -> Self {
        Self { prepared: false, ..self }
    }

    pub(super) fn bind<'q>(mut self, value: impl ToPostgres<'q> + ToSqlite<'q>) -> Self {
        let added = each_driver!(Bound, &mut self.bound, |(_, runs)| {
            runs.iter_mut().try_for_each(|arguments| arguments.add(&value))
        });
        self.unencodable = self.unencodable.or(added.err());
        self
    }

    /// As text.
    pub(super) fn bind_json(mut self, value: &impl serde::Serialize) -> Self {
        let json = serde_json::to_string(value).map_err(|error| self.unencodable = Some(error.into()));
        self.bind(json.ok())
    }

    /// Binds one column of a `{rows …}` table. All have the same length.
    pub(super) fn column<'q, T: ToPostgres<'q> + ToSqlite<'q>>(
        mut self,
        values: impl IntoIterator<Item = T>,
    ) -> Self {
        let values: Vec<T> = values.into_iter().collect();
        let added = match &mut self.bound {
            #[cfg(feature = "postgres")]
            Bound::Postgres((_, runs)) => runs.iter_mut().try_for_each(|arguments| arguments.add(&values)),
            #[cfg(feature = "sqlite")]
            Bound::Sqlite((_, runs)) => {
                runs.resize(values.len(), runs.first().cloned().unwrap_or_default());
                runs.iter_mut().zip(values).try_for_each(|(arguments, value)| arguments.add(value))
            }
        };
        self.unencodable = self.unencodable.or(added.err());
        self
    }

    /// Hands over each row as it arrives, for as long as `take` asks for more.
    pub(super) async fn each(self, mut take: impl FnMut(Row) -> sqlx::Result<bool>) -> sqlx::Result<()> {
        if let Some(error) = self.unencodable {
            return Err(sqlx::Error::Encode(error));
        }
        let sql = std::sync::Arc::<str>::from(self.sql);
        within(self.deadline, async {
            each_driver!(Bound, self.bound, |(connection, runs)| {
                for arguments in runs {
                    let sql = AssertSqlSafe(sql.clone());
                    let mut rows = if self.prepared {
                        sqlx::query_with(sql, arguments).fetch(&mut *connection)
                    } else {
                        sqlx::raw_sql(sql).fetch(&mut *connection)
                    };
                    while let Some(row) = rows.try_next().await? {
                        if !take(Row(same!(AnyRow)(row)))? {
                            return Ok(());
                        }
                    }
                }
                Ok(())
            })
        })
        .await
    }

    pub(super) async fn all<T>(self, read: impl Fn(&Row) -> sqlx::Result<T>) -> sqlx::Result<Vec<T>> {
        let mut all = Vec::new();
        self.each(|row| {
            all.push(read(&row)?);
            Ok(true)
        })
        .await?;
        Ok(all)
    }

    pub(super) async fn optional<T>(self, read: impl Fn(&Row) -> sqlx::Result<T>) -> sqlx::Result<Option<T>> {
        Ok(self.all(read).await?.pop())
    }

    pub(super) async fn one<T>(self, read: impl Fn(&Row) -> sqlx::Result<T>) -> sqlx::Result<T> {
        self.optional(read).await?.ok_or(sqlx::Error::RowNotFound)
    }

    /// Of a statement that gives one column.
    pub(super) async fn values<T: for<'r> FromPostgres<'r> + for<'r> FromSqlite<'r>>(
        self,
    ) -> sqlx::Result<Vec<T>> {
        self.all(|row| row.at(0)).await
    }

    pub(super) async fn value<T: for<'r> FromPostgres<'r> + for<'r> FromSqlite<'r>>(self) -> sqlx::Result<T> {
        self.one(|row| row.at(0)).await
    }

    pub(super) async fn optional_value<T: for<'r> FromPostgres<'r> + for<'r> FromSqlite<'r>>(
        self,
    ) -> sqlx::Result<Option<T>> {
        Ok(self.values().await?.pop())
    }

    /// How many rows the statement returns.
    pub(super) async fn count(self) -> sqlx::Result<usize> {
        Ok(self.all(|_| Ok(())).await?.len())
    }

    pub(super) async fn run(self) -> sqlx::Result<()> {
        self.each(|_| Ok(true)).await
    }
}

/// A row of either driver.
pub(super) struct Row(pub(super) AnyRow);

impl Row {
    /// The statements are ours and so are the tables, so the column's type is not checked again.
    pub(super) fn get<'r, T: FromPostgres<'r> + FromSqlite<'r>>(&'r self, column: &str) -> sqlx::Result<T> {
        each_driver!(AnyRow, &self.0, |row| row.try_get_unchecked(column))
    }

    /// By its place: for a statement that gives one column, and for the log's rows, where names would cost a relay 3%.
    pub(super) fn at<'r, T: FromPostgres<'r> + FromSqlite<'r>>(&'r self, column: usize) -> sqlx::Result<T> {
        each_driver!(AnyRow, &self.0, |row| row.try_get_unchecked(column))
    }

    /// From text.
    pub(super) fn json<T: serde::de::DeserializeOwned>(&self, column: &str) -> sqlx::Result<T> {
        serde_json::from_str(self.get(column)?).map_err(|error| sqlx::Error::Decode(error.into()))
    }
}

/// Gives up on a server that has fallen silent.
pub(super) async fn within<T>(
    deadline: Option<Duration>,
    work: impl Future<Output = sqlx::Result<T>>,
) -> sqlx::Result<T> {
    let Some(deadline) = deadline else { return work.await };
    let silent = |_| io::Error::new(io::ErrorKind::TimedOut, "the database did not answer");
    tokio::time::timeout(deadline, work).await.map_err(silent)?
}
