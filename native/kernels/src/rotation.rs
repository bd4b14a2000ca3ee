//! Key switching with one digit a prime and a special prime P, the ring's last (Gentry, Halevi and
//! Smart, 2012). It comes in two steps, so that rotations of one ciphertext share the first.

use crate::lanes::{Lanes, Row, WIDTH};
use crate::modulus::invert;
use crate::ntt::Ntt;
use crate::ring::{Ring, rows, rows_mut};

/// Reads coefficients modulo `from` as centred integers and transforms them modulo `to`.
#[inline(always)]
fn carry_over<L: Lanes>(source: &[Row], from: &Ntt, target: &mut [Row], to: &Ntt) {
    let (from, half) = (from.modulus, from.modulus.prime / 2);
    let offset = L::splat(to.modulus.prime - half);
    for (source, target) in source.iter().zip(target.iter_mut()) {
        let shifted = from.reduce(L::load(*source).add(L::splat(half)));
        *target = shifted.add(offset).store();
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

    /// Σ digit · key modulo one prime, for both parts of a key `[prime, row, digit, part]`.
    #[inline(always)]
    fn apply_key<L: Lanes>(&self, digits: &[u32], key: &[u32], prime: usize, sums: &mut [Row]) {
        let (length, count) = (sums.len() / 2, self.primes() - 1);
        let digits = &rows(digits)[prime * count * length..];
        let key = rows(key).as_chunks::<2>().0[prime * count * length..].chunks_exact(count);
        let modulus = self.transforms[prime].modulus;
        for (row, key) in key.take(length).enumerate() {
            let mut totals = [L::zero(); 2];
            for (index, key) in key.iter().enumerate() {
                let digit = L::load(digits[index * length + row]);
                totals[0] = digit.mul_add(L::load(key[0]), totals[0]);
                totals[1] = digit.mul_add(L::load(key[1]), totals[1]);
            }
            sums[row] = modulus.reduce_wide::<L>(totals[0]).store();
            sums[length + row] = modulus.reduce_wide::<L>(totals[1]).store();
        }
    }

    /// out = (body, 0) + round(Σ digit · key / P), with position i then taken from `sources[i]`.
    /// An automorphism moves whole rows of positions, and shuffles each.
    pub fn rotate(
        &self,
        body: &[u32],
        digits: &[u32],
        key: &[u32],
        sources: &[u32],
        out: &mut [u32],
    ) {
        let (length, count) = (self.degree / WIDTH, self.primes() - 1);
        assert!(body.len() == count * self.degree && digits.len() == self.primes() * body.len());
        assert!(key.len() == 2 * digits.len() && out.len() == 2 * body.len());
        let special = &self.transforms[count];
        let mut scratch = vec![[0; WIDTH]; 5 * length];
        let (excess, rest) = scratch.split_at_mut(2 * length);
        let (sums, carried) = rest.split_at_mut(2 * length);
        dispatch!(L => {
            self.apply_key::<L>(digits, key, count, excess);
            for excess in excess.chunks_exact_mut(length) {
                special.inverse::<L>(excess);
            }
        });
        for (prime, ntt) in self.transforms[..count].iter().enumerate() {
            let modulus = ntt.modulus;
            let divide = modulus.factor(invert(special.modulus.prime.into(), modulus.prime.into()));
            let body = &rows(body)[prime * length..];
            dispatch!(L => {
                self.apply_key::<L>(digits, key, prime, sums);
                for (part, sums) in sums.chunks_exact(length).enumerate() {
                    carry_over::<L>(&excess[part * length..][..length], special, carried, ntt);
                    let out = &mut rows_mut(out)[(part * count + prime) * length..][..length];
                    for (out, sources) in out.iter_mut().zip(rows(sources)) {
                        let row = sources[0] as usize / WIDTH;
                        let exact = L::load(sums[row]).add(L::splat(modulus.prime));
                        let quotient = modulus.scale(exact.sub(L::load(carried[row])), divide.splat());
                        let total = if part == 0 { quotient.add(L::load(body[row])) } else { quotient };
                        *out = modulus.reduce(total).shuffle(L::load(*sources)).store();
                    }
                }
            });
        }
    }
}
