//! How many lanes a link has, and how fast each is.

use std::fmt;

use num_enum::TryFromPrimitive;

/// The discriminants are the bits of `PortInfo`'s width fields.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, TryFromPrimitive)]
#[repr(u8)]
pub enum LinkWidth {
    X1 = 1,
    X2 = 16,
    X4 = 2,
    X8 = 4,
    X12 = 8,
}

impl LinkWidth {
    pub const ALL: [Self; 5] = [Self::X1, Self::X2, Self::X4, Self::X8, Self::X12];

    pub fn lanes(self) -> u32 {
        match self {
            Self::X1 => 1,
            Self::X2 => 2,
            Self::X4 => 4,
            Self::X8 => 8,
            Self::X12 => 12,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, TryFromPrimitive)]
#[repr(u8)]
pub enum LinkSpeed {
    Sdr,
    Ddr,
    Qdr,
    Fdr10,
    Fdr,
    Edr,
    Hdr,
    Ndr,
}

impl LinkSpeed {
    pub const ALL: [Self; 8] =
        [Self::Sdr, Self::Ddr, Self::Qdr, Self::Fdr10, Self::Fdr, Self::Edr, Self::Hdr, Self::Ndr];

    pub fn name(self) -> &'static str {
        ["SDR", "DDR", "QDR", "FDR10", "FDR", "EDR", "HDR", "NDR"][self as usize]
    }

    /// The nominal rate of one lane.
    pub fn megabits(self) -> u32 {
        [2_500, 5_000, 10_000, 10_000, 14_000, 25_000, 50_000, 100_000][self as usize]
    }

    /// `PortInfo:LinkSpeedActive`.
    pub fn base_code(self) -> u8 {
        1 << self.min(Self::Qdr) as u8
    }

    /// `PortInfo:LinkSpeedExtActive`; 0 below FDR.
    pub fn extended_code(self) -> u8 {
        (self as u8).checked_sub(Self::Fdr as u8).map_or(0, |step| 1 << step)
    }

    /// `ibv_port_attr.active_speed`.
    pub fn verbs_code(self) -> u8 {
        1 << self as u8
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LinkRate {
    pub width: LinkWidth,
    pub speed: LinkSpeed,
}

impl LinkRate {
    pub fn megabits(self) -> u32 {
        self.width.lanes() * self.speed.megabits()
    }

    pub(crate) fn to_word(self) -> u64 {
        u64::from(u16::from_le_bytes([self.width as u8, self.speed as u8]))
    }

    pub(crate) fn from_word(word: u64) -> Self {
        match (LinkWidth::try_from(word as u8), LinkSpeed::try_from((word >> 8) as u8)) {
            (Ok(width), Ok(speed)) => Self { width, speed },
            _ => Self::default(),
        }
    }
}

impl Default for LinkRate {
    fn default() -> Self {
        Self { width: LinkWidth::X4, speed: LinkSpeed::Edr }
    }
}

impl fmt::Display for LinkRate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{}", self.width.lanes(), self.speed.name())
    }
}
