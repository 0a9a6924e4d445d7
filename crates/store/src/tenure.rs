use tokio::sync::watch;
use tokio::time::Instant;

/// Whether this process is the only one that can write the store. Only then is its state the latest.
#[derive(Clone, Default)]
pub struct Tenure(Option<watch::Receiver<Option<Instant>>>);

impl Tenure {
    /// `sure_until` moves on with each renewal, and turns `None` for good. The default tenure never ends.
    pub fn leased(sure_until: watch::Receiver<Option<Instant>>) -> Self {
        Self(Some(sure_until))
    }

    /// True if no other server has been active at some moment since the call. While that is in doubt, it waits.
    pub async fn confirm(&self) -> bool {
        let Some(mut sure_until) = self.0.clone() else { return true };
        let asked = Instant::now();
        sure_until.wait_for(|until| until.is_none_or(|until| asked < until)).await.is_ok_and(|until| until.is_some())
    }

    pub async fn ended(&self) {
        match self.0.clone() {
            Some(mut sure_until) => _ = sure_until.wait_for(Option::is_none).await,
            None => std::future::pending().await,
        }
    }
}
