//! Adds rules to a manifest's text and leaves every other byte alone. The caller loads the result to check it.

use serde_json::{Value, json};

use super::draft::Draft;
use crate::text::{ascii_json, visible};

pub(super) fn is_json(text: &str) -> bool {
    serde_json::from_str::<Value>(text).is_ok()
}

/// `None` if the layout is one that this cannot edit.
pub(super) fn insert(text: &str, drafts: &[Draft]) -> Option<String> {
    if drafts.is_empty() {
        return Some(text.to_owned());
    }
    if let Ok(mut manifest) = serde_json::from_str::<Value>(text) {
        let network = manifest.as_object_mut()?.entry("network").or_insert(json!({}));
        let allow = network.as_object_mut()?.entry("allow").or_insert(json!([]));
        allow.as_array_mut()?.extend(drafts.iter().map(|draft| Value::Object(draft.keys.clone())));
        return Some(serde_json::to_string_pretty(&manifest).ok()? + "\n");
    }
    let text = if text.ends_with('\n') { text.to_owned() } else { format!("{text}\n") };
    let lines = lines(&text);
    let splice = |from: usize, to: usize, new: String| Some([text.get(..from)?, &new, text.get(to..)?].concat());
    let top = lines.first()?.indent;
    let Some(network) = find(&lines, top, "network") else {
        let rules = block(drafts, top + 4);
        return splice(text.len(), text.len(), format!("{:top$}network:\n{:top$}  allow:\n{rules}", "", ""));
    };
    let (network, body) = (lines.get(network)?, below(&lines, network));
    let indent = body.first().map_or(top + 2, |line| line.indent);
    let (allow, items) = match find(body, indent, "allow") {
        _ if network.value().starts_with('{') => {
            let key = network.start + text.get(network.start..)?.find("allow:")?;
            return insert_flow(&text, key, drafts, top + 4);
        }
        Some(allow) => (body.get(allow)?, below(body, allow)),
        None => {
            let end = body.last().unwrap_or(network).end;
            return splice(end, end, format!("{:indent$}allow:\n{}", "", block(drafts, indent + 2)));
        }
    };
    match (allow.value(), items.first()) {
        ("[]" | "null" | "~", None) => {
            let line = allow.whole.replacen(&format!(" {}", allow.value()), "", 1);
            splice(allow.start, allow.end, line + &block(drafts, indent + 2))
        }
        ("", first) if first.is_none_or(|item| item.content.starts_with('-')) => {
            let end = items.last().unwrap_or(allow).end;
            // Comments that are indented below the last item stay with it.
            let is_trailing =
                |line: &&str| line.trim().starts_with('#') && line.len() - line.trim_start().len() > indent;
            let end = end + text.get(end..)?.split_inclusive('\n').take_while(is_trailing).map(str::len).sum::<usize>();
            splice(end, end, block(drafts, first.map_or(indent + 2, |item| item.indent)))
        }
        _ => insert_flow(&text, allow.start, drafts, indent + 2),
    }
}

/// Adds to the `[…]` list that opens after `from`.
fn insert_flow(text: &str, from: usize, drafts: &[Draft], indent: usize) -> Option<String> {
    let (mut depth, mut quote, mut comment, mut escaped) = (0, None, false, false);
    // The last character that is neither space nor comment, and the one just before this.
    let (mut last, mut before) = ((from, ' '), ' ');
    for (at, c) in text.get(from..)?.char_indices().map(|(at, c)| (from + at, c)) {
        let after_space = std::mem::replace(&mut before, c).is_whitespace();
        match (quote, c) {
            _ if comment => comment = c != '\n',
            _ if std::mem::take(&mut escaped) => {}
            (Some('"'), '\\') => escaped = true,
            (Some(open), _) => quote = (c != open).then_some(open),
            (_, '#') if after_space => comment = true,
            (_, '"' | '\'') if "[{,:'".contains(last.1) => quote = Some(c),
            (_, '[') => depth += 1,
            (_, ']') if depth > 1 => depth -= 1,
            (_, ']') => {
                let end = last.0 + last.1.len_utf8();
                let comma = if "[,".contains(last.1) { "" } else { "," };
                let rules = drafts.iter().map(|draft| {
                    let keys: Vec<_> =
                        draft.keys.iter().map(|(key, value)| format!("{key}: {}", flow(value))).collect();
                    format!("{}{:indent$}{{{}}},\n", comments(draft, indent), "", keys.join(", "))
                });
                let (head, between, rules) =
                    (text.get(..end)?, text.get(end..at)?.trim_end(), rules.collect::<String>());
                return Some(format!("{head}{comma}{between}\n{rules}{:indent$}{}", "", text.get(at..)?));
            }
            _ => {}
        }
        if !comment && !c.is_whitespace() {
            last = (at, c);
        }
    }
    None
}

