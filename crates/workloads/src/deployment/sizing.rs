//! How large each of a Deployment's ReplicaSets should be next. Arithmetic only.

use std::cmp::Reverse;

use muster_model::IntOrString;

/// How far a rollout may go above and below its replicas, in pods.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Budget {
    pub replicas: i64,
    pub surge: i64,
    pub unavailable: i64,
}

impl Budget {
    /// 6 replicas at 25%: surge rounds up to 2, unavailability down to 1. At most 8 pods, at least 5 available.
    pub fn rolling(replicas: i64, max_surge: &IntOrString, max_unavailable: &IntOrString) -> Self {
        let surge = max_surge.of_rounded_up(replicas).min(i32::MAX.into());
        // With neither a pod to add nor one to spare, nothing could move.
        let unavailable = max_unavailable.of_rounded_down(replicas).max(i64::from(surge == 0));
        Self { replicas, surge, unavailable: unavailable.min(replicas) }
    }

    pub fn exact(replicas: i64) -> Self {
        Self { replicas, surge: 0, unavailable: 0 }
    }

    pub fn ceiling(self) -> i64 {
        if self.replicas == 0 { 0 } else { self.replicas + self.surge }
    }

    pub fn floor(self) -> i64 {
        self.replicas - self.unavailable
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Set {
    pub size: i64,
    /// Its active pods; more than `size` while it shrinks in steps.
    pub pods: i64,
    /// Never more than `size`.
    pub available: i64,
    /// Whether any pod may still be running, terminating ones included.
    pub occupied: bool,
    /// The budget's ceiling when the size was last set; 0 if unknown.
    pub sized_under: i64,
}

/// In every function here `sets` is ordered from the oldest revision to the newest, and so are the sizes returned.
fn sizes(sets: &[Set]) -> Vec<i64> {
    sets.iter().map(|set| set.size).collect()
}

/// One step of a rolling update towards the last set: grow it if there is room, or else shrink the others.
pub fn roll(budget: Budget, sets: &[Set]) -> Vec<i64> {
    let mut sizes = sizes(sets);
    let Some((new, old)) = sets.split_last() else { return sizes };
    let old_pods: i64 = old.iter().map(|set| set.size.max(set.pods)).sum();
    let grown = new.size.max(budget.ceiling() - old_pods).min(budget.replicas);
    if grown != new.size {
        sizes[old.len()] = grown;
        return sizes;
    }
    // 10 replicas with a floor of 8, 8 old pods of which 3 are broken, 2 of 5 new ones available: 8 + 2 - 8 = 2 old
    // pods may go. The broken ones go first, which costs no availability.
    let mut spare = old.iter().map(|set| set.size).sum::<i64>() + new.available - budget.floor();
    for only_unavailable in [true, false] {
        for (size, set) in sizes.iter_mut().zip(old) {
            let cut = spare.min(if only_unavailable { set.size - set.available } else { *size }).max(0);
            *size -= cut;
            spare -= cut;
        }
    }
    sizes
}

/// One step of a Recreate update towards the last set.
pub fn recreate(budget: Budget, sets: &[Set]) -> Vec<i64> {
    let Some((new, old)) = sets.split_last() else { return Vec::new() };
    let size = if is_vacated(old) { budget.replicas } else { new.size.min(budget.replicas) };
    old.iter().map(|_| 0).chain([size]).collect()
}

pub fn is_vacated(sets: &[Set]) -> bool {
    sets.iter().all(|set| set.size == 0 && !set.occupied)
}

/// Follows the number of replicas without advancing the rollout.
pub fn rescale(budget: Budget, sets: &[Set]) -> Vec<i64> {
    let mut sizes = sizes(sets);
    let active: Vec<usize> = (0..sets.len()).filter(|index| sets[*index].size > 0).collect();
    match (active.as_slice(), sets.split_last()) {
        (_, None) => {}
        ([], Some((_, old))) => sizes[old.len()] = budget.replicas,
        ([only], _) => sizes[*only] = budget.replicas,
        (_, Some((new, old))) if new.size == budget.replicas && new.available == new.size => sizes[..old.len()].fill(0),
        _ => share(budget.ceiling(), sets, active, &mut sizes),
    }
    sizes
}

/// As [`rescale`], for a Recreate Deployment: no set grows while another has pods.
pub fn rescale_alone(budget: Budget, sets: &[Set]) -> Vec<i64> {
    let mut sizes = rescale(budget, sets);
    for (index, size) in sizes.iter_mut().enumerate() {
        if !(is_vacated(&sets[..index]) && is_vacated(&sets[index + 1..])) {
            *size = sets[index].size.min(*size);
        }
    }
    sizes
}

/// Sets of 6 and 4 sized under a ceiling of 10 become 12 and 8 under one of 20. What rounding leaves over goes to the
/// largest; among equals, the newest grows first and the oldest shrinks first.
fn share(ceiling: i64, sets: &[Set], mut active: Vec<usize>, sizes: &mut [i64]) {
    let total: i64 = sizes.iter().sum();
    let mut left = ceiling - total;
    let growing = left > 0;
    if growing {
        active.reverse();
    }
    active.sort_by_key(|index| Reverse(sets[*index].size));
    for &index in &active {
        let Set { size, sized_under, .. } = sets[index];
        let before = if sized_under > 0 { sized_under } else { total };
        let change = (size as f64 * ceiling as f64 / before as f64).round() as i64 - size;
        let change = if growing { change.clamp(0, left) } else { change.clamp(left, 0) };
        sizes[index] += change;
        left -= change;
    }
    for index in active {
        let change = left.max(-sizes[index]);
        sizes[index] += change;
        left -= change;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn percent(amount: u32) -> IntOrString {
        IntOrString::String(format!("{amount}%").into())
    }

    fn set(size: i64, available: i64, sized_under: i64) -> Set {
        Set { size, pods: size, available, occupied: size > 0, sized_under }
    }

    #[test]
    fn the_worked_cases_hold() {
        let budget = Budget::rolling(6, &percent(25), &percent(25));
        assert_eq!((budget.ceiling(), budget.floor()), (8, 5));
        assert_eq!(Budget::rolling(3, &percent(0), &percent(10)).floor(), 2);
        let budget = Budget { replicas: 10, surge: 3, unavailable: 2 };
        assert_eq!(roll(budget, &[set(8, 5, 13), set(5, 2, 13)]), [6, 5]);
        assert_eq!(
            rescale(Budget { replicas: 18, surge: 2, unavailable: 2 }, &[set(6, 6, 10), set(4, 0, 10)]),
            [12, 8]
        );
    }

    #[test]
    fn a_rollout_from_any_state_keeps_its_budget_and_ends() {
        let mut rng = fastrand::Rng::with_seed(4);
        for _ in 0..3000 {
            let budget = Budget::rolling(rng.i64(0..40), &percent(rng.u32(..120)), &percent(rng.u32(..=100)));
            let draw = |rng: &mut fastrand::Rng| {
                let size = rng.i64(0..20);
                set(size, rng.i64(0..=size), rng.i64(0..40))
            };
            let mut sets: Vec<Set> = (0..rng.usize(1..5)).map(|_| draw(&mut rng)).collect();
            let rescaled = rescale(budget, &sets);
            assert!(rescaled.iter().all(|size| *size >= 0), "{budget:?} {sets:?}");
            assert!((budget.replicas..=budget.ceiling()).contains(&rescaled.iter().sum()), "{budget:?} {sets:?}");

            let total = |sets: &[Set], count: fn(&Set) -> i64| sets.iter().map(count).sum::<i64>();
            for _ in 0..200 {
                let resized = |(old, size): (&Set, i64)| set(size, old.available.min(size), 0);
                let next: Vec<Set> = sets.iter().zip(roll(budget, &sets)).map(resized).collect();
                assert!(total(&next, |set| set.size) <= budget.ceiling().max(total(&sets, |set| set.size)));
                assert!(total(&next, |set| set.available) >= budget.floor().min(total(&sets, |set| set.available)));
                sets = next;
                sets.last_mut().into_iter().for_each(|new| new.available = new.size.min(new.available + rng.i64(0..3)));
            }
            assert_eq!((sets[sets.len() - 1].size, total(&sets, |set| set.size)), (budget.replicas, budget.replicas));
        }
    }
}
