//! TOML tables that remember where each key stood.

use serde_json::{Value, json};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::error::Mistake;
use crate::keys::Key;
use crate::{codec, spelling};

/// The entries of a table that have not yet been taken, in the file's order.
pub struct Table<'a> {
    offset: usize,
    entries: Vec<Entry<'a>>,
}

pub struct Entry<'a> {
    pub name: String,
    offset: usize,
    value: DeValue<'a>,
}

impl<'a> Table<'a> {
    pub fn parse(text: &'a str) -> Result<Self, Mistake> {
        let root = DeTable::parse(text).map_err(|error| {
            let offset = error.span().map_or(0, |span| span.start);
            Mistake { offset, message: explain_syntax(error.message(), text, offset) }
        })?;
        Ok(Self::new(0, root.into_inner()))
    }

    fn new(offset: usize, table: DeTable<'a>) -> Self {
        let entry = |(name, value): (Spanned<_>, Spanned<_>)| Entry {
            offset: name.span().start,
            name: String::from(name.into_inner()),
            value: value.into_inner(),
        };
        let mut entries: Vec<_> = table.into_iter().map(entry).collect();
        entries.sort_by_key(|entry| entry.offset);
        Self { offset, entries }
    }

    pub fn entries(&self) -> &[Entry<'a>] {
        &self.entries
    }

    pub fn has(&self, name: &str) -> bool {
        self.entries.iter().any(|entry| entry.name == name)
    }

    /// A mistake at the key `name`, or at the table's head if it has no such key.
    pub fn mistake(&self, name: &str, message: impl Into<String>) -> Mistake {
        let entry = self.entries.iter().find(|entry| entry.name == name);
        Mistake { offset: entry.map_or(self.offset, |entry| entry.offset), message: message.into() }
    }

