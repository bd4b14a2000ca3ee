//! The local work of Ferret (Yang, Weng, Lan, Zhang and Wang, CCS 2020), with the trees of
//! Half-Tree (Guo and others, EUROCRYPT 2023).
//!
//! In a correlated transfer the sender holds K and the receiver K ⊕ bΔ. The lowest bit of K is 0
//! and that of Δ is 1, so the receiver's lowest bit is its choice b.

use crate::hash::Hash;
use crate::lanes::Lanes;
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

/// One direction's trees: one for each noisy position of an LPN instance with regular noise.
pub struct Forest<'a> {
    /// Public. It picks the trees' hash functions.
    pub salt: [u8; 16],
    pub depth: usize,
    /// `depth` transfers a tree.
    pub base: &'a [Block],
}

impl Forest<'_> {
    fn tree(&self, index: usize) -> (Hash, &[Block]) {
        (Hash::new(self.salt, [index as u64, 0]), &self.base[index * self.depth..][..self.depth])
    }

    fn leaves(&self) -> usize {
        assert!((2..=24).contains(&self.depth), "the trees are too shallow or too deep");
        1 << self.depth
    }

    fn trees<'a>(&self, out: &'a mut [Block]) -> impl Iterator<Item = &'a mut [Block]> {
        assert!(out.len().is_multiple_of(self.leaves()), "not whole trees");
        out.chunks_exact_mut(self.leaves())
    }

    /// The sender's one message: `depth − 1` masked sums a tree.
    pub fn corrections(&self, delta: Block, out: &mut [Block]) {
        assert_eq!(out.len() * self.depth, self.base.len() * (self.depth - 1));
        let mut leaves = vec![[0; 2]; self.leaves()];
        for (index, out) in out.chunks_exact_mut(self.depth - 1).enumerate() {
            let (hash, base) = self.tree(index);
            dispatch!(full_tree(&hash, base, delta, &mut leaves, |level, left| {
                out[level - 1] = xor(base[level], sum(left));
            }));
        }
    }

    /// The sender's leaves of the trees from `first` on.
    pub fn send(&self, delta: Block, first: usize, out: &mut [Block]) {
        for (index, leaves) in (first..).zip(self.trees(out)) {
            let (hash, base) = self.tree(index);
            dispatch!({
                full_tree(&hash, base, delta, leaves, |_, _| ());
                clear_choices(leaves);
            });
        }
    }

    /// The receiver's leaves of the trees from `first` on: one in each tree has the choice 1.
    pub fn receive(&self, corrections: &[Block], first: usize, out: &mut [Block]) {
        for (index, leaves) in (first..).zip(self.trees(out)) {
            let (hash, base) = self.tree(index);
            let corrections = &corrections[index * (self.depth - 1)..];
            dispatch!({
                let hole = punctured_tree(&hash, base, corrections, leaves);
                clear_choices(leaves);
                leaves[hole][0] |= 1;
            });
        }
    }
}

#[inline(always)]
fn clear_choices(leaves: &mut [Block]) {
    for leaf in leaves {
        *leaf = [leaf[0] & !1, leaf[1]];
    }
}

/// Adds the public code's rows from `first` on, times each direction's secret.
///
/// The time goes on cache misses, so both directions use one code, and their secrets lie side by
/// side where one miss fetches both.
pub fn add_code(
    key: [u8; 16],
    first: usize,
    secrets: &[[u64; 4]],
    sent: &mut [Block],
    received: &mut [Block],
) {
    assert!(secrets.len().is_power_of_two() && first.is_multiple_of(BATCH));
    assert_eq!(sent.len(), received.len(), "the directions differ in length");
    let (code, mask) = (Cipher::new(key), secrets.len() - 1);
    let mut random = [[0; 2]; BATCH * LOCALITY / 4];
    let groups = sent.chunks_mut(BATCH).zip(received.chunks_mut(BATCH));
    dispatch!(L => for (group, (sent, received)) in (first / BATCH..).zip(groups) {
        code.stream(group as u64, 0, &mut random);
        let rows: &[[u32; LOCALITY]] = bytemuck::cast_slice(&random);
        let secrets = &secrets[..=mask];
        for (picks, (sent, received)) in rows.iter().zip(sent.iter_mut().zip(received)) {
            let mut sums = bytemuck::cast([*sent, *received]);
            for &pick in picks {
                sums = L::xor_pair(sums, secrets[pick as usize & mask]);
            }
            [*sent, *received] = bytemuck::cast(sums);
        }
    });
}
