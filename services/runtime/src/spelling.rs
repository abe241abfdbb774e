//! Helping with a name that was mistyped.

/// Comparing costs time and memory by the product of two lengths, and a file may hold any name.
const COMPARED_CHARACTERS: usize = 64;

/// A question that offers the candidate most like `name`, to follow a complaint about it.
pub fn suggestion<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    let name = beginning(name);
    let distance = |candidate: &&str| strsim::damerau_levenshtein(&name, &beginning(candidate));
    let nearest = candidates.into_iter().min_by_key(distance);
    nearest.map(|nearest| format!("; did you mean `{nearest}`?")).unwrap_or_default()
}

fn beginning(name: &str) -> String {
    name.chars().take(COMPARED_CHARACTERS).flat_map(char::to_lowercase).collect()
}
