//! The timeline as inline SVG. Refusals have a lane and a scale of their own, or allowed traffic would dwarf them.

use jiff::{SignedDuration, Timestamp};

use super::markup::Markup;
use crate::report::Outcomes;
use crate::report::timeline::Timeline;
use crate::text::{moment, number};

const LEFT: f64 = 64.0;
const WIDTH: f64 = 1070.0;
const LANE: f64 = 64.0;
/// A short log still gets slim bars.
const FEWEST_BARS: i64 = 40;

pub(super) fn draw(page: &mut Markup, timeline: &Timeline) {
    let Some((first, bars)) = timeline.extent() else { return };
    let (slots, seconds) = (bars.max(FEWEST_BARS), timeline.bar_seconds);
    let step = WIDTH / slots as f64;
    let time = |second| Timestamp::from_second(second).map(moment).unwrap_or_default();
    page.raw("<section id=\"timeline\"><h2>Timeline</h2><p class=\"about legend\">");
    page.tag("span", "allow", "allowed").tag("span", "deny", "denied").tag("span", "would_deny", "would be denied");
    page.tag("span", "error", "failed").text(format!("Each bar is {:#}.", SignedDuration::from_secs(seconds)));
    page.raw("</p><svg viewBox=\"0 0 1140 184\" role=\"img\" aria-label=\"Decisions over time\">");

    type Lane = fn(&Outcomes) -> Vec<(&'static str, u64)>;
    let lanes: [(f64, Lane); 2] = [
        (76.0, |bar| vec![("allow", bar.allowed)]),
        (160.0, |bar| vec![("deny", bar.denied), ("would_deny", bar.would_deny), ("error", bar.errors)]),
    ];
    for (floor, parts) in lanes {
        let height = |bar| parts(bar).iter().fold(0u64, |sum, part| sum.saturating_add(part.1));
        let tallest = timeline.bars.values().map(height).max().unwrap_or(0).max(1);
        for (y, count) in [(floor, 0), (floor - LANE, tallest)] {
            page.raw("<path d=\"M").text(LEFT).raw(" ").text(y).raw("h").text(WIDTH).raw("\"/>");
            label(page, (LEFT - 8.0, y + 4.0), "end", &number(count));
        }
        for (start, bar) in &timeline.bars {
            let (x, mut y) = (LEFT + ((start - first) / seconds) as f64 * step, floor);
            for (class, count) in parts(bar).into_iter().filter(|part| part.1 > 0) {
                let height = (LANE * count as f64 / tallest as f64).max(2.0);
                y -= height;
                page.raw("<rect class=\"").raw(class);
                for (name, value) in [("x", x + 1.0), ("y", y), ("width", step - 2.0), ("height", height)] {
                    page.raw("\" ").raw(name).raw("=\"").text(format!("{value:.1}"));
                }
                page.raw("\">").tag("title", "", format!("{}: {} {class}", time(*start), number(count))).raw("</rect>");
            }
        }
    }
    for quarter in 0..4 {
        let slot = slots * quarter / 4;
        label(page, (LEFT + slot as f64 * step, 178.0), "start", &time(first + slot * seconds));
    }
    page.raw("</svg></section>\n");
}

fn label(page: &mut Markup, (x, y): (f64, f64), anchor: &'static str, text: &str) {
    page.raw("<text x=\"").text(format!("{x:.0}")).raw("\" y=\"").text(y).raw("\" text-anchor=\"").raw(anchor);
    page.raw("\">").text(text).raw("</text>");
}
