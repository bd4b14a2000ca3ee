//! Ring arithmetic for BFV. Polynomials have the shape (…, primes, degree).

use kernels::diagonals::{Diagonals, Term};
use kernels::{field, ring};
use numpy::{Element, PyUntypedArrayMethods};
use pyo3::prelude::*;

use crate::buffers::{In, Out};
use crate::checks::checked;

fn primes(shape: &[usize]) -> usize {
    shape[shape.len() - 2]
}

#[pyclass(frozen)]
pub struct Ring(ring::Ring);

#[pymethods]
impl Ring {
    #[new]
    fn new(primes: Vec<u32>, degree: usize) -> PyResult<Self> {
        checked(|| Ok(Self(ring::Ring::new(&primes, degree))))
    }

    fn forward(&self, py: Python, mut polys: Out<u32>) -> PyResult<()> {
        checked(|| {
            let (primes, polys) = (primes(polys.shape()), polys.as_slice_mut()?);
            py.detach(|| self.0.forward(polys, primes));
            Ok(())
        })
    }

    fn inverse(&self, py: Python, mut polys: Out<u32>) -> PyResult<()> {
        checked(|| {
            let (primes, polys) = (primes(polys.shape()), polys.as_slice_mut()?);
            py.detach(|| self.0.inverse(polys, primes));
            Ok(())
        })
    }

    fn multiply_add(&self, py: Python, mut sums: Out<u32>, a: In<u32>, b: In<u32>) -> PyResult<()> {
        checked(|| {
            let (primes, sums) = (primes(sums.shape()), sums.as_slice_mut()?);
            let (a, b) = (a.as_slice()?, b.as_slice()?);
            py.detach(|| self.0.multiply_add(sums, a, b, primes));
            Ok(())
        })
    }

    fn add_integers(
        &self,
        py: Python,
        mut sums: Out<u32>,
        integers: In<i64>,
        factor: Vec<u32>,
    ) -> PyResult<()> {
        checked(|| {
            let (sums, integers) = (sums.as_slice_mut()?, integers.as_slice()?);
            py.detach(|| self.0.add_integers(sums, integers, &factor));
            Ok(())
        })
    }

    fn fill_uniform(&self, py: Python, seed: [u8; 16], mut polys: Out<u32>) -> PyResult<()> {
        checked(|| {
            let (primes, polys) = (primes(polys.shape()), polys.as_slice_mut()?);
            py.detach(|| self.0.fill_uniform(seed, polys, primes));
            Ok(())
        })
    }

    fn to_fractions(&self, py: Python, polys: In<u32>, mut out: Out<u64>) -> PyResult<()> {
        checked(|| {
            let (primes, polys, out) =
                (primes(polys.shape()), polys.as_slice()?, out.as_slice_mut()?);
            py.detach(|| self.0.to_fractions(polys, primes, out));
            Ok(())
        })
    }

    fn decompose(&self, py: Python, poly: In<u32>, mut digits: Out<u32>) -> PyResult<()> {
        checked(|| {
            let (poly, digits) = (poly.as_slice()?, digits.as_slice_mut()?);
            py.detach(|| self.0.decompose(poly, digits));
            Ok(())
        })
    }

    fn add_rotated(
        &self,
        body: In<u32>,
        digits: In<u32>,
        key: In<u32>,
        sources: In<u32>,
        mut out: Out<u32>,
    ) -> PyResult<()> {
        checked(|| {
            let py = body.py();
            let (body, digits, key) = (body.as_slice()?, digits.as_slice()?, key.as_slice()?);
            let (sources, out) = (sources.as_slice()?, out.as_slice_mut()?);
            py.detach(|| self.0.add_rotated(body, digits, key, sources, out));
            Ok(())
        })
    }
}

#[pyclass(frozen)]
pub struct Field(field::Field);

#[pymethods]
impl Field {
    #[new]
    fn new(prime: u64, slots: Vec<usize>) -> PyResult<Self> {
        checked(|| Ok(Self(field::Field::new(prime, slots))))
    }

    fn encode(&self, py: Python, mut polys: Out<i64>, factor: u64) -> PyResult<()> {
        checked(|| {
            let polys = polys.as_slice_mut()?;
            py.detach(|| self.0.encode(polys, factor));
            Ok(())
        })
    }

    fn decode(&self, py: Python, mut polys: Out<i64>) -> PyResult<()> {
        checked(|| {
            let polys = polys.as_slice_mut()?;
            py.detach(|| self.0.decode(polys));
            Ok(())
        })
    }
}

#[derive(FromPyObject)]
pub enum Weights<'py> {
    Narrow(In<'py, i32>),
    Wide(In<'py, i64>),
}

fn diagonals<'a, T: Element>(
    weights: &'a In<T>,
    [columns, baby_steps]: [usize; 2],
) -> PyResult<Diagonals<'a, T>> {
    Ok(Diagonals { weights: weights.as_slice()?, outputs: weights.shape()[1], columns, baby_steps })
}

/// `layout` is the columns in half a ciphertext and the number of baby steps.
#[pyfunction]
pub fn multiply_diagonals(
    ring: &Ring,
    field: &Field,
    panels: In<u32>,
    weights: Weights,
    layout: [usize; 2],
    terms: Vec<Term>,
    mut out: Out<u32>,
) -> PyResult<()> {
    checked(|| {
        let (py, panels, out) = (panels.py(), panels.as_slice()?, out.as_slice_mut()?);
        match weights {
            Weights::Narrow(weights) => {
                let diagonals = diagonals(&weights, layout)?;
                py.detach(|| diagonals.multiply(&ring.0, &field.0, panels, &terms, out));
            }
            Weights::Wide(weights) => {
                let diagonals = diagonals(&weights, layout)?;
                py.detach(|| diagonals.multiply(&ring.0, &field.0, panels, &terms, out));
            }
        }
        Ok(())
    })
}
