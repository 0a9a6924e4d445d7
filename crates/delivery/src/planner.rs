//! Moves a release on by one stage: a step's pods start, its routing is asked for, every node confirms it, its pause
//! passes, and the checks let the next step begin.

use std::collections::BTreeMap;
use std::time::Duration;

use muster_model::{Plan, Ref, Text, Time, World};
use muster_services::split::{Counts, Routing};

use crate::checks::{self, Verdict};
use crate::command::{Command, Verb};
use crate::course::Course;
use crate::job;
use crate::nodes::Nodes;
use crate::policy::{Policy, Previous, Reason, Release, Served, Spec, Status, Traffic};
use crate::prometheus::{self, Question};
use crate::target::{Standing, Target};

pub struct Planner<'a> {
    policy: &'a Ref,
    spec: &'a Spec,
    course: Course,
    target: &'a Target<'a>,
    nodes: &'a Nodes,
    world: &'a World<'a>,
    status: &'a mut Status,
    plan: &'a mut Plan,
}

impl<'a> Planner<'a> {
    /// Brings `status` up to date, but for the fields that tell users the standing.
    pub fn run(
        policy: &'a Ref,
        target: &'a Target<'a>,
        nodes: &'a Nodes,
        world: &'a World<'a>,
        status: &'a mut Status,
        plan: &'a mut Plan,
    ) -> Standing {
        let spec = &Policy::of(policy).spec;
        let mut planner = Self { policy, spec, course: Course::of(spec), target, nodes, world, status, plan };
        planner.follow_template();
        planner.obey();
        planner.route();
        planner.guard();
        let standing = loop {
            planner.route();
            if let Some(standing) = planner.advance() {
                break standing;
            }
        };
        planner.publish();
        standing
    }

    fn follow_template(&mut self) {
        let (status, now) = (&mut *self.status, self.world.now);
        let latest = self.target.latest.filter(|_| !self.target.is_paused);
        let released = status.release.as_ref().map_or(&status.stable, |release| &release.pod_template_hash);
        if let Some(latest) = latest.filter(|latest| latest != released) {
            status.release = None;
            status
                .previous
                .iter_mut()
                .filter(|old| old.pod_template_hash != latest)
                .for_each(|old| old.kept_until = None);
            if latest != status.stable {
                // No routing names it yet.
                (status.weight, status.step) = (0, String::new());
                self.begin(latest.into());
            }
        } else if let Some(edited) = status.candidate().filter(|it| it.course != self.course.digest()) {
            let hash = edited.pod_template_hash.clone();
            self.begin(hash);
        }

        let is_settled = self.status.candidate().is_none();
        if let Some(old) = self.status.previous.as_mut().filter(|_| is_settled) {
            old.kept_until.take_if(|until| *until <= now || self.target.set(&old.pod_template_hash).is_none());
            old.kept_until.into_iter().for_each(|until| self.plan.wake_by(until));
        }
        self.forget_finished();
    }

    fn forget_finished(&mut self) {
        if self.status.kept().is_none() {
            self.status.release.take_if(|release| release.pod_template_hash == self.status.stable);
        }
    }

    fn begin(&mut self, pod_template_hash: Text) {
        let is_undo = self.status.previous.as_ref().is_some_and(|old| old.pod_template_hash == pod_template_hash);
        // A new serial starts the counts again, and no two releases have the same.
        let id = self.status.serial().saturating_add(1);
        self.status.routing.get_or_insert_default().serial = id;
        let (course, step) = (self.course.digest(), if is_undo { self.course.last() } else { 0 });
        self.status.release = Some(Release { id, pod_template_hash, course, step, is_undo, ..Release::default() });
    }

