//! The steps of a release, and the pods and traffic that they add up to. Blue/green is a canary of three steps.

use muster_model::{IntOrString, Text, name_suffix, stable_hash};
use muster_services::split::{Group, Match, Split};

use crate::policy::{Pause, Spec, Status, Step};

pub struct Course {
    /// The last one is the full switch.
    pub steps: Vec<Step>,
    /// No step speaks of traffic, so it follows the number of pods.
    follows_pods: bool,
}

#[derive(Default)]
pub struct Exposure<'a> {
    pub pods: i64,
    pub weight: u32,
    matching: Option<&'a Step>,
}

impl Exposure<'_> {
    pub fn has_traffic(&self) -> bool {
        self.weight > 0 || self.matching.is_some()
    }
}

impl Step {
    fn matches(&self) -> bool {
        self.header.is_some() || self.cookie.is_some()
    }
}

impl Course {
    pub fn of(spec: &Spec) -> Self {
        let full = |weight| Step { replicas: Some(IntOrString::String("100%".into())), weight, ..Step::default() };
        let mut steps = match &spec.blue_green {
            Some(own) => {
                vec![
                    full(Some(0)),
                    Step { pause: Some(Pause { seconds: own.auto_promote_seconds }), ..Step::default() },
                ]
            }
            None => spec.canary.steps.clone(),
        };
        let follows_pods = steps.iter().all(|step| step.weight.is_none() && !step.matches());
        steps.push(full(Some(100)));
        Self { steps, follows_pods }
    }

    pub fn last(&self) -> usize {
        self.steps.len() - 1
    }

    pub fn digest(&self) -> Text {
        name_suffix(stable_hash(serde_json::json!(self.steps).to_string()), 8).into()
    }

    /// After the first `count` steps. With 10 replicas, `replicas: 3` and then `weight: 5` keep 3 pods, and a later
    /// `weight: 45` makes them 5.
    pub fn exposure(&self, count: usize, replicas: i64) -> Exposure<'_> {
        let (mut exposure, mut asked) = (Exposure::default(), 0);
        for step in self.steps.iter().take(count).filter(|step| step.pause.is_none()) {
            exposure.weight = step.weight.unwrap_or(exposure.weight).min(100);
            exposure.matching = Some(step).filter(|step| step.matches()).or(exposure.matching);
            asked = step.replicas.as_ref().map_or(asked, |amount| amount.of_rounded_up(replicas));
            let for_weight =
                if step.replicas.is_some() { 0 } else { (i64::from(exposure.weight) * replicas + 99) / 100 };
            exposure.pods = if replicas == 0 { 0 } else { asked.max(for_weight).clamp(1, i32::MAX.into()) };
        }
        if count > self.last() {
            exposure.matching = None;
        } else if self.follows_pods && exposure.pods > 0 {
            // 1 new pod beside 4 stable ones gets 20%.
            exposure.weight = (100 * exposure.pods / (exposure.pods + replicas)).max(1) as u32;
        }
        exposure
    }

    /// What the nodes should route, as far as the release has come.
    pub fn routed(&self, status: &Status, replicas: i64) -> Exposure<'_> {
        self.exposure(status.candidate().map_or(0, |release| release.routed_steps), replicas)
    }

    pub fn splits(&self, spec: &Spec, status: &Status, replicas: i64) -> Vec<Split> {
        let exposure = self.routed(status, replicas);
        let group = |hash: &Text, weight| Group { pod_template_hash: hash.clone(), weight };
        let new = status.candidate().filter(|_| exposure.pods > 0).map_or(&status.stable, |new| &new.pod_template_hash);
        let main = spec.service.iter().map(|name| Split {
            name: name.clone(),
            groups: [group(&status.stable, 100 - exposure.weight)]
                .into_iter()
                .chain(exposure.has_traffic().then(|| group(new, exposure.weight)))
                .collect(),
            matched: exposure.matching.map(|step| Match {
                header: step.header.clone(),
                cookie: step.cookie.clone(),
                pod_template_hash: new.clone(),
            }),
        });
        let preview = |name: &Text| Split { name: name.clone(), groups: vec![group(new, 100)], matched: None };
        main.chain(spec.preview_service().map(preview)).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn walk(steps: Value, replicas: i64) -> Vec<(i64, u32)> {
        let course = Course::of(&serde_json::from_value(json!({"canary": {"steps": steps}})).unwrap());
        (1..=course.steps.len()).map(|count| course.exposure(count, replicas)).map(|it| (it.pods, it.weight)).collect()
    }

    #[test]
    fn the_worked_cases_hold() {
        let steps = json!([{"replicas": 3}, {"weight": 5}, {"pause": {}}, {"weight": 45}]);
        assert_eq!(walk(steps, 10), [(3, 0), (3, 5), (3, 5), (5, 45), (10, 100)]);
        assert_eq!(walk(json!([{"replicas": 1}, {"replicas": "60%"}]), 4), [(1, 20), (3, 42), (4, 100)]);
        assert_eq!(walk(json!([{"pause": {}}, {"replicas": 1, "weight": 90}]), 4), [(0, 0), (1, 90), (4, 100)]);
    }
}
