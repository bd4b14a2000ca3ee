//! Integers of any width up to 64 bits, packed without gaps, lowest bit first.

pub trait Word: Copy + Into<u64> {
    fn truncate(value: u64) -> Self;
}

macro_rules! words {
    ($($word:ty),+) => {$(
        impl Word for $word {
            fn truncate(value: u64) -> Self {
                value as Self
            }
        }
    )+};
}
words!(u8, u16, u32, u64);

fn mask(count: usize, width: usize, bytes: usize) -> u64 {
    assert!((1..=64).contains(&width) && bytes == (count * width).div_ceil(8), "the sizes differ");
    u64::MAX >> (64 - width)
}

/// Keeps the low `width` bits of each value.
pub fn pack<T: Word>(values: &[T], width: usize, out: &mut [u8]) {
    let mask = mask(values.len(), width, out.len());
    let (mut pending, mut filled, mut written) = (0u64, 0, 0);
    for &value in values {
        let value = value.into() & mask;
        pending |= value << filled;
        filled += width;
        if filled >= 64 {
            out[written..written + 8].copy_from_slice(&pending.to_le_bytes());
            (written, filled) = (written + 8, filled - 64);
            pending = (value >> 1) >> (width - filled - 1);
        }
    }
    let rest = &mut out[written..];
    rest.copy_from_slice(&pending.to_le_bytes()[..rest.len()]);
}

pub fn unpack<T: Word>(bytes: &[u8], width: usize, out: &mut [T]) {
    assert!(width <= 8 * size_of::<T>(), "the words are too narrow");
    let mask = mask(out.len(), width, bytes.len());
    for (index, value) in out.iter_mut().enumerate() {
        let (rest, shift) = (&bytes[index * width / 8..], index * width % 8);
        let word = match rest.first_chunk() {
            Some(&word) if width <= 56 => u64::from_le_bytes(word) >> shift,
            _ => {
                let (mut word, length) = ([0; 16], rest.len().min(9));
                word[..length].copy_from_slice(&rest[..length]);
                (u128::from_le_bytes(word) >> shift) as u64
            }
        };
        *value = T::truncate(word & mask);
    }
}
