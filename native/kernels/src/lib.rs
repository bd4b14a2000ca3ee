//! Reticent's hot loops: pure functions on buffers.

#[macro_use]
pub mod lanes;

pub mod bits;
pub mod diagonals;
pub mod ferret;
pub mod field;
pub mod gaussian;
pub mod hash;
mod modulus;
mod ntt;
pub mod prg;
pub mod ring;
mod rotation;
