//! Outcomes over time, in bars that widen as the log's period grows. Each width divides the next, so bars merge exactly.

use std::collections::BTreeMap;

use serde::Serialize;

use super::Outcomes;
use crate::Event;
use crate::bounds::TIMELINE_BARS;
use crate::meaning::add;

/// In seconds. Past the last, widths double.
const WIDTHS: [i64; 13] = [1, 5, 10, 30, 60, 300, 600, 1800, 3600, 10_800, 21_600, 43_200, 86_400];

#[derive(Serialize)]
pub(super) struct Timeline {
    pub(super) bar_seconds: i64,
    /// By the Unix time at which each starts. Empty ones are left out.
    pub(super) bars: BTreeMap<i64, Outcomes>,
}

impl Default for Timeline {
    fn default() -> Self {
        Self { bar_seconds: 1, bars: BTreeMap::new() }
    }
}

impl Timeline {
    pub(super) fn add(&mut self, event: &Event) {
        self.bar(event.time.as_second()).count(event);
        while self.extent().is_some_and(|(_, bars)| bars > TIMELINE_BARS as i64) {
            self.bar_seconds =
                WIDTHS.into_iter().find(|&width| width > self.bar_seconds).unwrap_or(2 * self.bar_seconds);
            for (start, narrow) in std::mem::take(&mut self.bars) {
                let Outcomes { denied, would_deny, errors, allowed } = self.bar(start);
                [denied, would_deny, errors, allowed]
                    .into_iter()
                    .zip(narrow.parts())
                    .for_each(|(sum, more)| add(sum, more));
            }
        }
    }

    /// The first bar's start, and the number of bars from there to the last.
    pub(super) fn extent(&self) -> Option<(i64, i64)> {
        let (first, last) = (*self.bars.first_key_value()?.0, *self.bars.last_key_value()?.0);
        Some((first, (last - first) / self.bar_seconds + 1))
    }

    fn bar(&mut self, second: i64) -> &mut Outcomes {
        self.bars.entry(second - second.rem_euclid(self.bar_seconds)).or_default()
    }
}
