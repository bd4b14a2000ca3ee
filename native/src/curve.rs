//! The Ristretto255 group, for base oblivious transfers. A scalar is 64 uniform bytes.

use curve25519_dalek::ristretto::{CompressedRistretto, RistrettoPoint};
use curve25519_dalek::scalar::Scalar;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

type Point = [u8; 32];

fn decode(point: Point) -> PyResult<RistrettoPoint> {
    CompressedRistretto(point).decompress().ok_or_else(|| PyValueError::new_err("not a point"))
}

#[pyfunction]
pub fn curve_base(scalar: [u8; 64]) -> Point {
    RistrettoPoint::mul_base(&Scalar::from_bytes_mod_order_wide(&scalar)).compress().0
}

#[pyfunction]
pub fn curve_multiply(scalar: [u8; 64], point: Point) -> PyResult<Point> {
    Ok((Scalar::from_bytes_mod_order_wide(&scalar) * decode(point)?).compress().0)
}

/// point + multiple · other, in time that does not depend on the multiple's size.
#[pyfunction]
pub fn curve_add(point: Point, multiple: i8, other: Point) -> PyResult<Point> {
    let multiple = Scalar::from((i16::from(multiple) + 128) as u8) - Scalar::from(128u8);
    Ok((decode(point)? + multiple * decode(other)?).compress().0)
}
