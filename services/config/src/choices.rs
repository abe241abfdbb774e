//! The words that the command line and the configuration file share.

use clap::ValueEnum;
use serde::Deserialize;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum, Deserialize)]
#[serde(try_from = "String")]
pub enum Link {
    #[value(alias = "infiniband")]
    Ib,
    Roce,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum, Deserialize)]
#[serde(try_from = "String")]
pub enum Manager {
    Builtin,
    None,
}

/// A word of the command line's, in any case.
fn choice<T: ValueEnum>(word: &str) -> Result<T, String> {
    T::from_str(word.trim(), true).map_err(|_| {
        let choices = T::value_variants().iter().filter_map(T::to_possible_value);
        let choices: Vec<_> = choices.map(|choice| format!("`{}`", choice.get_name())).collect();
        format!("`{word}` is not {}", choices.join(" or "))
    })
}

impl TryFrom<String> for Link {
    type Error = String;

    fn try_from(word: String) -> Result<Self, String> {
        choice(&word)
    }
}

impl TryFrom<String> for Manager {
    type Error = String;

    fn try_from(word: String) -> Result<Self, String> {
        choice(&word)
    }
}