/// The rules as the items of a block list.
pub(super) fn block(drafts: &[Draft], indent: usize) -> String {
    let rule = |draft: &Draft| {
        let keys: Vec<_> = draft.keys.iter().map(|(key, value)| format!("{key}: {}\n", flow(value))).collect();
        format!("{}{:indent$}- {}", comments(draft, indent), "", keys.join(&" ".repeat(indent + 2)))
    };
    drafts.iter().map(rule).collect()
}

fn comments(draft: &Draft, indent: usize) -> String {
    draft.notes.iter().map(|note| format!("{:indent$}# {}\n", "", visible(note))).collect()
}

/// A value on one line, quoted wherever YAML could read it as anything but text.
fn flow(value: &Value) -> String {
    let is_plain = |text: &str| {
        text.starts_with(|c: char| c.is_ascii_alphabetic())
            && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
            && !["null", "true", "false", "yes", "no", "on", "off", "y", "n"].contains(&&*text.to_ascii_lowercase())
    };
    match value {
        Value::Array(items) => format!("[{}]", items.iter().map(flow).collect::<Vec<_>>().join(", ")),
        Value::String(text) if is_plain(text) => text.clone(),
        _ => ascii_json(&value.to_string()).into_owned(),
    }
}

/// A line that is more than a comment.
struct Line<'a> {
    start: usize,
    end: usize,
    indent: usize,
    whole: &'a str,
    content: &'a str,
}

impl Line<'_> {
    fn value(&self) -> &str {
        let value = self.content.split_once(':').map_or("", |(_, value)| value);
        value.split(" #").next().unwrap_or_default().trim()
    }
}

fn lines(text: &str) -> Vec<Line<'_>> {
    let mut end = 0;
    let lines = text.split_inclusive('\n').map(|whole| {
        end += whole.len();
        Line {
            start: end - whole.len(),
            end,
            indent: whole.len() - whole.trim_start().len(),
            whole,
            content: whole.trim(),
        }
    });
    let is_blank =
        |line: &Line| line.content.is_empty() || ["#", "%", "---"].iter().any(|it| line.content.starts_with(it));
    lines.filter(|line| !is_blank(line)).collect()
}

fn find(lines: &[Line], indent: usize, key: &str) -> Option<usize> {
    let has_key =
        |line: &Line| line.content.split_once(':').is_some_and(|(it, _)| it.trim_matches(['"', '\'', ' ']) == key);
    lines.iter().position(|line| line.indent == indent && has_key(line))
}

/// The lines that belong to the key at `index`. A list's items may stand at the key's own depth.
fn below<'a, 'b>(lines: &'a [Line<'b>], index: usize) -> &'a [Line<'b>] {
    let Some((key, rest)) = lines.get(index..).and_then(<[_]>::split_first) else { return &[] };
    let belongs =
        |line: &&Line| line.indent > key.indent || (line.indent == key.indent && line.content.starts_with('-'));
    rest.get(..rest.iter().take_while(belongs).count()).unwrap_or_default()
}
