//! Between slots and coefficients modulo the plaintext prime, sixteen polynomials at a time.
//!
//! The prime has at most 40 bits, so doubles hold its residues, and a fused multiply-add gives a
//! product's rounding error: the arithmetic is exact, and vectorises on every processor.

use crate::lanes::WIDTH;
use crate::modulus::{invert, multiply, twiddles};

pub(crate) type Reals = [f64; WIDTH];

/// Adding and subtracting this rounds a double to an integer.
pub(crate) const ROUNDER: f64 = (3u64 << 51) as f64;

#[derive(Clone, Copy)]
pub(crate) struct RealModulus {
    prime: f64,
    reciprocal: f64,
}

impl RealModulus {
    pub fn new(prime: u64) -> Self {
        Self { prime: prime as f64, reciprocal: 1.0 / prime as f64 }
    }

    /// The residue nearest zero.
    #[inline(always)]
    pub fn reduce(self, x: f64) -> f64 {
        (ROUNDER - x.mul_add(self.reciprocal, ROUNDER)).mul_add(self.prime, x)
    }

    #[inline(always)]
    fn multiply(self, a: f64, b: f64) -> f64 {
        let product = a * b;
        self.reduce(product) + a.mul_add(b, -product)
    }
}

pub struct Field {
    pub degree: usize,
    prime: u64,
    modulus: RealModulus,
    forward: Vec<f64>,
    inverse: Vec<f64>,
    /// The slot that each NTT position holds.
    pub(crate) slots: Vec<usize>,
}

impl Field {
    pub fn new(prime: u64, slots: Vec<usize>) -> Self {
        let degree = slots.len();
        assert!(prime < 1 << 40 && slots.iter().all(|&slot| slot < degree));
        let [forward, inverse] =
            twiddles(prime, degree).map(|powers| powers.iter().map(|&w| w as f64).collect());
        Self { degree, prime, modulus: RealModulus::new(prime), forward, inverse, slots }
    }

    /// What `interpolate` needs to scale polynomials of `length` coefficients by `factor`.
    pub(crate) fn scaling(&self, factor: u64, length: usize) -> f64 {
        multiply(factor, invert(length as u64, self.prime), self.prime) as f64
    }

    /// Down each lane, from values to centred coefficients in X^(degree / rows).
    #[inline(always)]
    pub(crate) fn interpolate(&self, rows: &mut [Reals], scaling: f64) {
        let modulus = self.modulus;
        for stage in (0..rows.len().ilog2()).rev() {
            butterflies(rows, stage, &self.inverse, |x, y, w| {
                (modulus.reduce(x + y), modulus.multiply(x - y, w))
            });
        }
        for value in rows.as_flattened_mut() {
            *value = modulus.reduce(modulus.multiply(*value, scaling));
        }
    }

    #[inline(always)]
    fn evaluate(&self, rows: &mut [Reals]) {
        let modulus = self.modulus;
        for stage in 0..rows.len().ilog2() {
            butterflies(rows, stage, &self.forward, |x, y, w| {
                let y = modulus.multiply(y, w);
                (x + y, x - y)
            });
        }
        for value in rows.as_flattened_mut() {
            *value = modulus.reduce(*value);
        }
    }

    /// Slots under 2⁴² in size to the centred coefficients of `factor` times their polynomial.
    pub fn encode(&self, polys: &mut [i64], factor: u64) {
        let scaling = self.scaling(factor, self.degree);
        self.in_lanes(
            polys,
            |i| self.slots[i],
            |i| i,
            |rows| dispatch!(self.interpolate(rows, scaling)),
        );
    }

    /// Coefficients under 2⁴² in size to centred slots.
    pub fn decode(&self, polys: &mut [i64]) {
        self.in_lanes(polys, |i| i, |i| self.slots[i], |rows| dispatch!(self.evaluate(rows)));
    }

    /// Runs a transform on rows read from the places `source` and written back to `target`.
    fn in_lanes(
        &self,
        polys: &mut [i64],
        source: impl Fn(usize) -> usize,
        target: impl Fn(usize) -> usize,
        transform: impl Fn(&mut [Reals]),
    ) {
        assert!(polys.len().is_multiple_of(self.degree), "not whole polynomials");
        let mut rows = vec![[0.0; WIDTH]; self.degree];
        for group in polys.chunks_mut(WIDTH * self.degree) {
            for (lane, poly) in group.chunks_exact(self.degree).enumerate() {
                for (index, row) in rows.iter_mut().enumerate() {
                    row[lane] = poly[source(index)] as f64;
                }
            }
            transform(&mut rows);
            for (lane, poly) in group.chunks_exact_mut(self.degree).enumerate() {
                for (index, row) in rows.iter().enumerate() {
                    poly[target(index)] = row[lane] as i64;
                }
            }
        }
    }
}

#[inline(always)]
fn butterflies(
    rows: &mut [Reals],
    stage: u32,
    twiddles: &[f64],
    butterfly: impl Fn(f64, f64, f64) -> (f64, f64),
) {
    let half = rows.len() >> (stage + 1);
    for (block, &w) in rows.chunks_exact_mut(2 * half).zip(&twiddles[1 << stage..]) {
        let (xs, ys) = block.split_at_mut(half);
        for (x, y) in xs.iter_mut().zip(ys) {
            let (mut first, mut second) = (*x, *y);
            for lane in 0..WIDTH {
                (first[lane], second[lane]) = butterfly(first[lane], second[lane], w);
            }
            (*x, *y) = (first, second);
        }
    }
}
