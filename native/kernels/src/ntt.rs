//! The negacyclic NTT with Harvey's lazy butterflies ("Faster arithmetic for number-theoretic
//! transforms", 2014). Position i holds the value at ψ^(2·reverse(i) + 1).

use std::array::from_fn;

use crate::lanes::{Lanes, Row, WIDTH};
use crate::modulus::{Factor, Modulus, invert, twiddles};

pub struct Ntt {
    pub modulus: Modulus,
    forward: Factor<Vec<u32>>,
    inverse: Factor<Vec<u32>>,
    over_degree: Factor<u32>,
}

impl Factor<Vec<u32>> {
    #[inline(always)]
    fn at<L: Lanes>(&self, index: usize) -> Factor<L> {
        Factor { value: self.value[index], quotient: self.quotient[index] }.splat()
    }

    /// Twiddles for the stage that cuts the two rows at `pair` into `BLOCKS` blocks.
    #[inline(always)]
    fn within<L: Lanes, const BLOCKS: usize>(&self, pair: usize) -> Factor<L> {
        let index = self.value.len() / (2 * WIDTH) + pair;
        let value = &self.value.as_chunks::<BLOCKS>().0[index];
        let quotient = &self.quotient.as_chunks::<BLOCKS>().0[index];
        Factor {
            value: L::load(from_fn(|lane| value[lane % BLOCKS])),
            quotient: L::load(from_fn(|lane| quotient[lane % BLOCKS])),
        }
    }
}

impl Ntt {
    pub fn new(prime: u32, degree: usize) -> Self {
        assert!(degree >= 2 * WIDTH, "the degree is too small");
        let modulus = Modulus::new(prime);
        let [forward, inverse] = twiddles(prime.into(), degree).map(|powers| Factor {
            value: powers.iter().map(|&w| w as u32).collect(),
            quotient: powers.iter().map(|&w| modulus.factor(w).quotient).collect(),
        });
        let over_degree = modulus.factor(invert(degree as u64, prime.into()));
        Self { modulus, forward, inverse, over_degree }
    }

    #[inline(always)]
    fn split<L: Lanes>(&self, (x, y): (L, L), w: Factor<L>) -> (L, L) {
        let (x, y) = (self.modulus.halve(x), self.modulus.scale(y, w));
        (x.add(y), x.sub(y).add(L::splat(2 * self.modulus.prime)))
    }

    #[inline(always)]
    fn merge<L: Lanes>(&self, (x, y): (L, L), w: Factor<L>) -> (L, L) {
        let difference = x.sub(y).add(L::splat(2 * self.modulus.prime));
        (self.modulus.halve(x.add(y)), self.modulus.scale(difference, w))
    }

    /// Transforms each lane down the rows, as a polynomial in X^(degree / rows). Stays below 4p.
    #[inline(always)]
    pub fn forward_columns<L: Lanes>(&self, rows: &mut [Row]) {
        for stage in 0..rows.len().ilog2() {
            let half = rows.len() >> (stage + 1);
            for (index, block) in rows.chunks_exact_mut(2 * half).enumerate() {
                let w = self.forward.at::<L>((1 << stage) + index);
                let (xs, ys) = block.split_at_mut(half);
                for (x, y) in xs.iter_mut().zip(ys) {
                    let (sum, difference) = self.split((L::load(*x), L::load(*y)), w);
                    (*x, *y) = (sum.store(), difference.store());
                }
            }
        }
    }

    /// Coefficients below 4p to values below p.
    #[inline(always)]
    pub fn forward<L: Lanes>(&self, rows: &mut [Row]) {
        self.forward_columns::<L>(rows);
        // Each zip rotates the index bits, which brings the next stage's partners into line.
        for (pair, [x, y]) in rows.as_chunks_mut::<2>().0.iter_mut().enumerate() {
            let v = (L::load(*x), L::load(*y));
            let v = self.split(v.0.zip(v.1), self.forward.within::<L, 2>(pair));
            let v = self.split(v.0.zip(v.1), self.forward.within::<L, 4>(pair));
            let v = self.split(v.0.zip(v.1), self.forward.within::<L, 8>(pair));
            let v = self.split(v.0.zip(v.1), self.forward.within::<L, 16>(pair));
            let v = self.modulus.reduce(v.0).zip(self.modulus.reduce(v.1));
            (*x, *y) = (v.0.store(), v.1.store());
        }
    }

    /// Values below 2p to coefficients below p.
    #[inline(always)]
    pub fn inverse<L: Lanes>(&self, rows: &mut [Row]) {
        for (pair, [x, y]) in rows.as_chunks_mut::<2>().0.iter_mut().enumerate() {
            let v = (L::load(*x), L::load(*y));
            let v = self.merge(v.0.unzip(v.1), self.inverse.within::<L, 16>(pair));
            let v = self.merge(v.0.unzip(v.1), self.inverse.within::<L, 8>(pair));
            let v = self.merge(v.0.unzip(v.1), self.inverse.within::<L, 4>(pair));
            let v = self.merge(v.0.unzip(v.1), self.inverse.within::<L, 2>(pair));
            let v = v.0.unzip(v.1);
            (*x, *y) = (v.0.store(), v.1.store());
        }
        for stage in (0..rows.len().ilog2()).rev() {
            let half = rows.len() >> (stage + 1);
            for (index, block) in rows.chunks_exact_mut(2 * half).enumerate() {
                let w = self.inverse.at::<L>((1 << stage) + index);
                let (xs, ys) = block.split_at_mut(half);
                for (x, y) in xs.iter_mut().zip(ys) {
                    let (sum, difference) = self.merge((L::load(*x), L::load(*y)), w);
                    (*x, *y) = (sum.store(), difference.store());
                }
            }
        }
        for row in rows {
            let scaled = self.modulus.scale(L::load(*row), self.over_degree.splat());
            *row = self.modulus.reduce(scaled).store();
        }
    }
}
