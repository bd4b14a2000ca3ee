//! Key switching with a special prime P, the ring's last, and digits of one or two primes (Gentry,
//! Halevi and Smart, 2012). It comes in two steps, so that rotations of one ciphertext share the first.

use crate::lanes::{Lanes, Row, WIDTH};
use crate::modulus::{Modulus, invert};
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

/// Garner's step: the k for which `low` + k · (its prime) has both residues. It replaces `high`.
#[inline(always)]
fn mixed_radix<L: Lanes>(low: &[Row], below: Modulus, high: &mut [Row], modulus: Modulus) {
    let divide = modulus.factor(invert(below.prime.into(), modulus.prime.into())).splat();
    for (low, high) in low.iter().zip(high) {
        let difference = L::load(*high).add(L::splat(2 * modulus.prime)).sub(L::load(*low));
        *high = modulus.reduce(modulus.scale(difference, divide)).store();
    }
}

/// Transforms `low` + `high` · (the prime of `low`) modulo `to`.
#[inline(always)]
fn carry_pair<L: Lanes>(low: &[Row], below: Modulus, high: &[Row], target: &mut [Row], to: &Ntt) {
    let radix = to.modulus.factor(below.prime.into()).splat();
    for ((low, high), target) in low.iter().zip(high).zip(target.iter_mut()) {
        *target = to.modulus.scale(L::load(*high), radix).add(L::load(*low)).store();
    }
    to.forward::<L>(target);
}

impl Ring {
    /// Splits a transformed polynomial into as many digits as fill `[prime, digit, position]`.
    pub fn decompose(&self, poly: &[u32], digits: &mut [u32]) {
        let (degree, count) = (self.degree, self.digit_count(digits));
        assert!(poly.len() == (self.primes() - 1) * degree);
        let span = (self.primes() - 1) / count;
        let mut digit = vec![0; span * degree];
        for (index, residues) in poly.chunks_exact(span * degree).enumerate() {
            let from = &self.transforms[index * span..][..span];
            digit.copy_from_slice(residues);
            for (residues, ntt) in digit.chunks_exact_mut(degree).zip(from) {
                dispatch!(L => ntt.inverse::<L>(rows_mut(residues)));
            }
            let (low, high) = rows_mut(&mut digit).split_at_mut(degree / WIDTH);
            if let [first, second] = from {
                dispatch!(L => mixed_radix::<L>(low, first.modulus, high, second.modulus));
            }
            for (prime, to) in self.transforms.iter().enumerate() {
                let target = &mut digits[(prime * count + index) * degree..][..degree];
                if prime / span == index {
                    target.copy_from_slice(&residues[prime % span * degree..][..degree]);
                } else if span == 1 {
                    dispatch!(L => carry_over::<L>(low, &from[0], rows_mut(target), to));
                } else {
                    dispatch!(L => carry_pair::<L>(low, from[0].modulus, high, rows_mut(target), to));
                }
            }
        }
    }

    fn digit_count(&self, digits: &[u32]) -> usize {
        let count = digits.len() / (self.primes() * self.degree);
        assert!(digits.len() == count * self.primes() * self.degree, "not whole digits");
        assert!([count, 2 * count].contains(&(self.primes() - 1)), "a digit has one or two primes");
        count
    }

    /// Σ digit · key modulo one prime, for both parts of a key `[prime, row, digit, part]`.
    #[inline(always)]
    fn apply_key<L: Lanes>(&self, digits: &[u32], key: &[u32], prime: usize, sums: &mut [Row]) {
        let (length, count) = (sums.len() / 2, self.digit_count(digits));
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

    /// Adds (body, 0) + round(Σ digit · key / P) to `out`, with position i taken from `sources[i]`.
    /// An automorphism moves whole rows of positions, and shuffles each.
    pub fn add_rotated(
        &self,
        body: &[u32],
        digits: &[u32],
        key: &[u32],
        sources: &[u32],
        out: &mut [u32],
    ) {
        let (length, count) = (self.degree / WIDTH, self.primes() - 1);
        assert!(body.len() == count * self.degree && sources.len() == self.degree);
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
                        *out = modulus.reduce(total.shuffle(L::load(*sources)).add(L::load(*out))).store();
                    }
                }
            });
        }
    }
}
