//! Sums of ciphertexts times a weight matrix's diagonals, as one dense matrix product a residue.
//!
//! Slot i of either half of a ciphertext holds column i mod c of row ⌊i/c⌋. A diagonal, repeated
//! for every row, then lies in a subring and has only 2c distinct NTT values, each filling one run
//! of positions. So it is encoded by a transform of size 2c, and scales whole runs.

use crate::field::{Field, ROUNDER, RealModulus, Reals};
use crate::lanes::{Lanes, Row, WIDTH};
use crate::modulus::Modulus;
use crate::ntt::Ntt;
use crate::ring::{Ring, rows, rows_mut};

/// One sum to compute: an output ciphertext, whether its halves are yet to be swapped, and the
/// rotation that it is yet to get.
pub type Term = [usize; 3];

pub struct Diagonals<'a, T> {
    /// Row-major, one row an input column. Entries are under 2⁴² in size.
    pub weights: &'a [T],
    pub outputs: usize,
    /// c, the columns in half a ciphertext.
    pub columns: usize,
    /// The rotations 0, 1, … that each input ciphertext comes in.
    pub baby_steps: usize,
}

impl<T: Copy + Into<i64>> Diagonals<'_, T> {
    /// The weights that a slot of the `source`-th rotated ciphertext meets in up to 16 terms.
    #[inline(always)]
    fn gather(&self, source: usize, half: usize, place: usize, terms: &[Term]) -> Reals {
        let c = self.columns;
        let (input, baby) = (source / self.baby_steps, source % self.baby_steps);
        let row = (2 * input + half) * c + ((place + baby) & (c - 1));
        let row = self.weights.get(row * self.outputs..(row + 1) * self.outputs).unwrap_or(&[]);
        let mut weights = [0.0; WIDTH];
        for (weight, &[output, swap, giant]) in weights.iter_mut().zip(terms) {
            let column = place.wrapping_sub(giant) & (c - 1);
            // A result lies one row before its input; any other offset would mix two rows.
            if (c..2 * c).contains(&(column + giant + baby)) {
                let entry = row.get((2 * output + (half ^ swap)) * c + column);
                *weight = entry.map_or(0, |&entry| entry.into()) as f64;
            }
        }
        weights
    }

    /// Every diagonal's coefficients, as `[group of terms, source, coefficient]`.
    fn encode(&self, field: &Field, sources: usize, terms: &[Term]) -> Vec<Reals> {
        let (size, half) = (2 * self.columns, field.degree / 2);
        let runs = field.slots.iter().step_by(field.degree / size);
        let slots: Vec<_> = runs.map(|slot| (slot / half, slot % self.columns)).collect();
        let scaling = field.scaling(1, size);
        let mut encoded = Vec::with_capacity(terms.len().div_ceil(WIDTH) * sources * size);
        for terms in terms.chunks(WIDTH) {
            for source in 0..sources {
                let start = encoded.len();
                encoded.extend(
                    slots.iter().map(|&(half, place)| self.gather(source, half, place, terms)),
                );
                dispatch!(field.interpolate(&mut encoded[start..], scaling));
            }
        }
        encoded
    }

    /// `panels` holds the rotated ciphertexts as `[part, prime, row of 16 positions, source]`;
    /// `out` gets one ciphertext a term.
    pub fn multiply(
        &self,
        ring: &Ring,
        field: &Field,
        panels: &[u32],
        terms: &[Term],
        out: &mut [u32],
    ) {
        let (primes, length, size) = (ring.primes() - 1, ring.degree / WIDTH, 2 * self.columns);
        let ciphertext = 2 * primes * length;
        assert!(size.is_power_of_two() && size <= length && field.degree == ring.degree);
        let (panels, out) = (rows(panels), rows_mut(out));
        assert!(panels.len().is_multiple_of(ciphertext) && out.len() == terms.len() * ciphertext);
        let sources = panels.len() / ciphertext;
        let encoded = self.encode(field, sources, terms);
        let mut values = vec![[0; WIDTH]; encoded.len()];
        for (prime, ntt) in ring.transforms[..primes].iter().enumerate() {
            dispatch!(L => transform::<L>(ntt, &encoded, size, &mut values));
            for (run, values) in values.chunks_exact(encoded.len() / size).enumerate() {
                for part in 0..2 {
                    let first = (part * primes + prime) * length + run * length / size;
                    for row in first..first + length / size {
                        let panel = &panels[row * sources..][..sources];
                        let out = &mut out[row..];
                        dispatch!(L => match L::SUMS {
                            8 => sum_products::<L, 8>(ntt.modulus, panel, values, out, ciphertext),
                            _ => sum_products::<L, 2>(ntt.modulus, panel, values, out, ciphertext),
                        });
                    }
                }
            }
        }
    }
}

/// The diagonals' values modulo one prime, as `[run, group of terms, source]`.
#[inline(always)]
fn transform<L: Lanes>(ntt: &Ntt, encoded: &[Reals], size: usize, values: &mut [Row]) {
    let prime = ntt.modulus.prime;
    let (modulus, positive) = (RealModulus::new(prime.into()), ROUNDER + f64::from(prime));
    let mut residues = vec![[0; WIDTH]; size];
    let count = encoded.len() / size;
    for (index, coefficients) in encoded.chunks_exact(size).enumerate() {
        for (residue, &real) in
            residues.as_flattened_mut().iter_mut().zip(coefficients.as_flattened())
        {
            *residue = (modulus.reduce(real) + positive).to_bits() as u32;
        }
        ntt.forward_columns::<L>(&mut residues);
        for (run, row) in residues.iter().enumerate() {
            values[run * count + index] = ntt.modulus.reduce(L::load(*row)).store();
        }
    }
}

/// out[term · stride] = Σ panel[source] · values[source][term], for `SUMS` terms at a time.
#[inline(always)]
fn sum_products<L: Lanes, const SUMS: usize>(
    modulus: Modulus,
    panel: &[Row],
    values: &[Row],
    out: &mut [Row],
    stride: usize,
) {
    for first in (0..out.len().div_ceil(stride)).step_by(SUMS) {
        let values = &values[first / WIDTH * panel.len()..][..panel.len()];
        let mut sums = [L::zero(); SUMS];
        for (panel, values) in panel.chunks(Modulus::PRODUCTS).zip(values.chunks(Modulus::PRODUCTS))
        {
            for sum in &mut sums {
                *sum = L::fold(*sum, modulus.radix.value);
            }
            for (row, values) in panel.iter().zip(values) {
                let (row, values) =
                    (L::load(*row), &values.as_chunks::<SUMS>().0[first % WIDTH / SUMS]);
                for term in 0..SUMS {
                    sums[term] = row.mul_add_scalar(values[term], sums[term]);
                }
            }
        }
        for (term, sum) in sums.into_iter().enumerate() {
            if let Some(out) = out.get_mut((first + term) * stride) {
                *out = modulus.reduce_wide::<L>(sum).store();
            }
        }
    }
}