    fn obey(&mut self) {
        let Some(command) = Command::on(self.policy) else { return };
        let is_open = self.status.candidate().is_some();
        let Some(release) = self.status.release.as_mut().filter(|release| release.id == command.release) else {
            return;
        };
        match command.verb {
            Verb::Abort => self.abort("a user aborted it".into()),
            Verb::EndPause if command.step == release.step => release.approved = true,
            Verb::GoOnWithoutData if command.step == release.step => release.waived = true,
            Verb::SkipSteps if is_open && release.step < self.course.last() => enter(release, self.course.last()),
            _ => {}
        }
    }

    fn abort(&mut self, cause: String) {
        let status = &mut *self.status;
        let Some(release) = status.release.as_mut().filter(|release| release.aborted_because.is_none()) else { return };
        release.aborted_because = Some(cause);
        if let Some(old) = status.previous.take_if(|_| release.pod_template_hash == status.stable) {
            status.stable = old.pod_template_hash;
        }
    }

    /// Asks for the pods and the routing of the current stage, and notes whether the nodes have that routing.
    fn route(&mut self) {
        let services = self.course.splits(self.spec, self.status, self.target.replicas);
        if self.status.routing.as_ref().is_none_or(|routing| routing.services != services) {
            self.status.routing = Some(Routing { serial: self.status.serial().saturating_add(1), services });
        }
        if self.nodes.laggard(self.policy, self.status.serial()).is_none() {
            self.status.confirmed_serial = self.status.serial();
        }
        if let Some(release) = &mut self.status.release {
            release.step = release.step.min(self.course.last());
            release.replicas = self.course.exposure(release.step + 1, self.target.replicas).pods;
        }
    }

    fn counts(&self) -> BTreeMap<Text, Counts> {
        self.nodes.counts(self.policy, self.status.serial())
    }

    /// The revision that an abort would return to.
    fn baseline(&self) -> &str {
        self.status.kept().filter(|_| self.status.candidate().is_none()).unwrap_or(&self.status.stable)
    }

    fn judge_traffic(&self, release: &Release, compares: bool) -> Verdict {
        let counts = self.counts();
        checks::traffic(
            &self.spec.abort_if,
            counts.get(&release.pod_template_hash),
            counts.get(self.baseline()),
            compares,
        )
    }

    fn judge_query(&self) -> Option<Verdict> {
        let query = self.spec.abort_if.prometheus.as_ref()?;
        Some(prometheus::judge(query, self.status.question.as_ref(), self.policy))
    }

    fn judge_job(&self, release: &Release) -> Option<Verdict> {
        self.spec.abort_if.job_fails.as_ref().map(|_| job::judge(self.policy, release, self.world.state))
    }

    /// Aborts as soon as any check fails, at any stage.
    fn guard(&mut self) {
        let Some(release) = self.status.live_release().filter(|release| !release.is_undo) else { return };
        let restarts = self.spec.abort_if.restarts_above.zip(self.target.set(&release.pod_template_hash));
        let verdicts = [
            Some(self.judge_traffic(release, true)),
            restarts.map(|(limit, set)| checks::restarts(limit, set.object, self.world.state)),
            self.judge_query().filter(|_| self.is_question_of(release)),
            self.judge_job(release),
        ];
        if let Some(Verdict::Fail(cause)) = verdicts.into_iter().flatten().max() {
            self.abort(cause);
        }
    }

    /// Whether the question was asked since the release's step came into force.
    fn is_question_of(&self, release: &Release) -> bool {
        self.status.question.as_ref().zip(release.since_micros).is_some_and(|(it, since)| it.asked_at_micros >= since)
    }

