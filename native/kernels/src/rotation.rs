//! Key switching with one digit a prime and a special prime P, the ring's last (Gentry, Halevi and
//! Smart, 2012). It comes in two steps, so that rotations of one ciphertext share the first.

use crate::lanes::{Lanes, Row};
use crate::modulus::invert;
use crate::ntt::Ntt;
use crate::ring::{Ring, rows, rows_mut};

/// Reads coefficients modulo `from` as centred integers and transforms them modulo `to`.
#[inline(always)]
fn carry_over<L: Lanes>(source: &[Row], from: &Ntt, target: &mut [Row], to: &Ntt) {
    let half = from.modulus.prime / 2;
    for (source, target) in source.iter().zip(target.iter_mut()) {
        let shifted = from.modulus.reduce(L::load(*source).add(L::splat(half)));
        *target = shifted.add(L::splat(to.modulus.prime - half)).store();
    }
    to.forward::<L>(target);
}

impl Ring {
    /// Splits a transformed polynomial into its digits, as `[prime, digit, position]`.
    pub fn decompose(&self, poly: &[u32], digits: &mut [u32]) {
        let (degree, count) = (self.degree, self.primes() - 1);
        assert!(poly.len() == count * degree && digits.len() == self.primes() * poly.len());
        let mut digit = vec![0; degree];
        for (index, residues) in poly.chunks_exact(degree).enumerate() {
            let from = &self.transforms[index];
            digit.copy_from_slice(residues);
            dispatch!(L => from.inverse::<L>(rows_mut(&mut digit)));
            for (prime, to) in self.transforms.iter().enumerate() {
                let target = &mut digits[(prime * count + index) * degree..][..degree];
                if prime == index {
                    target.copy_from_slice(residues);
                } else {
                    dispatch!(L => carry_over::<L>(rows(&digit), from, rows_mut(target), to));
                }
            }
        }
    }

    /// Σ digit · key modulo one prime, for one part of a key laid out `[part, digit, prime, _]`.
    fn apply_key(&self, digits: &[u32], key: &[u32], prime: usize, sums: &mut [Row]) {
        let (length, count) = (sums.len(), self.primes() - 1);
        let (digits, key) = (&rows(digits)[prime * count * length..], &rows(key)[prime * length..]);
        let modulus = &self.transforms[prime].modulus;
        dispatch!(L => for (row, sum) in sums.iter_mut().enumerate() {
            let mut total = L::zero();
            for digit in 0..count {
                let key = L::load(key[digit * self.primes() * length + row]);
                total = L::load(digits[digit * length + row]).mul_add(key, total);
            }
            *sum = modulus.reduce_wide::<L>(total).store();
        });
    }

    /// out = (body, 0) + round(Σ digit · key / P), with position i then taken from `sources[i]`.
    pub fn rotate(
        &self,
        body: &[u32],
        digits: &[u32],
        key: &[u32],
        sources: &[u16],
        out: &mut [u32],
    ) {
        let (degree, count) = (self.degree, self.primes() - 1);
        assert!(body.len() == count * degree && digits.len() == self.primes() * body.len());
        assert!(key.len() == 2 * digits.len() && out.len() == 2 * body.len());
        assert_eq!(sources.len(), degree);
        let special = &self.transforms[count];
        let mut scratch = vec![0; 3 * degree];
        let (excess, rest) = rows_mut(&mut scratch).split_at_mut(rows(body).len() / count);
        let (carried, sums) = rest.split_at_mut(excess.len());
        let parts = key.chunks_exact(digits.len()).zip(out.chunks_exact_mut(body.len()));
        for (part, (key, out)) in parts.enumerate() {
            self.apply_key(digits, key, count, excess);
            dispatch!(L => special.inverse::<L>(excess));
            for (prime, (out, ntt)) in self.residues(out, count).enumerate() {
                let modulus = &ntt.modulus;
                let divide =
                    modulus.factor(invert(special.modulus.prime.into(), modulus.prime.into()));
                let body = rows(&body[prime * degree..][..degree]);
                self.apply_key(digits, key, prime, sums);
                dispatch!(L => {
                    carry_over::<L>(excess, special, carried, ntt);
                    for (sum, (excess, body)) in sums.iter_mut().zip(carried.iter().zip(body)) {
                        let exact = L::load(*sum).add(L::splat(modulus.prime)).sub(L::load(*excess));
                        let quotient = modulus.scale(exact, divide.splat());
                        let total = if part == 0 { quotient.add(L::load(*body)) } else { quotient };
                        *sum = modulus.reduce(total).store();
                    }
                });
                let sums = &sums.as_flattened()[..degree];
                for (out, &source) in out.as_flattened_mut().iter_mut().zip(sources) {
                    *out = sums[usize::from(source) & (degree - 1)];
                }
            }
        }
    }
}
