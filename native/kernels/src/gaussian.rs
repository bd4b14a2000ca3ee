//! Standard normal samples from a key stream, by the ziggurat method (Marsaglia and Tsang, 2000).
//!
//! A sample takes one 64-bit word, whose layer and position share no bits. The few that fall
//! outside their layer's core are settled afterwards from a second part of the stream, so the main
//! loop has no branches.

use std::sync::LazyLock;

use crate::prg::{BATCH, Cipher, Words};

const LAYERS: usize = 1024;

fn density(x: f64) -> f64 {
    (-x * x / 2.0).exp()
}

/// The right edges of layers of equal area, from the bottom up, when the tail starts at `start`.
/// The last is 0 for the right `start`, NaN for a smaller one.
fn edges(start: f64) -> [f64; LAYERS + 1] {
    // The tail's area over the density, by Laplace's continued fraction.
    let mills = 1.0 / (1..200).rev().fold(start, |rest, k| start + f64::from(k) / rest);
    let mut edges = [start; LAYERS + 1];
    edges[0] = start + mills;
    let area = edges[0] * density(start);
    for layer in 1..LAYERS {
        edges[layer + 1] = (-2.0 * (density(edges[layer]) + area / edges[layer]).ln()).sqrt();
    }
    edges
}

static EDGES: LazyLock<[f64; LAYERS + 1]> = LazyLock::new(|| {
    let (mut low, mut high) = (3.0, 5.0);
    for _ in 0..60 {
        let middle = f64::midpoint(low, high);
        *(if edges(middle)[LAYERS].is_nan() { &mut low } else { &mut high }) = middle;
    }
    let mut edges = edges(high);
    edges[LAYERS] = 0.0;
    edges
});

/// The outer edge of a word's layer, and the edge of its core.
#[inline(always)]
fn layer_of(edges: &[f64; LAYERS + 1], word: u64) -> [f64; 2] {
    let layer = word as usize % LAYERS;
    [edges[layer], edges[layer + 1]]
}

/// A uniform point across the layer, and whether it is surely under the curve.
#[inline(always)]
fn propose([outer, core]: [f64; 2], word: u64) -> (f64, bool) {
    let x = (f64::from_bits(2f64.to_bits() | word >> 12) - 3.0 + f64::EPSILON) * outer;
    (x, x.abs() < core)
}

#[cold]
fn settle(edges: &[f64; LAYERS + 1], mut word: u64, spare: &mut Words) -> f64 {
    let unit = |word: u64| ((word >> 11) + 1) as f64 / (1u64 << 53) as f64;
    loop {
        let ((x, inside), layer) = (propose(layer_of(edges, word), word), word as usize % LAYERS);
        if inside {
            return x;
        }
        if layer == 0 {
            loop {
                let excess = -unit(spare.word()).ln() / edges[1];
                if -2.0 * unit(spare.word()).ln() > excess * excess {
                    return (edges[1] + excess).copysign(x);
                }
            }
        }
        let (bottom, top) = (density(edges[layer]), density(edges[layer + 1]));
        if bottom + unit(spare.word()) * (top - bottom) < density(x) {
            return x;
        }
        word = spare.word();
    }
}

/// The first samples of the stream numbered `stream`.
pub fn fill<T>(key: [u8; 16], stream: u64, out: &mut [T], convert: impl Fn(f64) -> T) {
    let (edges, cipher, mut spare) = (&*EDGES, Cipher::new(key), Words::new(key, stream, 1 << 63));
    let (mut blocks, mut outside) = ([[0; 2]; BATCH], [0u8; 2 * BATCH]);
    let mut layers = [[0.0; 2]; 2 * BATCH];
    dispatch!(for (batch, out) in out.chunks_mut(2 * BATCH).enumerate() {
        cipher.stream(stream, (batch * BATCH) as u64, &mut blocks);
        let words = blocks.as_flattened();
        // Looking up apart lets the arithmetic vectorise.
        for (layer, &word) in layers.iter_mut().zip(words) {
            *layer = layer_of(edges, word);
        }
        let proposals = layers.iter().zip(words).map(|(&layer, &word)| propose(layer, word));
        for ((out, outside), (x, inside)) in out.iter_mut().zip(&mut outside).zip(proposals) {
            (*out, *outside) = (convert(x), u8::from(!inside));
        }
        for (group, flags) in outside.as_chunks::<16>().0.iter().enumerate() {
            let mut flags = u128::from_le_bytes(*flags);
            while flags != 0 {
                let index = 16 * group + flags.trailing_zeros() as usize / 8;
                if let Some(out) = out.get_mut(index) {
                    *out = convert(settle(edges, words[index], &mut spare));
                }
                flags &= flags - 1;
            }
        }
    });
}