    /// Takes one stage and gives `None`, or says what the release waits for.
    fn advance(&mut self) -> Option<Standing> {
        if let Some(node) =
            self.nodes.laggard(self.policy, self.status.serial()).filter(|_| !self.status.is_confirmed())
        {
            return Some((Reason::AwaitingNodes, format!("waiting for node {node} to apply the routing")));
        }
        let problem = self.target.service_problem(self.policy, self.world.state);
        let Some(mut release) = self.status.candidate().cloned() else { return Some(self.at_rest(problem)) };
        let name = self.target.name_of(&release.pod_template_hash);
        if problem.is_some() {
            return problem;
        } else if self.target.is_paused {
            return Some((Reason::DeploymentPaused, "the Deployment is paused".into()));
        } else if self.target.replicas == 0 {
            return Some((Reason::ScaledToZero, format!("{name} is released once the Deployment has replicas")));
        }
        let available = self.target.set(&release.pod_template_hash).map_or(0, |set| set.available);
        let lacks_pods = (available < release.replicas)
            .then(|| (Reason::AwaitingPods, format!("{name} has {available} of {} pods available", release.replicas)));

        if release.routed_steps <= release.step {
            let is_pause = self.course.steps[release.step].pause.is_some();
            if lacks_pods.is_some() && !is_pause {
                return lacks_pods;
            }
            release.routed_steps = release.step + 1;
        } else if let Some(since) = release.since_micros.map(Time::from_unix_micros) {
            let waiting = self.pause(&release, since).or(lacks_pods).or_else(|| self.gate(&release));
            if waiting.is_some() {
                return waiting;
            } else if release.step == self.course.last() {
                self.finish(&release);
                return None;
            }
            let next = release.step + 1;
            enter(&mut release, next);
        } else {
            release.since_micros = Some(self.world.now.unix_micros());
        }
        self.status.release = Some(release);
        None
    }

    fn at_rest(&self, problem: Option<Standing>) -> Standing {
        let stable = self.target.name_of(&self.status.stable);
        if let Some(Release { aborted_because: Some(cause), pod_template_hash, .. }) = &self.status.release {
            let name = self.target.name_of(pod_template_hash);
            return (Reason::Aborted, format!("{name} was aborted, and {stable} has all traffic: {cause}"));
        }
        let kept = self.status.previous.as_ref().and_then(|old| {
            Some(format!("; {} is kept until {}", self.target.name_of(&old.pod_template_hash), old.kept_until?))
        });
        problem.unwrap_or_else(|| (Reason::Stable, format!("{stable} has all traffic{}", kept.unwrap_or_default())))
    }

    fn pause(&mut self, release: &Release, since: Time) -> Option<Standing> {
        let pause = self.course.steps[release.step].pause.filter(|_| !release.approved)?;
        let Some(seconds) = pause.seconds else {
            let command = format!("muster promote deployment/{} -n {}", self.spec.deployment, self.policy.namespace());
            return Some((Reason::AwaitingApproval, format!("waiting for approval: {command}")));
        };
        let end = Some(since.plus_seconds(seconds)).filter(|end| *end > self.world.now)?;
        self.plan.wake_by(end);
        Some((Reason::AwaitingTime, format!("pausing for {seconds} s, until {end}")))
    }

    /// Before the new revision gets more, every check must have passed on what it has.
    fn gate(&self, release: &Release) -> Option<Standing> {
        let next = release.step + 1;
        if release.replicas == 0 || self.course.steps.get(next)?.pause.is_some() {
            return None;
        }
        let exposure = |count| self.course.exposure(count, self.target.replicas);
        // Without live traffic there is nothing to count, but then only a user may order the full switch.
        let counts_matter = exposure(next).has_traffic() || (next == self.course.last() && !release.approved);
        // At 100% the stable revision has no requests, and an earlier step's comparison has to do.
        let compares = exposure(next).weight < 100 || (1..next).all(|count| exposure(count).weight % 100 == 0);
        let query = self.judge_query().map(|verdict| match self.is_question_of(release) {
            true => verdict,
            false => Verdict::NoData("Prometheus".into()),
        });
        let data = [counts_matter.then(|| self.judge_traffic(release, compares)), query];
        match (self.judge_job(release), data.into_iter().flatten().max().filter(|_| !release.waived)) {
            (Some(Verdict::NoData(job) | Verdict::Fail(job)), _) => {
                Some((Reason::AwaitingJob, format!("waiting for {job} to succeed")))
            }
            (_, Some(Verdict::NoData(source) | Verdict::Fail(source))) => {
                Some((Reason::AwaitingData, format!("waiting for {source}")))
            }
            _ => None,
        }
    }

