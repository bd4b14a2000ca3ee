//! AES-128 in counter mode, the one source of pseudorandomness.

use std::convert::Infallible;

use aes::Aes128;
use aes::cipher::{Array, BlockCipherEncrypt, KeyInit};

/// Blocks handled at a time: enough to fill the AES pipeline, few enough to stay in L1.
pub const BATCH: usize = 512;

/// AES-128 under one key, on little-endian 128-bit blocks.
pub struct Cipher(Aes128);

impl Cipher {
    pub fn new(key: [u8; 16]) -> Self {
        Self(Aes128::new(&Array::from(key)))
    }

    pub fn permute(&self, blocks: &mut [u128]) {
        let bytes: &mut [[u8; 16]] = bytemuck::cast_slice_mut(blocks);
        self.0.encrypt_blocks(Array::cast_slice_from_core_mut(bytes));
    }

    /// The key stream from block `counter` on.
    pub fn stream(&self, counter: u128, out: &mut [u128]) {
        for (offset, block) in out.iter_mut().enumerate() {
            *block = counter + offset as u128;
        }
        self.permute(out);
    }
}

/// A key stream read a word at a time.
pub struct Words {
    cipher: Cipher,
    counter: u128,
    buffer: [u128; BATCH],
    used: usize,
}

impl Words {
    pub fn new(key: [u8; 16], counter: u128) -> Self {
        let (buffer, used) = ([0; BATCH], 2 * BATCH);
        Self { cipher: Cipher::new(key), counter, buffer, used }
    }

    #[inline(always)]
    pub fn next(&mut self) -> u64 {
        if self.used >= 2 * BATCH {
            self.refill();
        }
        self.used += 1;
        bytemuck::cast_slice::<u128, u64>(&self.buffer)[self.used - 1]
    }

    #[cold]
    fn refill(&mut self) {
        self.cipher.stream(self.counter, &mut self.buffer);
        self.counter += BATCH as u128;
        self.used = 0;
    }
}

impl rand_core::TryRng for Words {
    type Error = Infallible;

    fn try_next_u32(&mut self) -> Result<u32, Infallible> {
        Ok(self.next() as u32)
    }

    #[inline(always)]
    fn try_next_u64(&mut self) -> Result<u64, Infallible> {
        Ok(self.next())
    }

    fn try_fill_bytes(&mut self, out: &mut [u8]) -> Result<(), Infallible> {
        out.fill_with(|| self.next() as u8);
        Ok(())
    }
}
