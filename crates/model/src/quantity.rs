use std::cmp::Ordering;
use std::fmt::{self, Display};
use std::hash::{Hash, Hasher};
use std::iter::Sum;
use std::ops::{Add, AddAssign, Mul, Sub, SubAssign};
use std::str::FromStr;

use serde::de::{self, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

const NANO: i128 = 1_000_000_000;
const BINARY: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
/// From 10^-9 upwards, in steps of 10^3.
const DECIMAL: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Notation {
    #[default]
    Decimal,
    Binary,
    Exponent,
}

/// An exact amount such as `250m` or `1.5Gi`, to a billionth. It prints in Kubernetes' canonical form.
#[derive(Clone, Copy, Debug, Default)]
pub struct Quantity {
    nanos: i128,
    notation: Notation,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum QuantityError {
    #[error("quantities must match the regular expression '^([+-]?[0-9.]+)([eEinumkKMGTP]*[-+]?[0-9]*)$'")]
    Malformed,
    #[error("unable to parse quantity's suffix")]
    Suffix,
    #[error("quantities must be less than 1e29")]
    TooLarge,
}

impl Quantity {
    pub const ZERO: Self = Self { nanos: 0, notation: Notation::Decimal };

    pub fn from_units(units: i64) -> Self {
        Self::from_nanos(i128::from(units) * NANO)
    }

    pub fn from_millis(millis: i64) -> Self {
        Self::from_nanos(i128::from(millis) * 1_000_000)
    }

    pub fn from_nanos(nanos: i128) -> Self {
        Self { nanos, notation: Notation::Decimal }
    }

    /// Prints with `Ki`, `Mi` and so on where that is exact.
    pub fn from_bytes(bytes: i64) -> Self {
        Self { notation: Notation::Binary, ..Self::from_units(bytes) }
    }

    pub fn nanos(self) -> i128 {
        self.nanos
    }

    /// Thousandths, rounded away from zero.
    pub fn millis(self) -> i64 {
        self.in_steps_of(1_000_000)
    }

    /// Whole units, rounded away from zero.
    pub fn units(self) -> i64 {
        self.in_steps_of(NANO)
    }

    /// Rounded away from zero to thousandths, as resource lists are.
    pub fn rounded_to_millis(self) -> Self {
        Self { nanos: divide_outwards(self.nanos, 1_000_000).saturating_mul(1_000_000), ..self }
    }

    pub fn is_zero(self) -> bool {
        self.nanos == 0
    }

    fn in_steps_of(self, nanos: i128) -> i64 {
        divide_outwards(self.nanos, nanos).clamp(i64::MIN.into(), i64::MAX.into()) as i64
    }

    /// A sum keeps the notation of its first term that is not zero.
    fn combined(self, other: Self, nanos: i128) -> Self {
        Self { nanos, notation: if self.is_zero() { other.notation } else { self.notation } }
    }
}

fn divide_outwards(amount: i128, divisor: i128) -> i128 {
    amount / divisor + (amount % divisor).signum()
}

/// The notation, power of ten and power of 1024 that a suffix stands for.
fn read_suffix(suffix: &str) -> Result<(Notation, i64, u32), QuantityError> {
    if let Some(index) = DECIMAL.iter().position(|known| *known == suffix) {
        return Ok((Notation::Decimal, 3 * index as i64 - 9, 0));
    }
    if let Some(index) = BINARY.iter().position(|known| *known == suffix) {
        return Ok((Notation::Binary, 0, index as u32));
    }
    if let Some(Ok(exponent)) = suffix.strip_prefix(['e', 'E']).map(str::parse::<i32>) {
        return Ok((Notation::Exponent, exponent.into(), 0));
    }
    let tail = suffix.trim_start_matches(|letter| "eEinumkKMGTP".contains(letter));
    let shaped = tail.strip_prefix(['+', '-']).unwrap_or(tail).bytes().all(|byte| byte.is_ascii_digit());
    Err(if shaped { QuantityError::Suffix } else { QuantityError::Malformed })
}

impl FromStr for Quantity {
    type Err = QuantityError;

    fn from_str(text: &str) -> Result<Self, QuantityError> {
        fn digits(text: &str) -> (&str, &str) {
            text.split_at(text.bytes().take_while(u8::is_ascii_digit).count())
        }
        if text.is_empty() {
            return Err(QuantityError::Malformed);
        }
        let (whole, rest) = digits(text.strip_prefix(['+', '-']).unwrap_or(text));
        let (fraction, suffix) = rest.strip_prefix('.').map_or(("", rest), digits);
        let (notation, ten, binary) = read_suffix(suffix)?;

        // Digits past what 128 bits hold only decide the rounding.
        let (mut mantissa, mut shift, mut inexact) = (0_i128, ten + 9 - fraction.len() as i64, false);
        let room = i128::MAX / 10 / 1024_i128.pow(binary) - 10;
        for digit in whole.bytes().chain(fraction.bytes()).map(|byte| i128::from(byte - b'0')) {
            if mantissa < room {
                mantissa = mantissa * 10 + digit;
            } else {
                shift += 1;
                inexact |= digit != 0;
            }
        }
        let scaled = (mantissa + i128::from(inexact)) * 1024_i128.pow(binary);
        let power = u32::try_from(shift.unsigned_abs()).ok().and_then(|exponent| 10_i128.checked_pow(exponent));
        let nanos = match power {
            _ if scaled == 0 => Some(0),
            Some(power) if shift < 0 => Some(divide_outwards(scaled, power)),
            None if shift < 0 => Some(1),
            power => power.and_then(|power| scaled.checked_mul(power)),
        };
        let nanos = match notation {
            Notation::Binary => nanos.unwrap_or(i128::MAX).min(i128::from(i64::MAX) * NANO),
            _ => nanos.filter(|nanos| *nanos < 10_i128.pow(38)).ok_or(QuantityError::TooLarge)?,
        };
        Ok(Self { nanos: if text.starts_with('-') { -nanos } else { nanos }, notation })
    }
}

impl Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fn reduce(mut amount: i128, base: i128, most: usize) -> (i128, usize) {
            let mut steps = 0;
            while amount % base == 0 && steps < most {
                (amount, steps) = (amount / base, steps + 1);
            }
            (amount, steps)
        }
        if self.is_zero() {
            return f.write_str("0");
        }
        if self.notation == Notation::Binary && self.nanos % NANO == 0 && (self.nanos / NANO).abs() >= 1024 {
            let (amount, steps) = reduce(self.nanos / NANO, 1024, BINARY.len() - 1);
            return write!(f, "{amount}{}", BINARY[steps]);
        }
        let exponent = self.notation == Notation::Exponent;
        match reduce(self.nanos, 1000, if exponent { usize::MAX } else { DECIMAL.len() - 1 }) {
            (amount, steps) if exponent && steps != 3 => write!(f, "{amount}e{}", 3 * steps as i32 - 9),
            (amount, steps) => write!(f, "{amount}{}", DECIMAL[steps]),
        }
    }
}

