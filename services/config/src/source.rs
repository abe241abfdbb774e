//! A file of the user's, and complaints that point into it.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use softib_topology::toml_complaint;
use toml::Spanned;

const VERSION: u32 = 1;
const MOST_BYTES: u64 = 4 << 20;

#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("cannot read {}: {}", .0.display(), .1)]
    Unreadable(PathBuf, io::Error),
    #[error("{}:{line}: {problem}", .path.display())]
    Invalid { path: PathBuf, line: usize, problem: String },
    #[error("`{name}` is neither a built-in profile nor a file{hint}")]
    UnknownProfile { name: String, hint: String },
}

#[derive(Debug, Default)]
pub struct Source {
    pub path: PathBuf,
    pub text: String,
}

impl Source {
    pub fn read(path: &Path) -> Result<Self, ConfigError> {
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(MOST_BYTES + 1).read_to_end(&mut bytes))
            .map_err(|error| ConfigError::Unreadable(path.to_owned(), error))?;
        let source =
            Self { path: path.to_owned(), text: encoding_rs::UTF_8.decode(&bytes).0.into_owned() };
        if bytes.len() as u64 > MOST_BYTES {
            return Err(source.error(0..0, format!("the file has more than {MOST_BYTES} bytes")));
        }
        Ok(source)
    }

    pub(crate) fn parse<T: DeserializeOwned>(&self) -> Result<T, ConfigError> {
        toml::from_str(&self.text).map_err(|error| {
            self.error(error.span().unwrap_or(0..0), toml_complaint(&self.text, &error))
        })
    }

    pub(crate) fn check_version(&self, version: Option<&Spanned<u32>>) -> Result<(), ConfigError> {
        match version {
            None => {
                Err(self.error(0..0, format!("the file must begin with `version = {VERSION}`")))
            }
            Some(version) if *version.get_ref() != VERSION => {
                let problem =
                    format!("`version` is {}; this SoftIB reads {VERSION}", version.get_ref());
                Err(self.error(version.span(), problem))
            }
            Some(_) => Ok(()),
        }
    }

    /// Where `word` first stands by itself from `start` on, or else `start`.
    pub(crate) fn find_word(&self, word: &str, start: usize) -> usize {
        let joins = |it: char| it.is_alphanumeric() || it == '_';
        let mut places = self.text[start..].match_indices(word).map(|(at, _)| start + at);
        let is_whole = |&at: &usize| {
            !self.text[..at].ends_with(joins) && !self.text[at + word.len()..].starts_with(joins)
        };
        places.find(is_whole).unwrap_or(start)
    }

    pub(crate) fn error(&self, span: Range<usize>, problem: String) -> ConfigError {
        let line = 1 + self.text.bytes().take(span.start).filter(|&byte| byte == b'\n').count();
        ConfigError::Invalid { path: self.path.clone(), line, problem }
    }
}
