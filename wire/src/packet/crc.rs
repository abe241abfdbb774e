//! The arithmetic of the two CRCs. Polynomials are bit-reversed: the top bit stands for 1.

const INVARIANT_POLYNOMIAL: u32 = 0xedb8_8320;
const VARIANT_POLYNOMIAL: u16 = 0xd008;
const ONE: u32 = 1 << 31;
const INVERSE_OF_X: u32 = INVARIANT_POLYNOMIAL << 1 | 1;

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

const fn multiply(one: u32, mut other: u32) -> u32 {
    let (mut product, mut power) = (0, 0);
    while power < 32 {
        product ^= if one & ONE >> power != 0 { other } else { 0 };
        other = other >> 1 ^ if other & 1 == 1 { INVARIANT_POLYNOMIAL } else { 0 };
        power += 1;
    }
    product
}

/// The power of x that moves a CRC over so many bytes, which may be backwards.
const fn shift(bytes: isize) -> u32 {
    let (mut square, mut bits) =
        (if bytes < 0 { INVERSE_OF_X } else { ONE >> 1 }, 8 * bytes.unsigned_abs());
    let mut power = ONE;
    while bits > 0 {
        if bits & 1 == 1 {
            power = multiply(power, square);
        }
        (square, bits) = (multiply(square, square), bits >> 1);
    }
    power
}

/// What each value of a byte adds to the invariant CRC as it stands so many bytes further on.
pub(super) const fn terms(bytes: isize) -> [u32; 256] {
    let (mut table, mut value, shift) = ([0; 256], 0, shift(bytes));
    while value < 256 {
        table[value] = multiply(value as u32, shift);
        value += 1;
    }
    table
}

/// Checks an invariant CRC without knowing a word that it covers.
///
/// A UDP socket does not show the IPv4 identification. But a CRC is linear: the difference between
/// two of them, divided by the right power of x, is the difference between the words.
#[derive(Debug)]
pub(super) struct IdentificationSolver {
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
            self.known = (bytes, shift(-(bytes as isize)));
        }
        multiply(difference, self.known.1).to_le_bytes()
    }
}