impl PartialEq for Quantity {
    fn eq(&self, other: &Self) -> bool {
        self.nanos == other.nanos
    }
}

impl Eq for Quantity {}

impl Hash for Quantity {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.nanos.hash(state);
    }
}

impl PartialOrd for Quantity {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Quantity {
    fn cmp(&self, other: &Self) -> Ordering {
        self.nanos.cmp(&other.nanos)
    }
}

impl Add for Quantity {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.combined(other, self.nanos.saturating_add(other.nanos))
    }
}

impl Sub for Quantity {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.combined(other, self.nanos.saturating_sub(other.nanos))
    }
}

impl AddAssign for Quantity {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl SubAssign for Quantity {
    fn sub_assign(&mut self, other: Self) {
        *self = *self - other;
    }
}

impl Mul<i64> for Quantity {
    type Output = Self;

    fn mul(self, factor: i64) -> Self {
        Self { nanos: self.nanos.saturating_mul(factor.into()), ..self }
    }
}

impl Sum for Quantity {
    fn sum<I: Iterator<Item = Self>>(terms: I) -> Self {
        terms.fold(Self::ZERO, Add::add)
    }
}

impl Serialize for Quantity {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(StringOrNumber)
    }
}

struct StringOrNumber;

impl Visitor<'_> for StringOrNumber {
    type Value = Quantity;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a quantity")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Quantity, E> {
        text.trim().parse().map_err(E::custom)
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<Quantity, E> {
        Ok(Quantity::from_units(number))
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<Quantity, E> {
        Ok(Quantity::from_nanos(i128::from(number) * NANO))
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<Quantity, E> {
        self.visit_str(&number.to_string())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prints_the_canonical_form() {
        let cases = "0.5=500m 1000m=1 1024Mi=1Gi 1.5Gi=1536Mi 0.1Ki=102400m 1000=1k 1024=1024 12e6=12e6 1e4=10e3 \
                     1e0=1 0Gi=0 -0.25=-250m +3=3 .5=500m 5.=5 0.0000000001=1n 1e-999=1e-9 1000Ki=1000Ki 0.5Ki=512 \
                     100Ei=9223372036854775807";
        for (text, canonical) in cases.split_whitespace().filter_map(|case| case.split_once('=')) {
            assert_eq!(text.parse::<Quantity>().unwrap().to_string(), canonical, "{text}");
        }
    }

    #[test]
    fn refuses_with_the_cause() {
        use QuantityError::*;
        for (text, error) in
            [("", Malformed), ("junk", Malformed), ("1 Gi", Malformed), ("1K", Suffix), ("1e99", TooLarge)]
        {
            assert_eq!(text.parse::<Quantity>(), Err(error), "{text}");
        }
    }

    #[test]
    fn any_text_is_refused_or_prints_back_to_the_same_amount() {
        let mut rng = fastrand::Rng::with_seed(1);
        let pieces =
            ["0", "1", "9", "1024", "99999999999999999999", ".", "-", "+", "e", "E", "Ki", "Ei", "m", "n", "é"];
        for _ in 0..20_000 {
            let text: String = (0..rng.usize(1..6)).map(|_| pieces[rng.usize(..pieces.len())]).collect();
            if let Ok(quantity) = text.parse::<Quantity>() {
                assert_eq!(quantity.to_string().parse(), Ok(quantity), "{text}");
            }
        }
    }
}
