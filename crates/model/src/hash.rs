use std::hash::{Hash, Hasher};

/// FNV-1a. The standard library's hasher may change between releases, and stored names derive from this one.
struct Fnv(u64);

impl Hasher for Fnv {
    fn write(&mut self, bytes: &[u8]) {
        for byte in bytes {
            self.0 = (self.0 ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3);
        }
    }

    /// FNV's low bits depend only on the input's low bits, so fold the high ones in.
    fn finish(&self) -> u64 {
        let mixed = (self.0 ^ (self.0 >> 32)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        mixed ^ (mixed >> 29)
    }
}

/// The same in every run. Not for secrets, nor where a forced collision would do harm.
pub fn stable_hash(value: impl Hash) -> u64 {
    let mut hasher = Fnv(0xcbf2_9ce4_8422_2325);
    value.hash(&mut hasher);
    hasher.finish()
}

/// Spells `bits` as the end of a generated name. The alphabet has no vowels, so it spells no words.
pub fn name_suffix(mut bits: u64, length: usize) -> String {
    const ALPHABET: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
    let base = ALPHABET.len() as u64;
    let mut next = || {
        let letter = ALPHABET[(bits % base) as usize];
        bits /= base;
        char::from(letter)
    };
    (0..length).map(|_| next()).collect()
}