    fn finish(&mut self, release: &Release) {
        let old = std::mem::replace(&mut self.status.stable, release.pod_template_hash.clone());
        let seconds = self.spec.blue_green.as_ref().map_or(0, |own| own.keep_old_seconds);
        // The stored time loses its fraction of a second.
        let kept_until = (seconds > 0).then(|| self.world.now.whole_seconds().plus_seconds(seconds).plus_seconds(1));
        // A revision that was undone earns no short cut back.
        self.status.previous = (!release.is_undo).then_some(Previous { pod_template_hash: old, kept_until });
        kept_until.into_iter().for_each(|until| self.plan.wake_by(until));
        self.forget_finished();
    }

    fn publish(&mut self) {
        if self.status.is_confirmed() {
            let steps = self.course.steps.len();
            let is_through = self.status.release.as_ref().is_none_or(|it| it.pod_template_hash == self.status.stable);
            self.status.weight =
                if is_through { 100 } else { self.course.routed(self.status, self.target.replicas).weight };
            self.status.step = self.status.candidate().map(|it| format!("{}/{steps}", it.step + 1)).unwrap_or_default();
        }
        let in_force = |it: &&Release| it.since_micros.is_some() && it.replicas > 0 && !it.is_undo;
        let checked = self.status.live_release().filter(in_force).cloned();
        self.status.question = checked.as_ref().and_then(|release| self.question(release));
        if let Some((release, spec)) = checked.zip(self.spec.abort_if.job_fails.as_ref())
            && release.step < self.course.last()
        {
            job::ensure(self.policy, &release, spec, self.world.state, self.plan);
        }
        self.publish_counts();
    }

    fn question(&mut self, release: &Release) -> Option<Question> {
        let (check, now) = (self.spec.abort_if.prometheus.as_ref()?, self.world.now);
        let query =
            check.query.replace("$NEW_HASH", &release.pod_template_hash).replace("$STABLE_HASH", self.baseline());
        if let Some(asked) = self.status.question.clone().filter(|it| it.query == query && self.is_question_of(release))
        {
            let due = Time::from_unix_micros(asked.asked_at_micros).plus_seconds(check.interval_seconds.max(1));
            if asked.reading(self.policy).is_none() {
                return Some(asked);
            } else if due > now {
                self.plan.wake_by(due);
                return Some(asked);
            }
        }
        Some(Question { asked_at_micros: now.unix_micros(), query })
    }

    /// For people to read, at most once a second. An aborted release keeps its last counts.
    fn publish_counts(&mut self) {
        let now = self.world.now.whole_seconds();
        if self.status.live_release().is_none() {
            self.status.traffic.take_if(|_| self.status.release.is_none());
            return;
        }
        let served = |(pod_template_hash, counts): (Text, Counts)| Served {
            pod_template_hash,
            requests: counts.requests,
            errors: counts.errors,
            p99_microseconds: counts.latency.p99().unwrap_or_default().as_micros() as u64,
        };
        let revisions: Vec<Served> = self.counts().into_iter().map(served).collect();
        match &self.status.traffic {
            _ if revisions.is_empty() => self.status.traffic = None,
            Some(shown) if shown.revisions == revisions => {}
            Some(shown) if shown.observed_at == now => self.plan.wake_by(now + Duration::from_secs(1)),
            _ => self.status.traffic = Some(Traffic { observed_at: now, revisions }),
        }
    }
}

fn enter(release: &mut Release, step: usize) {
    (release.step, release.since_micros, release.approved, release.waived) = (step, None, false, false);
}
