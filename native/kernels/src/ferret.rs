//! The local work of Ferret (Yang, Weng, Lan, Zhang and Wang, CCS 2020), with the trees of
//! Half-Tree (Guo and others, EUROCRYPT 2023).
//!
//! In a correlated transfer the sender holds K and the receiver K ⊕ bΔ. The lowest bit of K is 0
//! and that of Δ is 1, so the receiver's lowest bit is its choice b.

use crate::hash::Hash;
use crate::prg::{BATCH, Block, Cipher, xor};

/// Entries of the LPN secret that each output sums.
const LOCALITY: usize = 10;

#[inline(always)]
fn sum(blocks: &[Block]) -> Block {
    blocks.iter().fold([0; 2], |sum, &block| xor(sum, block))
}

fn choice(block: Block) -> usize {
    block[0] as usize & 1
}

/// Doubles the first `width` nodes: x has the children x ⊕ H(x), in its place, and H(x).
#[inline(always)]
fn grow(hash: &Hash, nodes: &mut [Block], width: usize) {
    let (left, right) = nodes[..2 * width].split_at_mut(width);
    hash.apply(left, [0; 2], right);
    for (left, &right) in left.iter_mut().zip(right.iter()) {
        *left = xor(*left, right);
    }
}

/// The sender's leaves, from one transfer a level. Every level sums to Δ; `on_level` sees the left
/// children of each level below the first.
#[inline(always)]
fn full_tree(
    hash: &Hash,
    base: &[Block],
    delta: Block,
    leaves: &mut [Block],
    mut on_level: impl FnMut(usize, &[Block]),
) {
    leaves[..2].copy_from_slice(&[base[0], xor(base[0], delta)]);
    for level in 1..base.len() {
        grow(hash, leaves, 1 << level);
        on_level(level, &leaves[..1 << level]);
    }
}

/// The sender's leaves, but for one, which is off by Δ. Returns its place: at each level, the side
/// that the receiver's transfer did not choose.
#[inline(always)]
fn punctured_tree(
    hash: &Hash,
    base: &[Block],
    corrections: &[Block],
    leaves: &mut [Block],
) -> usize {
    let mut hole = 1 - choice(base[0]);
    (leaves[1 - hole], leaves[hole]) = (base[0], [0; 2]);
    for level in 1..base.len() {
        let (width, side) = (1 << level, choice(base[level]));
        grow(hash, leaves, width);
        (leaves[hole], leaves[hole + width]) = ([0; 2], [0; 2]);
        let whole_side = xor(corrections[level - 1], base[level]);
        leaves[hole + side * width] = xor(whole_side, sum(&leaves[side * width..][..width]));
        hole += (1 - side) * width;
    }
    leaves[hole] = sum(leaves);
    hole
}

/// One side's part in a batch.
pub enum Role<'a> {
    Sender { delta: Block },
    Receiver { corrections: &'a [Block] },
}

/// One LPN instance with regular noise: a tree for each noisy position.
pub struct Batch<'a> {
    /// Public. It picks the trees' hash functions and the code.
    pub salt: [u8; 16],
    pub depth: usize,
    /// `depth` transfers a tree.
    pub base: &'a [Block],
}

impl Batch<'_> {
    fn tree(&self, index: usize) -> (Hash, &[Block]) {
        (Hash::new(self.salt, [index as u64, 1]), &self.base[index * self.depth..][..self.depth])
    }

    /// The sender's one message: `depth − 1` masked sums a tree.
    pub fn corrections(&self, delta: Block, out: &mut [Block]) {
        assert_eq!(out.len() * self.depth, self.base.len() * (self.depth - 1));
        let mut leaves = vec![[0; 2]; 1 << self.depth];
        for (index, out) in out.chunks_exact_mut(self.depth - 1).enumerate() {
            let (hash, base) = self.tree(index);
            dispatch!(full_tree(&hash, base, delta, &mut leaves, |level, left| {
                out[level - 1] = xor(base[level], sum(left));
            }));
        }
    }

    /// The transfers of the trees from `first` on: their leaves plus the code times `secret`.
    pub fn expand(&self, role: &Role, secret: &[Block], first: usize, out: &mut [Block]) {
        assert!(secret.len().is_power_of_two() && out.len().is_multiple_of(1 << self.depth));
        let code = Cipher::new(self.salt);
        for (index, leaves) in (first..).zip(out.chunks_exact_mut(1 << self.depth)) {
            let (hash, base) = self.tree(index);
            dispatch!({
                let hole = match *role {
                    Role::Sender { delta } => {
                        full_tree(&hash, base, delta, leaves, |_, _| ());
                        None
                    }
                    Role::Receiver { corrections } => {
                        let corrections = &corrections[index * (self.depth - 1)..];
                        Some(punctured_tree(&hash, base, corrections, leaves))
                    }
                };
                for leaf in leaves.iter_mut() {
                    *leaf = [leaf[0] & !1, leaf[1]];
                }
                if let Some(hole) = hole {
                    leaves[hole][0] |= 1;
                }
            });
            add_code(&code, index as u64, secret, leaves);
        }
    }
}

#[inline(never)]
fn add_code(code: &Cipher, tree: u64, secret: &[Block], leaves: &mut [Block]) {
    let mut random = [[0; 2]; BATCH * LOCALITY / 4];
    let mask = secret.len().checked_sub(1).expect("the secret is empty");
    for (group, leaves) in leaves.chunks_mut(BATCH).enumerate() {
        dispatch!(code.stream(tree, (group * random.len()) as u64, &mut random));
        let picks: &[[u32; LOCALITY]] = bytemuck::cast_slice(&random);
        for (leaf, picks) in leaves.iter_mut().zip(picks) {
            *leaf = picks.iter().fold(*leaf, |sum, &pick| xor(sum, secret[pick as usize & mask]));
        }
    }
}
