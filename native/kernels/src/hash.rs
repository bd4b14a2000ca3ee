//! The tweakable correlation-robust hash H(x, i) = AESᵢ(σ(x)) ⊕ σ(x) of Guo, Katz, Wang, Weng and
//! Yu ("Better Concrete Security for Half-Gates Garbling", CRYPTO 2020).
//!
//! The tweak is the cipher's key. An attack speeds up with the number of inputs under one tweak,
//! not with their total, so a tweak serves at most `BATCH` transfers.

use bytemuck::Pod;

use crate::prg::{BATCH, Block, Cipher, xor};

pub struct Hash(Cipher);

impl Hash {
    /// `salt` is public, and differs between connections and between uses.
    pub fn new(salt: [u8; 16], tweak: Block) -> Self {
        Self(Cipher::new(bytemuck::cast(xor(bytemuck::cast(salt), tweak))))
    }

    /// out = H(input ⊕ offset), block by block.
    #[inline(always)]
    pub fn apply(&self, inputs: &[Block], offset: Block, out: &mut [Block]) {
        let sigma = |input: Block| {
            let [low, high] = xor(input, offset);
            [high, low ^ high]
        };
        for (out, &input) in out.iter_mut().zip(inputs) {
            *out = sigma(input);
        }
        self.0.permute(out);
        for (out, &input) in out.iter_mut().zip(inputs) {
            *out = xor(*out, sigma(input));
        }
    }
}

/// Hashes `keys ⊕ offset` to one word in each plane. `first` numbers the first key among all that
/// are hashed with this salt, so that no tweak comes twice.
pub fn fill_pads<T: Pod>(
    salt: [u8; 16],
    first: u64,
    keys: &[Block],
    offset: Block,
    planes: &mut [&mut [T]],
) {
    let words = size_of::<Block>() / size_of::<T>();
    let mut hashed = [[0; 2]; BATCH];
    for (start, keys) in (0..).step_by(BATCH).zip(keys.chunks(BATCH)) {
        let hashed = &mut hashed[..keys.len()];
        for (part, planes) in planes.chunks_mut(words).enumerate() {
            let hash = Hash::new(salt, [first + start as u64, part as u64]);
            dispatch!({
                hash.apply(keys, offset, hashed);
                for (word, plane) in planes.iter_mut().enumerate() {
                    let pads = &mut plane[start..][..keys.len()];
                    for (pad, block) in pads.iter_mut().zip(hashed.iter()) {
                        *pad = bytemuck::cast_slice::<u64, T>(block)[word];
                    }
                }
            });
        }
    }
}
