//! The TOML parser's complaints, in words that name the cause.

use softib_runtime::suggestion;

/// What is wrong at the place in `text` that `error` points to.
pub fn toml_complaint(text: &str, error: &toml::de::Error) -> String {
    let (message, place) = (error.message().trim_end(), error.span().unwrap_or(0..0).start);
    let start = text.get(..place).and_then(|before| before.rfind('\n')).map_or(0, |end| end + 1);
    let line = text[start..].lines().next().unwrap_or_default();
    let mut quoted = message.split('`').skip(1).step_by(2);
    // Serde lists every known key after an unknown one; the nearest is of more use.
    if let Some(key) = quoted.next().filter(|_| message.starts_with("unknown field")) {
        return format!("unknown key `{}`{}", key.escape_debug(), suggestion(key, quoted));
    }
    let message = in_plain_words(message).replace(char::is_control, " ");
    match line.chars().find(|&it| is_typographic(it)) {
        Some(odd) => format!(
            "{message}; the line has U+{:04X}, which only looks like a plain space or quote",
            u32::from(odd)
        ),
        None => message,
    }
}

/// What text picks up on its way through a web page or a word processor.
fn is_typographic(character: char) -> bool {
    !character.is_ascii() && character.is_whitespace() || "‘’“”".contains(character)
}

fn in_plain_words(message: &str) -> String {
    let Some((found, "u32" | "u64" | "i64")) = message.rsplit_once(", expected ") else {
        return message.to_owned();
    };
    match found.strip_prefix("invalid type: string ") {
        Some(text) => format!("{text} must be a whole number, without quotes"),
        None => format!("{found}, expected a whole number that is not negative or too large"),
    }
}
