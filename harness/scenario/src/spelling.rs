//! Matching the words that people type against the words that the format knows.

/// The one spelling of a name: lower case, with hyphens between words.
pub fn normal(word: &str) -> String {
    word.trim().to_lowercase().replace(['_', ' '], "-")
}

/// Whether `typed` is `name` in another case, or with its words joined another way.
pub fn same(typed: &str, name: &str) -> bool {
    let (words, name) = (normal(typed), normal(name));
    let may_be_camel_case = typed.chars().any(char::is_uppercase);
    words == name || may_be_camel_case && words.replace('-', "") == name.replace('-', "")
}

/// The known name that `word` is most likely a slip for.
pub fn nearest<'a>(word: &str, known: &'a [String]) -> Option<&'a str> {
    let word = normal(word);
    let likeness = |name: &str| {
        let name = normal(name);
        let edits = strsim::normalized_damerau_levenshtein(&word, &name);
        let is_part = word.len() >= 3 && (name.contains(&word) || word.contains(&name));
        (edits + strsim::jaro_winkler(&word, &name)) / 2.0 + if is_part { 0.15 } else { 0.0 }
    };
    let scored = known.iter().rev().map(|name| (likeness(name), name.as_str()));
    scored.filter(|(score, _)| *score >= 0.55).max_by(|a, b| a.0.total_cmp(&b.0)).map(|best| best.1)
}

/// Says that `word` is no known `noun`, and what may have been meant.
pub fn unknown(noun: &str, word: &str, known: &[String]) -> String {
    let word: String = word.chars().take(60).collect();
    match nearest(&word, known) {
        Some(name) => format!("unknown {noun} `{word}`; did you mean `{name}`?"),
        None => format!("unknown {noun} `{word}`; expected one of: {}", known.join(", ")),
    }
}

/// The one of `choices` that `word` names.
pub fn choose<T: ToString>(
    noun: &str,
    word: &str,
    choices: impl IntoIterator<Item = T>,
) -> Result<T, String> {
    let mut choices: Vec<T> = choices.into_iter().collect();
    let names: Vec<String> = choices.iter().map(T::to_string).collect();
    let index = names.iter().position(|name| same(word, name));
    index.map(|index| choices.swap_remove(index)).ok_or_else(|| unknown(noun, word, &names))
}
