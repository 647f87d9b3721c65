//! The line that declares a set of handlers.

use super::{Handlers, declaration::Declared};
use crate::Database;

/// Declares a set of handlers, with the state and the database that they share.
///
/// ```
/// # #[derive(Clone)] pub struct App;
/// omnibox::handlers!(state = App, database = sqlx::Postgres);
///
/// # fn main() {
/// let billing: omnibox::Handlers<App, sqlx::Postgres> = handlers();
/// # }
/// ```
///
/// Every [`#[event_handler]`](crate::event_handler) in the same module joins the set, as does one in a child
/// module that has `use super::*`. The function `handlers()` returns them all. Without `state`, it is `()`.
///
/// A set with a `name` is a type. A handler anywhere in the crate joins it with `set = Billing`, and one
/// module can hold several:
///
/// ```
/// omnibox::handlers!(name = pub Billing, database = sqlx::Postgres);
/// omnibox::handlers!(name = Shipping, database = sqlx::Postgres);
///
/// # fn main() {
/// let (billing, shipping) = (Billing::handlers(), Shipping::handlers());
/// # }
/// ```
#[macro_export]
macro_rules! handlers {
    ($($arguments:tt)*) => {
        $crate::__mount_handlers! { [] [] [] $($arguments)* }
    };
}

/// Sorts the arguments of [`handlers!`] into `[name] [state] [database]`, then declares the set.
#[doc(hidden)]
#[macro_export]
macro_rules! __mount_handlers {
    ([] $state:tt $database:tt name = $vis:vis $name:ident $(, $($rest:tt)*)?) => {
        $crate::__mount_handlers! { [$vis $name] $state $database $($($rest)*)? }
    };
    ($name:tt [] $database:tt state = $state:ty $(, $($rest:tt)*)?) => {
        $crate::__mount_handlers! { $name [$state] $database $($($rest)*)? }
    };
    ($name:tt $state:tt [] database = $database:ty $(, $($rest:tt)*)?) => {
        $crate::__mount_handlers! { $name $state [$database] $($($rest)*)? }
    };
    ($name:tt [] [$database:ty]) => {
        $crate::__mount_handlers! { $name [()] [$database] }
    };
    ([] [$state:ty] [$database:ty]) => {
        $crate::__mount_handlers! { [HandlersOfThisModule] [$state] [$database] }

        // A handler whose module lacks the line reports that it cannot find this name.
        #[allow(non_camel_case_types)]
        type add_the_omnibox_handlers_macro_or_use_super_star = HandlersOfThisModule;

        /// The event handlers of this module.
        #[allow(private_interfaces, unreachable_pub)]
        pub fn handlers() -> $crate::Handlers<$state, $database> {
            add_the_omnibox_handlers_macro_or_use_super_star::handlers()
        }
    };
    ([$vis:vis $name:ident] [$state:ty] [$database:ty]) => {
        /// A set of event handlers.
        $vis struct $name {
            #[doc(hidden)]
            $vis declared: &'static $crate::__private::Declared<Self>,
        }

        impl $name {
            /// The handlers in this set.
            $vis fn handlers() -> $crate::Handlers<$state, $database> {
                $crate::__private::mount::<Self>()
            }
        }

        impl $crate::__private::HandlerSet for $name {
            type State = $state;
            type Database = $database;

            fn declared(&self) -> &'static $crate::__private::Declared<Self> {
                self.declared
            }
        }

        $crate::__private::collect_handlers!($name);
    };
    ($($wrong:tt)*) => {
        ::core::compile_error!(
            "write `omnibox::handlers!(database = sqlx::Postgres)`, and if you need them `state = App` and `name = Billing`, each once"
        );
    };
}

/// The type that [`handlers!`] declares. Each value is one handler's entry in its registry.
///
/// The type is local to the user's crate: naming it links that crate, and duplicate routes conflict on it.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a set of handlers",
    note = "declare one with `omnibox::handlers!(name = Billing, ..)`"
)]
pub trait HandlerSet: inventory::Collect {
    /// What `State<_>` holds.
    type State: Clone + Send + Sync + 'static;
    /// Whose transactions the handlers take.
    type Database: Database;

    /// The handler that this entry stands for.
    fn declared(&self) -> &'static Declared<Self>;
}

/// Every handler that joined `H`.
#[track_caller]
pub fn mount<H: HandlerSet>() -> Handlers<H::State, H::Database> {
    let mut handlers = Handlers::new();
    handlers.routes.extend(inventory::iter::<H>().map(|entry| entry.declared().route()));
    handlers
}
