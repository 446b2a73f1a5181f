//! HTML that cannot be injected into: markup comes only from string literals, and all other text is escaped.

use crate::bounds::PAGE_ROWS;
use crate::text::{number, visible};

#[derive(Default)]
pub(super) struct Markup(pub(super) String);

/// A table's column: its heading, and whether it holds figures.
pub(super) type Column = (&'static str, bool);

impl Markup {
    pub(super) fn raw(&mut self, markup: &'static str) -> &mut Self {
        self.0.push_str(markup);
        self
    }

    /// Safe between tags and inside a quoted attribute.
    pub(super) fn text(&mut self, text: impl ToString) -> &mut Self {
        for c in visible(&text.to_string()).chars() {
            match c {
                '&' => self.0.push_str("&amp;"),
                '<' => self.0.push_str("&lt;"),
                '>' => self.0.push_str("&gt;"),
                '"' => self.0.push_str("&quot;"),
                '\'' => self.0.push_str("&#39;"),
                _ => self.0.push(c),
            }
        }
        self
    }

    pub(super) fn tag(&mut self, name: &'static str, class: &'static str, text: impl ToString) -> &mut Self {
        self.raw("<").raw(name);
        if !class.is_empty() {
            self.raw(" class=\"").raw(class).raw("\"");
        }
        self.raw(">").text(text).raw("</").raw(name).raw(">")
    }

    /// An element for each of `texts`.
    pub(super) fn tags(&mut self, name: &'static str, class: &'static str, texts: &[impl ToString]) -> &mut Self {
        for text in texts {
            self.tag(name, class, text.to_string());
        }
        self
    }

    /// A cell that sorts by `value`.
    pub(super) fn figure(&mut self, value: u64, shown: impl Fn(u64) -> String) -> &mut Self {
        self.raw("<td class=\"figure\" data-value=\"").text(value).raw("\">").text(shown(value)).raw("</td>")
    }

    /// `write` opens each row's `<tr>`, as some have attributes. With no rows there is no section.
    pub(super) fn table<T>(
        &mut self,
        (id, title, about): (&'static str, &'static str, &'static str),
        columns: &[Column],
        rows: &[T],
        write: impl Fn(&mut Self, &T),
    ) {
        if rows.is_empty() {
            return;
        }
        self.raw("<section id=\"").raw(id).raw("\"><h2>").raw(title).raw(" ");
        self.tag("span", "count", number(rows.len() as u64)).raw("</h2>").tag("p", "about", about);
        self.raw("<div class=\"scroll\"><table><thead><tr>");
        for &(heading, is_figure) in columns {
            self.raw(if is_figure { "<th scope=\"col\" class=\"figure\">" } else { "<th scope=\"col\">" });
            self.tag("button", "", heading).raw("</th>");
        }
        self.raw("</tr></thead><tbody>\n");
        for row in rows.iter().take(PAGE_ROWS) {
            write(self, row);
            self.raw("</tr>\n");
        }
        self.raw("</tbody></table></div>");
        if rows.len() > PAGE_ROWS {
            let note =
                format!("The first {} rows are shown; `outgate report --json` has all.", number(PAGE_ROWS as u64));
            self.tag("p", "about", note);
        }
        self.raw("</section>\n");
    }
}
