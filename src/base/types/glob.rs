//! Redis's patterns, over bytes: `*`, `?`, `[a-c]`, `[^a]` and `\`.

/// It takes at most the product of the two lengths in steps.
pub fn matches(mut pattern: &[u8], mut text: &[u8]) -> bool {
    // What follows the last star, and the text that it was last tried on.
    let mut retry = None;
    loop {
        if let [b'*', rest @ ..] = pattern {
            (pattern, retry) = (rest, Some((rest, text)));
            continue;
        }
        let Some((byte, after)) = text.split_first() else { return pattern.is_empty() };
        match (take(pattern, *byte), retry) {
            (Some(rest), _) => (pattern, text) = (rest, after),
            (None, Some((rest, [_, later @ ..]))) => {
                (pattern, text, retry) = (rest, later, Some((rest, later)))
            }
            (None, _) => return false,
        }
    }
}

/// The rest of the pattern, if its first item stands for `byte`.
fn take(pattern: &[u8], byte: u8) -> Option<&[u8]> {
    let (is_negated, mut class) = match pattern {
        [] => return None,
        [b'?', rest @ ..] => return Some(rest),
        [b'[', b'^', class @ ..] => (true, class),
        [b'[', class @ ..] => (false, class),
        [b'\\', literal, rest @ ..] | [literal, rest @ ..] => {
            return (*literal == byte).then_some(rest);
        }
    };
    let mut is_in = false;
    loop {
        let (first, last, rest) = match class {
            [] | [b']', ..] => {
                return (is_in != is_negated).then(|| class.get(1..).unwrap_or_default());
            }
            [b'\\', literal, rest @ ..] => (literal, literal, rest),
            [first, b'-', last, rest @ ..] => (first.min(last), first.max(last), rest),
            [literal, rest @ ..] => (literal, literal, rest),
        };
        (is_in, class) = (is_in || (first..=last).contains(&&byte), rest);
    }
}

#[test]
fn patterns_match_whole_keys() {
    let keys = ["", "a", "ab", "abb", "b*"];
    let matching = |pattern: &str| {
        Vec::from_iter(keys.into_iter().filter(|it| matches(pattern.as_bytes(), it.as_bytes())))
    };
    assert_eq!(matching("*"), ["", "a", "ab", "abb", "b*"]);
    assert_eq!(matching("*b"), ["ab", "abb"]);
    assert_eq!(matching("[c-a]?"), ["ab", "b*"]);
    assert_eq!(matching("[^a]\\*"), ["b*"]);
    assert_eq!(matching("[a"), ["a"]);
}
