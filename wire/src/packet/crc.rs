//! The arithmetic of the two CRCs. Polynomials are bit-reversed: the top bit stands for 1.

const INVARIANT_POLYNOMIAL: u32 = 0xedb8_8320;
const VARIANT_POLYNOMIAL: u16 = 0xd008;
const ONE: u32 = 1 << 31;

/// The CRC that ends a packet on an InfiniBand link.
pub(super) fn variant(bytes: &[u8]) -> u16 {
    const TABLE: [u16; 256] = {
        let (mut table, mut index) = ([0; 256], 0);
        while index < 256 {
            let (mut value, mut bit) = (index as u16, 0);
            while bit < 8 {
                (value, bit) =
                    (value >> 1 ^ if value & 1 == 1 { VARIANT_POLYNOMIAL } else { 0 }, bit + 1);
            }
            table[index] = value;
            index += 1;
        }
        table
    };
    !bytes.iter().fold(u16::MAX, |crc, &byte| crc >> 8 ^ TABLE[usize::from(crc as u8 ^ byte)])
}

fn times_x(value: u32) -> u32 {
    value >> 1 ^ if value & 1 == 1 { INVARIANT_POLYNOMIAL } else { 0 }
}

fn multiply(one: u32, mut other: u32) -> u32 {
    (0..32).fold(0, |product, power| {
        let term = if one & ONE >> power != 0 { other } else { 0 };
        other = times_x(other);
        product ^ term
    })
}

/// Checks an invariant CRC without knowing a word that it covers.
///
/// A UDP socket does not show the IPv4 identification. But a CRC is linear: the difference between
/// two of them, divided by the right power of x, is the difference between the words.
#[derive(Debug)]
pub struct IdentificationSolver {
    /// The divisor's inverse, for the last length that was asked about.
    known: (usize, u32),
}

impl Default for IdentificationSolver {
    fn default() -> Self {
        Self { known: (0, ONE) }
    }
}

impl IdentificationSolver {
    /// The change to the four bytes that begin `bytes` before the end of what a CRC covers, which
    /// changes the CRC by `difference`.
    pub(super) fn solve(&mut self, difference: u32, bytes: usize) -> [u8; 4] {
        if self.known.0 != bytes {
            let inverse_of_x = INVARIANT_POLYNOMIAL << 1 | 1;
            let bits = (0..usize::BITS - (8 * bytes).leading_zeros()).rev();
            let square_and_multiply = |power, bit: u32| {
                multiply(
                    multiply(power, power),
                    if (8 * bytes) >> bit & 1 == 1 { inverse_of_x } else { ONE },
                )
            };
            self.known = (bytes, bits.fold(ONE, square_and_multiply));
        }
        multiply(difference, self.known.1).to_le_bytes()
    }
}
