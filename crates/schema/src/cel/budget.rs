use super::{Datum, Error, Outcome, as_optional, failed};

/// A step is one operator, one turn of a loop, or one value looked at. Kubernetes allows an expression 1,000,000 of its
/// own units, which leave out some of these.
const STEPS_PER_EXPRESSION: usize = 2_000_000;
const STEPS_PER_WRITE: usize = 10_000_000;
const BYTES_PER_STEP: usize = 16;
const MAX_VALUE_DEPTH: usize = 2 * crate::MAX_DEPTH;

/// The work that CEL may still do for one write.
pub struct Budget(usize);

impl Default for Budget {
    fn default() -> Self {
        Self(STEPS_PER_WRITE)
    }
}

impl Budget {
    pub(super) fn for_one_expression(&mut self, run: impl FnOnce(&mut Self) -> Outcome) -> Outcome {
        let share = self.0.min(STEPS_PER_EXPRESSION);
        let mut own = Self(share);
        let outcome = run(&mut own);
        self.0 -= share - own.0;
        outcome
    }

    pub(crate) fn spend(&mut self, steps: usize) -> Outcome<()> {
        let is_affordable = steps <= self.0;
        self.0 = self.0.saturating_sub(steps);
        if is_affordable { Ok(()) } else { Err(Error::TooCostly) }
    }

    pub(crate) fn spend_on_bytes(&mut self, bytes: usize) -> Outcome<()> {
        self.spend(1 + bytes / BYTES_PER_STEP)
    }

    /// Pays for a walk over the whole value, and returns the price.
    pub(super) fn spend_on(&mut self, value: &Datum) -> Outcome<usize> {
        let before = self.0;
        self.walk(value, 0)?;
        Ok(before - self.0)
    }

    fn walk(&mut self, value: &Datum, depth: usize) -> Outcome<()> {
        self.descend(depth)?;
        match value {
            Datum::String(text) => self.spend(text.len() / BYTES_PER_STEP),
            Datum::Bytes(bytes) => self.spend(bytes.len() / BYTES_PER_STEP),
            Datum::List(items) => items.iter().try_for_each(|item| self.walk(item, depth + 1)),
            Datum::Map(map) => map.map.values().try_for_each(|item| self.walk(item, depth + 1)),
            Datum::Function(..) => failed("a type is not a value here"),
            _ => as_optional(value).flatten().map_or(Ok(()), |inner| self.walk(inner, depth + 1)),
        }
    }

    /// Stops at the first difference, and pays only up to there.
    pub(super) fn equal(&mut self, one: &Datum, other: &Datum) -> Outcome<bool> {
        self.equal_at(one, other, 0)
    }

    fn equal_at(&mut self, one: &Datum, other: &Datum, depth: usize) -> Outcome<bool> {
        self.descend(depth)?;
        match (one, other) {
            (Datum::List(one), Datum::List(other)) if one.len() == other.len() => {
                for (one, other) in one.iter().zip(other.iter()) {
                    if !self.equal_at(one, other, depth + 1)? {
                        return Ok(false);
                    }
                }
                Ok(true)
            }
            // All entries are compared, since their order is random and the price must not be.
            (Datum::Map(one), Datum::Map(other)) if one.map.len() == other.map.len() => {
                one.map.iter().try_fold(true, |so_far, (key, own)| match other.map.get(key) {
                    Some(theirs) => Ok(self.equal_at(own, theirs, depth + 1)? && so_far),
                    None => self.spend(1).map(|()| false),
                })
            }
            (Datum::String(text), Datum::String(other)) if text.len() == other.len() => {
                self.spend(text.len() / BYTES_PER_STEP).map(|()| text == other)
            }
            (Datum::Bytes(_), Datum::Bytes(_)) => self.walk(one, depth).map(|()| one == other),
            _ => match (as_optional(one), as_optional(other)) {
                (Some(Some(one)), Some(Some(other))) => self.equal_at(one, other, depth + 1),
                _ => Ok(one == other),
            },
        }
    }

    fn descend(&mut self, depth: usize) -> Outcome<()> {
        if depth > MAX_VALUE_DEPTH { Err(Error::TooCostly) } else { self.spend(1) }
    }
}
