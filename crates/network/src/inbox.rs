//! What waits for the network's thread.

use std::collections::VecDeque;
use std::net::Ipv4Addr;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Instant;

use muster_model::{Change, Ref, State, Text};
use parking_lot::{Condvar, Mutex};
use tokio::sync::oneshot;

use crate::error::Result;

/// Past this many, starting over from the state is cheaper than going through them.
const MOST_CHANGES: usize = 50_000;

pub enum Command {
    Attach {
        pod: Ref,
        namespace: Arc<OwnedFd>,
        done: oneshot::Sender<Result<Ipv4Addr>>,
    },
    Detach(Text),
    /// Answers once all news so far is in force.
    Settle(oneshot::Sender<()>),
    /// Answers `None` if no Service lists the pod, and otherwise whether one still sends to it.
    Withdraw {
        uid: Text,
        done: oneshot::Sender<Option<bool>>,
    },
}

#[derive(Default)]
pub struct News {
    pub state: Option<State>,
    pub changes: Vec<Change>,
    /// Changes were missed.
    pub has_gap: bool,
    /// Someone deleted an nftables table, perhaps muster's.
    pub table_deleted: bool,
}

#[derive(Default)]
struct Contents {
    news: Option<News>,
    /// Each has a pod behind it, which bounds them.
    commands: VecDeque<Command>,
    closed: bool,
}

#[derive(Default)]
pub struct Inbox {
    contents: Mutex<Contents>,
    filled: Condvar,
}

impl Inbox {
    fn change(&self, change: impl FnOnce(&mut Contents)) {
        change(&mut self.contents.lock());
        self.filled.notify_one();
    }

    pub fn tell(&self, add: impl FnOnce(&mut News)) {
        self.change(|contents| {
            let news = contents.news.get_or_insert_default();
            add(news);
            news.has_gap |= news.changes.len() > MOST_CHANGES;
            if news.has_gap {
                news.changes = Vec::new();
            }
        });
    }

    pub fn ask(&self, command: Command) {
        self.change(|contents| contents.commands.extend((!contents.closed).then_some(command)));
    }

    pub fn close(&self) {
        self.change(|contents| contents.closed = true);
    }

    /// Waits for work or the deadline. Gives all news and one command; `None` once it is closed and empty.
    pub fn take(&self, deadline: Option<Instant>) -> Option<(News, Option<Command>)> {
        let mut contents = self.contents.lock();
        let is_quiet =
            |contents: &mut Contents| contents.news.is_none() && contents.commands.is_empty() && !contents.closed;
        match deadline {
            Some(deadline) => _ = self.filled.wait_while_until(&mut contents, is_quiet, deadline),
            None => self.filled.wait_while(&mut contents, is_quiet),
        }
        let command = contents.commands.pop_front();
        (command.is_some() || !contents.closed).then(|| (contents.news.take().unwrap_or_default(), command))
    }
}
