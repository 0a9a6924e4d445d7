//! Fills a ClusterRole that has an `aggregationRule` with the rules of the roles that it selects.

use std::collections::BTreeSet;

use muster_model::{Change, Controller, Key, Plan, Ref, Resource, Selector, World};
use serde::Deserialize;
use serde_json::{Value, json};

pub(crate) struct Aggregation;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Aggregating {
    aggregation_rule: Option<Rule>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Rule {
    cluster_role_selectors: Vec<Selector>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Granting {
    rules: Option<Vec<Value>>,
}

fn selectors(role: &Ref) -> Option<&[Selector]> {
    role.view::<Aggregating>().aggregation_rule.as_ref().map(|rule| rule.cluster_role_selectors.as_slice())
}

fn rules(role: &Ref) -> Vec<Value> {
    role.parse::<Granting>().rules.unwrap_or_default()
}

/// The plain roles that `role` draws on, at any depth. Going by those alone, roles that select each other still lose a
/// rule when its source does.
fn sources<'a>(role: &'a Ref, world: &World<'a>) -> Vec<&'a Ref> {
    let (mut seen, mut frontier, mut plain) = (BTreeSet::from([role.name()]), vec![role], Vec::new());
    while let Some(role) = frontier.pop() {
        let Some(selectors) = selectors(role) else {
            plain.push(role);
            continue;
        };
        let selected = selectors.iter().flat_map(|selector| world.state.select(Resource::ClusterRoles, "", selector));
        frontier.extend(selected.filter(|source| seen.insert(source.name())));
    }
    plain
}

impl Controller for Aggregation {
    fn name(&self) -> &'static str {
        "clusterrole-aggregation-controller"
    }

    fn notice(&mut self, change: &Change, _: &World, wake: &mut Vec<Key>) {
        if *change.resource() == Resource::ClusterRoles {
            wake.push(Key::new(Resource::ClusterRoles, "", ""));
        }
    }

    fn plan(&mut self, _: &Key, world: &World) -> Plan {
        let mut plan = Plan::default();
        for role in world.state.all(Resource::ClusterRoles).filter(|role| selectors(role).is_some()) {
            let mut wanted = Vec::new();
            for rule in sources(role, world).into_iter().flat_map(rules) {
                if !wanted.contains(&rule) {
                    wanted.push(rule);
                }
            }
            if wanted != rules(role) {
                plan.patch(role, json!({"rules": wanted}));
            }
        }
        plan
    }
}
