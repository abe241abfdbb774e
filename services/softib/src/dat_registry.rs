//! The file from which libdat2 learns of providers: the fabric's own, then the machine's.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::{env, fs, io};

/// Names the registry to libdat2, in place of the machine's.
pub const VARIABLE: &str = "DAT_OVERRIDE";
const MACHINE_REGISTRY: &str = "/etc/dat.conf";
const PROVIDER_LIBRARY: &str = "libsoftib_dat.so";

/// The OpenFabrics providers that need an adapter's name, on the default adapter's first port.
const OPENFABRICS: [(&str, &str); 2] =
    [("ofa-v2-softib0-1", "libdaploscm.so.2"), ("ofa-v2-softib0-1u", "libdaploucm.so.2")];

/// Writes the registry into a fabric's directory, unless it is there, and returns its path.
pub fn write(directory: &Path) -> io::Result<PathBuf> {
    let inherited = env::var_os(VARIABLE).unwrap_or_else(|| MACHINE_REGISTRY.into());
    let inherited = fs::read(inherited).unwrap_or_default();
    let text = registry(&directory.join(PROVIDER_LIBRARY), &String::from_utf8_lossy(&inherited));
    // Programs on one fabric may inherit different registries.
    let mut hasher = DefaultHasher::new();
    text.hash(&mut hasher);
    let path = directory.join(format!("dat-{:016x}.conf", hasher.finish()));
    if !path.exists() {
        let draft = path.with_extension(std::process::id().to_string());
        fs::write(&draft, text)?;
        fs::rename(draft, &path)?;
    }
    Ok(path)
}

/// An outer fabric's lines go.
fn registry(library: &Path, inherited: &str) -> String {
    let line = |name, library: &str, version, parameter| {
        format!("{name} u2.0 nonthreadsafe default \"{library}\" {version} \"{parameter}\" \"\"\n")
    };
    let library = library.to_string_lossy().replace('\\', "\\\\").replace('"', "\\\"");
    let mut text = line("softib", &library, "softib.1.0", "");
    text.extend(OPENFABRICS.map(|(name, library)| line(name, library, "dapl.2.0", "softib0 1")));
    let is_ours = |name| name == "softib" || OPENFABRICS.iter().any(|(ours, _)| *ours == name);
    for theirs in inherited.trim_start_matches('\u{feff}').lines() {
        if !theirs.split_whitespace().next().is_some_and(is_ours) {
            text.extend([theirs, "\n"]);
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_inherited_lines_stay_and_ours_come_once() {
        let outer = registry(Path::new("/outer/lib.so"), "\u{feff}# banner\r\ntheirs u2.0");
        let inner = registry(Path::new("/inner dir/lib.so"), &outer);
        assert!(inner.starts_with("softib u2.0 nonthreadsafe default \"/inner dir/lib.so\" "));
        assert!(inner.ends_with("\"\"\n# banner\ntheirs u2.0\n"));
        assert_eq!(inner.lines().count(), 5);
    }
}
