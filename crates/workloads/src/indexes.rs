//! A set of a Job's completion indexes or a StatefulSet's ordinals, written as `1,3-5,7`.

use std::fmt::{self, Display};
use std::ops::Range;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Sorted runs that neither overlap nor touch.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Indexes(Vec<Range<i64>>);

impl Indexes {
    /// Skips what it cannot read.
    pub fn parse(text: &str) -> Self {
        let run = |run: &str| {
            let (first, last) = run.split_once('-').unwrap_or((run, run));
            Some(first.parse::<i32>().ok()?.into()..i64::from(last.parse::<i32>().ok()?) + 1)
        };
        Self::merged(text.split(',').filter_map(run).collect())
    }

    fn merged(mut runs: Vec<Range<i64>>) -> Self {
        runs.retain(|run| !run.is_empty());
        runs.sort_by_key(|run| run.start);
        runs.dedup_by(|next, run| {
            let joins = next.start <= run.end;
            if joins {
                run.end = run.end.max(next.end);
            }
            joins
        });
        Self(runs)
    }

    pub fn with(&self, indexes: impl IntoIterator<Item = i64>) -> Self {
        Self::merged(self.0.iter().cloned().chain(indexes.into_iter().map(|index| index..index + 1)).collect())
    }

    pub fn without(&self, index: i64) -> Self {
        let parts = |run: &Range<i64>| [run.start..run.end.min(index), run.start.max(index + 1)..run.end];
        Self::merged(self.0.iter().flat_map(parts).collect())
    }

    pub fn union(&self, other: &Self) -> Self {
        Self::merged([self.0.as_slice(), &other.0].concat())
    }

    pub fn below(&self, end: i64) -> Self {
        Self::merged(self.0.iter().map(|run| run.start..run.end.min(end)).collect())
    }

    pub fn count(&self) -> i64 {
        self.0.iter().map(|run| run.end - run.start).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, index: i64) -> bool {
        self.0.get(self.0.partition_point(|run| run.end <= index)).is_some_and(|run| run.contains(&index))
    }

    /// The indexes in `range` that are not here, lowest first.
    pub fn gaps(&self, range: Range<i64>) -> impl Iterator<Item = i64> {
        let starts = [range.start].into_iter().chain(self.0.iter().map(|run| run.end));
        let ends = self.0.iter().map(|run| run.start).chain([range.end]);
        starts.zip(ends).flat_map(move |(start, end)| start.max(range.start)..end.min(range.end))
    }
}

impl Display for Indexes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let runs = self.0.iter().map(|run| match run.end - run.start {
            1 => run.start.to_string(),
            2 => format!("{},{}", run.start, run.end - 1),
            _ => format!("{}-{}", run.start, run.end - 1),
        });
        f.write_str(&runs.collect::<Vec<_>>().join(","))
    }
}

impl Serialize for Indexes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Indexes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self::parse(&String::deserialize(deserializer)?))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn is_written_as_runs_and_survives_nonsense() {
        assert_eq!(Indexes::default().with([7, 1, 4, 3, 5, 9, 10]).to_string(), "1,3-5,7,9,10");
        assert_eq!(Indexes::parse("x,9-2,-1,,4-6,0-4,99999999999").to_string(), "0-6");
    }

    #[test]
    fn agrees_with_a_plain_set() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let plain: BTreeSet<i64> = (0..rng.usize(..30)).map(|_| rng.i64(0..30)).collect();
            let (indexes, end) = (Indexes::default().with(plain.iter().copied()), rng.i64(0..35));
            assert_eq!(Indexes::parse(&indexes.to_string()), indexes);
            let start = rng.i64(0..35);
            assert!(indexes.gaps(start..end).eq((start..end).filter(|index| !plain.contains(index))));
            assert_eq!(indexes.without(end), Indexes::default().with(plain.iter().copied().filter(|own| *own != end)));
            assert!((0..35).all(|index| indexes.contains(index) == plain.contains(&index)));
            assert_eq!(indexes.below(end).count() as usize, plain.range(..end).count());
        }
    }
}
