//! Taking the terms of a fault or of a capture's filter, one by one.

use softib_runtime::suggestion;

const MOST_BYTES: usize = 64 << 10;

/// What is wrong with a fault or a filter.
#[derive(Debug, thiserror::Error)]
#[error("{problem}")]
pub struct Mistake {
    /// The place of the term at fault, unless it is the kind or a term that is missing.
    pub term: Option<usize>,
    pub problem: String,
}

impl Mistake {
    pub(crate) fn general(problem: String) -> Self {
        Self { term: None, problem }
    }
}

/// Keys and kinds are the same in any case, and with `_` for `-`.
pub fn normal(word: &str) -> String {
    word.trim().to_lowercase().replace('_', "-")
}

pub struct Terms<'a> {
    kind: &'a str,
    given: Vec<(String, &'a str)>,
}

impl<'a> Terms<'a> {
    /// Checks that `terms` has only these `keys`, each once.
    pub fn of(
        kind: &'a str,
        terms: &'a [(String, String)],
        keys: &[&str],
    ) -> Result<Self, Mistake> {
        if terms.iter().map(|(key, value)| key.len() + value.len()).sum::<usize>() > MOST_BYTES {
            return Err(Mistake::general(format!(
                "the terms of `{kind}` may have {MOST_BYTES} bytes"
            )));
        }
        let mut given: Vec<(String, &str)> = Vec::new();
        for (index, (key, value)) in terms.iter().enumerate() {
            let key = Some(normal(key)).filter(|key| key != "opcode").unwrap_or("operation".into());
            let problem = if !keys.contains(&key.as_str()) {
                format!(
                    "`{kind}` has no key `{}`{}",
                    key.escape_debug(),
                    suggestion(&key, keys.iter().copied())
                )
            } else if given.iter().any(|(earlier, _)| *earlier == key) {
                format!("`{key}` is given twice")
            } else if value.trim().is_empty() {
                format!("`{key}` needs a value, as in {key}=VALUE")
            } else {
                given.push((key, value.trim()));
                continue;
            };
            return Err(Mistake { term: Some(index), problem });
        }
        Ok(Self { kind, given })
    }

    /// `read` fails with the rest of the sentence "`key` is `value`...".
    pub fn get<T>(
        &self,
        key: &str,
        read: impl FnOnce(&str) -> Result<T, String>,
    ) -> Result<Option<T>, Mistake> {
        let Some(index) = self.place(key) else { return Ok(None) };
        let value = self.given[index].1;
        read(value).map(Some).map_err(|problem| Mistake {
            term: Some(index),
            problem: format!("`{key}` is `{}`: {problem}", value.escape_debug()),
        })
    }

    pub fn need<T>(
        &self,
        key: &str,
        read: impl FnOnce(&str) -> Result<T, String>,
    ) -> Result<T, Mistake> {
        self.get(key, read)?
            .ok_or_else(|| Mistake::general(format!("`{}` needs `{key}`", self.kind)))
    }

    /// The one of `keys` that is given, if any is.
    pub fn one_of(&self, keys: &[&'static str]) -> Result<Option<&'static str>, Mistake> {
        let mut given = keys.iter().copied().filter(|key| self.place(key).is_some());
        match (given.next(), given.next()) {
            (Some(one), Some(other)) => Err(Mistake {
                term: self.place(other),
                problem: format!("`{one}` and `{other}` cannot be given together"),
            }),
            (one, _) => Ok(one),
        }
    }

    fn place(&self, key: &str) -> Option<usize> {
        self.given.iter().position(|(given, _)| given == key)
    }
}
