//! Users' text, made safe to show.

/// `text` with nothing in it that a terminal would obey.
pub fn printable(text: &str) -> String {
    let reorders = |it| matches!(it, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() || reorders(character) {
            safe.extend(character.escape_default());
        } else {
            safe.push(character);
        }
    }
    safe
}

#[cfg(test)]
mod tests {
    #[test]
    fn escape_sequences_become_plain_text() {
        assert_eq!(super::printable("né\x1b[2J\r\u{202e}"), r"né\u{1b}[2J\r\u{202e}");
    }
}