    pub fn take(&mut self, name: &str) -> Option<Entry<'a>> {
        let index = self.entries.iter().position(|entry| entry.name == name)?;
        Some(self.entries.remove(index))
    }

    pub fn take_table(&mut self, name: &str) -> Result<Option<Self>, Mistake> {
        let Some(entry) = self.take(name) else { return Ok(None) };
        match entry.value {
            DeValue::Table(table) => Ok(Some(Self::new(entry.offset, table))),
            _ => Err(entry.mistake(format!("`{name}` is one table; start it with [{name}]"))),
        }
    }

    /// A lone table is a list of one.
    pub fn take_tables(&mut self, name: &str) -> Result<Vec<Self>, Mistake> {
        let Some(entry) = self.take(name) else { return Ok(Vec::new()) };
        let items = match entry.value {
            DeValue::Array(items) => items.into_iter().collect(),
            lone => vec![Spanned::new(entry.offset..entry.offset, lone)],
        };
        let table = |item: Spanned<DeValue<'a>>| match (item.span().start, item.into_inner()) {
            (offset, DeValue::Table(table)) => Ok(Self::new(offset, table)),
            (offset, _) => Err(Mistake { offset, message: format!("each `{name}` is a table") }),
        };
        items.into_iter().map(table).collect()
    }

    /// Reads the key that says which of `choices` this table is.
    pub fn kind<T: ToString>(
        &self,
        tag: &str,
        noun: &str,
        choices: impl IntoIterator<Item = T>,
    ) -> Result<T, Mistake> {
        let Some(entry) = self.entries.iter().find(|entry| entry.name == tag) else {
            let tags = [tag.to_string()];
            let slip = self.entries.iter().find(|it| spelling::nearest(&it.name, &tags).is_some());
            let names: Vec<_> = choices.into_iter().map(|choice| choice.to_string()).collect();
            return Err(match slip {
                Some(entry) => entry.mistake(spelling::unknown("key", &entry.name, &tags)),
                None => {
                    self.mistake(tag, format!("this {noun} needs a `{tag}`: {}", names.join(", ")))
                }
            });
        };
        let word = codec::text(&to_json(&entry.value), "a name");
        word.and_then(|word| spelling::choose(noun, &word, choices)).map_err(|it| entry.mistake(it))
    }

    /// Sets each of `keys` that the table has.
    pub fn fill(&self, keys: &mut [Key<'_>]) -> Result<(), Mistake> {
        for entry in &self.entries {
            keys.iter_mut()
                .filter(|key| key.name == entry.name)
                .try_for_each(|key| entry.set(key))?;
        }
        match keys.iter().find(|key| key.required && !self.has(key.name)) {
            Some(key) => {
                Err(self.mistake("", format!("`{}` is missing ({})", key.name, key.about)))
            }
            None => Ok(()),
        }
    }

    /// Refuses any entry that is neither one of `keys` nor one of `others`. `misplaced` may know
    /// better than a spelling what is wrong with it.
    pub fn only(
        &self,
        keys: &[Key<'_>],
        others: &[&str],
        misplaced: impl Fn(&str) -> Option<String>,
    ) -> Result<(), Mistake> {
        let known = keys.iter().map(|key| key.name).chain(others.iter().copied());
        let known: Vec<_> = known.map(String::from).collect();
        match self.entries.iter().find(|entry| !known.contains(&entry.name)) {
            Some(entry) => {
                let misspelt = || spelling::unknown("key", &entry.name, &known);
                Err(entry.mistake(misplaced(&entry.name).unwrap_or_else(misspelt)))
            }
            None => Ok(()),
        }
    }
}

impl Entry<'_> {
    pub fn mistake(&self, message: impl Into<String>) -> Mistake {
        Mistake { offset: self.offset, message: message.into() }
    }

    fn set(&self, key: &mut Key<'_>) -> Result<(), Mistake> {
        let Err(message) = key.set(&to_json(&self.value)) else { return Ok(()) };
        // A list or table may span lines: blame the item that fails on its own.
        let items: Vec<(usize, Value)> = match &self.value {
            DeValue::Array(items) => items
                .iter()
                .map(|item| (item.span().start, json!([to_json(item.get_ref())])))
                .collect(),
            DeValue::Table(table) => {
                let lone = |name: &str, value| json!({ name: to_json(value) });
                table
                    .iter()
                    .map(|(k, v)| (k.span().start, lone(k.get_ref(), v.get_ref())))
                    .collect()
            }
            _ => Vec::new(),
        };
        let culprit = items.into_iter().find(|(_, item)| key.set(item).as_ref() == Err(&message));
        let offset = culprit.map_or(self.offset, |(offset, _)| offset);
        Err(Mistake { offset, message: format!("{}: {message}", self.name) })
    }
}

/// Numbers that JSON cannot hold become text, which every scalar's codec reads.
fn to_json(value: &DeValue<'_>) -> Value {
    match value {
        DeValue::String(text) => json!(text),
        DeValue::Boolean(switch) => json!(switch),
        DeValue::Integer(number) => i64::from_str_radix(number.as_str(), number.radix())
            .map_or_else(|_| json!(number.to_string()), Value::from),
        DeValue::Float(number) => match number.as_str().parse::<f64>() {
            Ok(finite) if finite.is_finite() => json!(finite),
            _ => json!(number.as_str()),
        },
        DeValue::Datetime(time) => json!(time.to_string()),
        DeValue::Array(items) => items.iter().map(|item| to_json(item.get_ref())).collect(),
        DeValue::Table(table) => {
            table.iter().map(|(name, value)| (name.to_string(), to_json(value.get_ref()))).collect()
        }
    }
}

/// Adds the cure for the commonest slip: a word, or a number and its unit, without straight quotes.
fn explain_syntax(message: &str, text: &str, offset: usize) -> String {
    let before = text.get(..offset).unwrap_or_default();
    let line = text[before.rfind('\n').map_or(0, |end| end + 1)..].lines().next();
    let assignment = line.and_then(|line| line.split('#').next()?.split_once('='));
    let bare = assignment.filter(|(_, value)| {
        let value = value.trim();
        !value.is_empty()
            && !value.contains(['"', '\'', '[', '{'])
            && DeValue::parse(value).is_err()
    });
    match bare.map(|(key, value)| (key.trim(), value.trim().trim_matches(['“', '”', '‘', '’'])))
    {
        Some((key, value)) => format!("this value needs quotes; did you mean {key} = \"{value}\"?"),
        None => message.into(),
    }
}
