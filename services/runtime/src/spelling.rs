//! Helping with a name that was mistyped.

/// A question that offers the candidate most like `name`, to follow a complaint about it.
pub fn suggestion<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    let name = name.to_lowercase();
    let distance = |candidate: &&str| strsim::damerau_levenshtein(&name, &candidate.to_lowercase());
    let nearest = candidates.into_iter().min_by_key(distance);
    nearest.map(|nearest| format!("; did you mean `{nearest}`?")).unwrap_or_default()
}
