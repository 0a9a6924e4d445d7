//! One thread stays in the machine's network, since none can return there from a user namespace.

use std::io;
use std::sync::OnceLock;

use tokio::runtime::{Builder, Handle};
use tokio_util::task::AbortOnDropHandle;

static OUTSIDE: OnceLock<Handle> = OnceLock::new();

pub fn leave_a_thread_behind() -> io::Result<()> {
    let runtime = Builder::new_current_thread().enable_all().build()?;
    OUTSIDE.get_or_init(|| runtime.handle().clone());
    std::thread::Builder::new().name("outside".into()).spawn(move || runtime.block_on(std::future::pending::<()>()))?;
    Ok(())
}

/// Runs `work` in the machine's own network, where its sockets then stay.
pub async fn outside<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> T {
    let Some(runtime) = OUTSIDE.get() else { return work.await };
    let done = AbortOnDropHandle::new(runtime.spawn(work)).await;
    done.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
}
