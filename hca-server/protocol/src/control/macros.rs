//! Shorthand for shapes that control messages share.

/// An enumeration with fixed numbers and, for each, the name that messages call it by.
macro_rules! numbered {
    ($(#[$meta:meta])* pub enum $name:ident {
        $($(#[$variant_meta:meta])* $variant:ident $(= $number:literal)? => $text:literal,)*
    }) => {
        messages! {
            $(#[$meta])*
            #[derive(Copy, Hash, PartialOrd, Ord, num_enum::TryFromPrimitive)]
            #[repr(u8)]
            pub enum $name {
                $($(#[$variant_meta])* $variant $(= $number)?,)*
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(match self {
                    $(Self::$variant => $text,)*
                })
            }
        }
    };
}

/// A set of flags. Unknown bits survive the trip, so that the server can refuse them.
macro_rules! flags {
    ($(#[$meta:meta])* pub struct $name:ident: $bits:ty { $($flags:tt)* }) => {
        messages! {
            $(#[$meta])*
            #[derive(Copy, Default, Hash)]
            #[derive(zerocopy::FromBytes, zerocopy::IntoBytes)]
            #[derive(zerocopy::Immutable, zerocopy::KnownLayout)]
            #[repr(transparent)]
            pub struct $name($bits);
        }

        bitflags::bitflags! {
            impl $name: $bits { $($flags)* }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                bitflags::parser::to_writer(self, f)
            }
        }
    };
}
