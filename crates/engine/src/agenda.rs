use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};
use std::time::Duration;

use muster_model::{Key, Time};

const FIRST_RETRY: Duration = Duration::from_millis(10);
const LONGEST_RETRY: Duration = Duration::from_secs(60);
const USUAL_TASKS: usize = 256;

/// One key of one controller.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Task {
    pub(crate) controller: usize,
    pub(crate) key: Key,
}

/// Timers of one instant go off in the order of their controllers, and then in the order in which they were set.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Timer {
    time: Time,
    controller: usize,
    serial: u64,
}

/// What is to be planned, and when. A task is in each part at most once, so the work that exists bounds it.
#[derive(Default)]
pub(crate) struct Agenda {
    queue: VecDeque<Task>,
    queued: HashSet<Task>,
    /// Tasks that get a turn now, besides their place in the queue.
    pressed: BTreeSet<Task>,
    timers: BTreeMap<Timer, Task>,
    timer_of: HashMap<Task, Timer>,
    timers_set: u64,
    failures: HashMap<Task, u32>,
    /// Waiting for a webhook.
    held: HashSet<Task>,
}

impl Agenda {
    pub fn wake(&mut self, task: Task) {
        if !self.held.contains(&task) && self.queued.insert(task.clone()) {
            self.queue.push_back(task);
        }
    }

    pub fn press(&mut self, task: Task) {
        if !self.held.contains(&task) {
            self.pressed.insert(task);
        }
    }

    pub fn next(&mut self, now: Time) -> Option<Task> {
        if let Some(task) = self.pressed.pop_first() {
            return Some(task);
        }
        while let Some(due) = self.timers.first_entry().filter(|first| first.key().time <= now) {
            let task = due.remove();
            self.timer_of.remove(&task);
            self.wake(task);
        }
        // A task that was pressed may have come to wait for a webhook since it was queued.
        while let Some(task) = self.queue.pop_front() {
            self.queued.remove(&task);
            if !self.held.contains(&task) {
                return Some(task);
            }
        }
        self.shrink();
        None
    }

    /// When there is work next; the epoch if there is some now.
    pub fn next_wake(&self) -> Option<Time> {
        if self.queue.is_empty() { self.timers.keys().next().map(|timer| timer.time) } else { Some(Time::EPOCH) }
    }

    pub fn succeeded(&mut self, task: &Task, wake_at: Option<Time>) {
        self.failures.remove(task);
        self.set_timer(task, wake_at);
    }

    /// Retries after 10 ms, 20 ms, 40 ms and so on up to a minute, or sooner if the plan asked for that.
    pub fn failed(&mut self, task: &Task, wake_at: Option<Time>, now: Time) {
        let failures = self.failures.entry(task.clone()).or_default();
        let retry = now + FIRST_RETRY.saturating_mul(2_u32.saturating_pow(*failures)).min(LONGEST_RETRY);
        *failures = failures.saturating_add(1);
        self.set_timer(task, Some(wake_at.filter(|time| *time > now).map_or(retry, |time| time.min(retry))));
    }

    pub fn hold(&mut self, task: Task) {
        self.held.insert(task);
    }

    pub fn release(&mut self, task: &Task) {
        self.held.remove(task);
    }

    fn set_timer(&mut self, task: &Task, time: Option<Time>) {
        self.timers_set += 1;
        let timer = time.map(|time| Timer { time, controller: task.controller, serial: self.timers_set });
        let old = match timer {
            Some(timer) => self.timer_of.insert(task.clone(), timer),
            None => self.timer_of.remove(task),
        };
        old.map(|old| self.timers.remove(&old));
        self.timers.extend(timer.map(|timer| (timer, task.clone())));
    }

    /// Gives back the room that a burst of work took.
    fn shrink(&mut self) {
        let usual = USUAL_TASKS + 2 * self.timers.len();
        if self.queue.capacity().max(self.timer_of.capacity()) > 4 * usual {
            self.queue.shrink_to(usual);
            self.queued.shrink_to(usual);
            self.timer_of.shrink_to(usual);
            self.failures.shrink_to(usual);
        }
    }
}
