//! Runs the user's code so that neither a hang nor a panic gets further.

use std::{any::Any, panic::AssertUnwindSafe, time::Duration};

use futures_util::FutureExt as _;

use super::{HandlerError, HandlerResult};

/// Also says whether the call was cut short. The time counts from now, not from the first poll.
pub(crate) fn guarded<T>(
    who: &'static str,
    timeout: Duration,
    call: impl Future<Output = HandlerResult<T>>,
) -> impl Future<Output = (HandlerResult<T>, bool)> {
    guard(who, timeout, call, HandlerError::from)
}

/// For a publisher, whose timeout is no fault of the record.
pub(crate) fn guarded_send<T>(
    timeout: Duration,
    call: impl Future<Output = HandlerResult<T>>,
) -> impl Future<Output = HandlerResult<T>> {
    guard("the publisher", timeout, call, HandlerError::transient).map(|(result, _)| result)
}

fn guard<T>(
    who: &'static str,
    timeout: Duration,
    call: impl Future<Output = HandlerResult<T>>,
    timed_out: fn(String) -> HandlerError,
) -> impl Future<Output = (HandlerResult<T>, bool)> {
    tokio::time::timeout(timeout, AssertUnwindSafe(call).catch_unwind()).map(move |ended| match ended {
        Ok(Ok(result)) => (result, false),
        Ok(Err(panic)) => (Err(format!("{who} panicked: {}", panic_message(&*panic)).into()), true),
        Err(_) => (Err(timed_out(format!("{who} timed out after {timeout:?}"))), true),
    })
}

pub(crate) fn panic_message(panic: &(dyn Any + Send)) -> &str {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    text.or_else(|| panic.downcast_ref::<&str>().copied()).unwrap_or("(no message)")
}
