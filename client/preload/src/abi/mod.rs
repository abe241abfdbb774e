//! The C structures of the kernel's verbs interface and of libibverbs.
//!
//! Fields keep their C names, by which a test compares every layout with the system's headers.

/// Declares structures, and for the test their `LAYOUTS`. A field whose name starts with an
/// underscore stands for padding, or for C fields that are of no interest.
macro_rules! structures {
    ($attributes:tt $($(#[$doc:meta])* pub struct $name:ident = $c_name:literal { $($fields:tt)* })*) => {
        $(structures!(@declare $attributes $(#[$doc])* $name { $($fields)* });)*
        #[cfg(test)]
        pub(super) const LAYOUTS: &[super::Layout] = &[$(structures!(@layout $name $c_name { $($fields)* })),*];
    };
    (@declare [$($attribute:meta)*] $(#[$doc:meta])* $name:ident { $($field:ident: $type:ty),* $(,)? }) => {
        $(#[$doc])*
        $(#[$attribute])*
        #[repr(C)]
        pub struct $name { $(pub $field: $type),* }
    };
    (@layout $name:ident $c_name:literal { $($field:ident: $type:ty),* $(,)? }) => {
        super::Layout {
            c_name: $c_name,
            size: size_of::<$name>(),
            fields: &[$((stringify!($field), std::mem::offset_of!($name, $field), size_of::<$type>())),*],
        }
    };
}

pub mod kernel;
pub mod library;

#[cfg(test)]
struct Layout {
    /// Ends in `...` if the C structure has further fields, before or after ours.
    c_name: &'static str,
    size: usize,
    /// Name, offset and size.
    fields: &'static [(&'static str, usize, usize)],
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::process::{Command, Stdio};

    use super::*;

    fn assertions(layout: &Layout) -> Vec<String> {
        let (name, is_partial) =
            (layout.c_name.trim_end_matches("..."), layout.c_name.ends_with("..."));
        let start = format!("offsetof(struct {name}, {})", layout.fields[0].0);
        let fields = layout.fields.iter().filter(|(field, ..)| !field.starts_with('_'));
        let places = fields.map(|(field, offset, size)| {
            format!(
                "offsetof(struct {name}, {field}) - {start} == {offset} \
                 && sizeof(((struct {name} *)0)->{field}) == {size}"
            )
        });
        let relation = if is_partial { ">=" } else { "==" };
        places.chain([format!("sizeof(struct {name}) {relation} {}", layout.size)]).collect()
    }

    #[test]
    fn layouts_match_the_system_headers() {
        let headers =
            ["stddef", "infiniband/verbs", "rdma/rdma_user_ioctl_cmds", "rdma/rdma_user_rxe"];
        let mut source = headers.map(|header| format!("#include <{header}.h>\n")).concat();
        for condition in kernel::LAYOUTS.iter().chain(library::LAYOUTS).flat_map(assertions) {
            source += &format!("_Static_assert({condition}, \"layout\");\n");
        }
        let mut compiler = Command::new("cc");
        compiler.args(["-fsyntax-only", "-x", "c", "-"]).stdin(Stdio::piped());
        let mut compiler = compiler.spawn().expect("a C compiler is installed");
        compiler.stdin.take().unwrap().write_all(source.as_bytes()).unwrap();
        assert!(
            compiler.wait().unwrap().success(),
            "a layout differs; see the compiler's messages"
        );
    }
}
