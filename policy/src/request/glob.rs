//! Wildcard matching, without recursion or allocation, in time bounded by the pattern's length times the text's.

/// Whether `items` matches `pattern`, where each star stands for any number of items.
pub(crate) fn matches<P, I>(
    mut pattern: P,
    mut items: I,
    is_star: impl Fn(&P::Item) -> bool,
    same: impl Fn(P::Item, I::Item) -> bool,
) -> bool
where
    P: Iterator + Clone,
    I: Iterator + Clone,
{
    // Only the latest star ever needs to take more items.
    let mut latest_star = None;
    loop {
        let part = pattern.next();
        if part.as_ref().is_some_and(&is_star) {
            latest_star = Some((pattern.clone(), items.clone()));
            continue;
        }
        let advanced = match (part, items.next()) {
            (None, None) => return true,
            (Some(part), Some(item)) => same(part, item),
            _ => false,
        };
        if !advanced {
            let Some((after_star, taken)) = &mut latest_star else { return false };
            if taken.next().is_none() {
                return false;
            }
            (pattern, items) = (after_star.clone(), taken.clone());
        }
    }
}

/// Whether `text` matches `pattern`, where `*` stands for any bytes.
pub(crate) fn matches_bytes(pattern: &[u8], text: &[u8]) -> bool {
    matches(pattern.iter(), text.iter(), |&&byte| byte == b'*', |a, b| a == b)
}
