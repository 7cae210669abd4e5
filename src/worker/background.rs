//! Looks at a request that runs beside a stage, without waiting for it.

use futures::FutureExt;
use tokio_util::task::AbortOnDropHandle;

pub fn take_if_finished<T>(request: &mut Option<AbortOnDropHandle<T>>) -> Option<T> {
    let finished = request.take_if(|request| request.is_finished())?;
    let joined = tokio::task::unconstrained(finished).now_or_never().expect("it has finished");
    Some(joined.unwrap_or_else(|panic| std::panic::resume_unwind(panic.into_panic())))
}
