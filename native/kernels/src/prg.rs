//! AES-128 in counter mode, the one source of pseudorandomness.

use aes::Aes128Enc;
use aes::cipher::{Array, BlockCipherEncrypt, KeyInit};

/// 128 bits, low word first.
pub type Block = [u64; 2];

/// Blocks handled at a time: enough to fill the AES pipeline, few enough to stay in cache.
pub const BATCH: usize = 256;

#[inline(always)]
pub fn xor(a: Block, b: Block) -> Block {
    [a[0] ^ b[0], a[1] ^ b[1]]
}

pub struct Cipher(Aes128Enc);

impl Cipher {
    pub fn new(key: [u8; 16]) -> Self {
        Self(Aes128Enc::new(&Array::from(key)))
    }

    pub fn permute(&self, blocks: &mut [Block]) {
        let bytes: &mut [[u8; 16]] = bytemuck::cast_slice_mut(blocks);
        self.0.encrypt_blocks(Array::cast_slice_from_core_mut(bytes));
    }

    /// Blocks `first`, `first + 1`, … of the key stream numbered `stream`.
    #[inline(always)]
    pub fn stream(&self, stream: u64, first: u64, out: &mut [Block]) {
        for (offset, block) in out.iter_mut().enumerate() {
            *block = [first + offset as u64, stream];
        }
        self.permute(out);
    }
}

/// One key stream, read in order.
pub struct Words {
    cipher: Cipher,
    stream: u64,
    next_block: u64,
    buffer: [u64; 2 * BATCH],
    used: usize,
}

impl Words {
    pub fn new(key: [u8; 16], stream: u64, next_block: u64) -> Self {
        let buffer = [0; 2 * BATCH];
        Self { cipher: Cipher::new(key), stream, next_block, buffer, used: buffer.len() }
    }

    #[inline(always)]
    pub fn word(&mut self) -> u64 {
        if self.used >= self.buffer.len() {
            self.refill();
        }
        let word = self.buffer[self.used % self.buffer.len()];
        self.used += 1;
        word
    }

    pub fn fill(&mut self, out: &mut [u8]) {
        for chunk in out.chunks_mut(size_of_val(&self.buffer)) {
            self.refill();
            self.used = self.buffer.len();
            chunk.copy_from_slice(&bytemuck::bytes_of(&self.buffer)[..chunk.len()]);
        }
    }

    #[cold]
    fn refill(&mut self) {
        let blocks = bytemuck::cast_slice_mut(&mut self.buffer);
        dispatch!(self.cipher.stream(self.stream, self.next_block, blocks));
        self.next_block += BATCH as u64;
        self.used = 0;
    }
}
