//! Rehearsing a search with a Lua pattern, to see that it ends in time.
//!
//! Lua's own search can backtrack for years, cannot be interrupted, and recurses without a bound.
//! This one makes the same steps, and looks at the clock.

use std::ops::Range;

use mlua::Result;

const MAX_DEPTH: usize = 200;
const MAX_REPLACED_BYTES: usize = 64 << 20;
const STEPS_PER_CHECK: usize = 1 << 14;

pub(super) struct Search {
    /// Where a search for one match starts, as Lua counts. Without it, all matches are sought.
    pub from: Option<f64>,
    pub is_plain: bool,
    /// Whether a pattern without special bytes is sought as plain text.
    pub is_find: bool,
    /// Whether `^` is an ordinary byte.
    pub is_free: bool,
    /// Lua reads the whole replacement for each match.
    pub replacement_bytes: usize,
}

#[derive(Clone)]
enum Capture {
    Open(usize),
    Closed(Range<usize>),
    Position,
}

struct Matcher<'a> {
    text: &'a [u8],
    captures: Vec<Capture>,
    steps: usize,
    check: &'a dyn Fn() -> Result<()>,
}

impl Search {
    pub fn rehearse(
        &self,
        text: &[u8],
        pattern: &[u8],
        check: &dyn Fn() -> Result<()>,
    ) -> Result<()> {
        let mut matcher = Matcher { text, captures: Vec::new(), steps: 0, check };
        let from =
            self.from.map_or(0.0, |it| if it < 0.0 { it + text.len() as f64 } else { it - 1.0 });
        let (mut at, cut) = (
            (from as usize).min(text.len()),
            pattern.split(|it| *it == 0).next().unwrap_or_default(),
        );
        let is_plain =
            self.is_plain || (self.is_find && !cut.iter().any(|it| b"^$*+?.([%-".contains(it)));
        let mut replaced = 0;
        let anchored = cut.strip_prefix(b"^").filter(|_| !self.is_free && !is_plain);
        while at <= text.len() {
            let end = match is_plain {
                true => matcher.literal(at, pattern)?,
                false => matcher.rest(at, anchored.unwrap_or(cut), 0)?,
            };
            replaced += end.map_or(0, |_| self.replacement_bytes);
            if replaced > MAX_REPLACED_BYTES {
                return Err(mlua::Error::runtime("the replacements are over 64 MiB"));
            }
            if anchored.is_some() || (end.is_some() && self.from.is_some()) {
                break;
            }
            at = end.unwrap_or(0).max(at + 1);
        }
        Ok(())
    }
}

fn is_in_class(byte: u8, class: u8) -> bool {
    let is_in = match class.to_ascii_lowercase() {
        b'a' => byte.is_ascii_alphabetic(),
        b'c' => byte.is_ascii_control(),
        b'd' => byte.is_ascii_digit(),
        b'l' => byte.is_ascii_lowercase(),
        b'p' => byte.is_ascii_punctuation(),
        b's' => byte.is_ascii_whitespace() || byte == 0x0b,
        b'u' => byte.is_ascii_uppercase(),
        b'w' => byte.is_ascii_alphanumeric(),
        b'x' => byte.is_ascii_hexdigit(),
        b'z' => byte == 0,
        _ => return byte == class,
    };
    is_in == class.is_ascii_lowercase()
}

/// The pattern's first item, which stands for one byte, and the rest. `None` if it is malformed.
fn split_item(pattern: &[u8]) -> Option<(&[u8], &[u8])> {
    let mut len = match pattern {
        [b'%', ..] => return pattern.split_at_checked(2),
        [b'[', b'^', ..] => 2,
        [b'[', ..] => 1,
        _ => return pattern.split_at_checked(1),
    };
    loop {
        len += if *pattern.get(len)? == b'%' { 2 } else { 1 };
        if *pattern.get(len)? == b']' {
            return pattern.split_at_checked(len + 1);
        }
    }
}

fn stands_for(item: &[u8], byte: u8) -> bool {
    let (is_negated, mut set) = match item {
        [b'%', class] => return is_in_class(byte, *class),
        [b'[', b'^', set @ .., _] => (true, set),
        [b'[', set @ .., _] => (false, set),
        _ => return item == b"." || item == [byte],
    };
    loop {
        let (is_in, rest) = match set {
            [] => return is_negated,
            [b'%', class, rest @ ..] => (is_in_class(byte, *class), rest),
            [first, b'-', last, rest @ ..] => ((*first..=*last).contains(&byte), rest),
            [only, rest @ ..] => (*only == byte, rest),
        };
        if is_in {
            return !is_negated;
        }
        set = rest;
    }
}

impl Matcher<'_> {
    fn spend(&mut self, steps: usize) -> Result<()> {
        self.steps += steps + 1;
        if self.steps < STEPS_PER_CHECK {
            return Ok(());
        }
        self.steps = 0;
        (self.check)()
    }

    fn literal(&mut self, at: usize, bytes: &[u8]) -> Result<Option<usize>> {
        self.spend(bytes.len() / 64)?;
        Ok(self.text[at..].starts_with(bytes).then_some(at + bytes.len()))
    }

    fn has(&mut self, at: usize, item: &[u8]) -> Result<bool> {
        self.spend(item.len())?;
        Ok(self.text.get(at).is_some_and(|byte| stands_for(item, *byte)))
    }

    /// Where a match that starts at `at` ends. A malformed pattern matches, as Lua stops there.
    fn rest(&mut self, at: usize, pattern: &[u8], depth: usize) -> Result<Option<usize>> {
        if depth > MAX_DEPTH {
            return Err(mlua::Error::runtime("pattern too complex"));
        }
        let captures = self.captures.clone();
        let end = self.steps_from(at, pattern, depth + 1)?;
        self.captures = captures;
        Ok(end)
    }

    fn steps_from(
        &mut self,
        mut at: usize,
        mut pattern: &[u8],
        depth: usize,
    ) -> Result<Option<usize>> {
        let stop = Ok(Some(self.text.len() + 1));
        loop {
            self.spend(0)?;
            let (end, rest) = match pattern {
                [] => return Ok(Some(at)),
                [b'$'] => return Ok((at == self.text.len()).then_some(at)),
                [b'(', ..] if self.captures.len() == 32 => return stop,
                [b'(', b')', rest @ ..] => {
                    (Some(at).inspect(|_| self.captures.push(Capture::Position)), rest)
                }
                [b'(', rest @ ..] => {
                    (Some(at).inspect(|_| self.captures.push(Capture::Open(at))), rest)
                }
                [b')', rest @ ..] => {
                    let open = self.captures.iter_mut().rfind(|it| matches!(it, Capture::Open(_)));
                    let Some(open @ &mut Capture::Open(start)) = open else { return stop };
                    *open = Capture::Closed(start..at);
                    (Some(at), rest)
                }
                [b'%', b'b', open, close, rest @ ..] => (self.balanced(at, *open, *close)?, rest),
                [b'%', b'f', rest @ ..] => {
                    let Some((set, rest)) = split_item(rest) else { return stop };
                    self.spend(set.len())?;
                    let is_in =
                        |at: usize| stands_for(set, self.text.get(at).copied().unwrap_or(0));
                    ((!is_in(at.wrapping_sub(1)) && is_in(at)).then_some(at), rest)
                }
                [b'%', digit @ b'0'..=b'9', rest @ ..] => {
                    match self.captures.get(usize::from(digit.wrapping_sub(b'1'))).cloned() {
                        Some(Capture::Closed(range)) => {
                            (self.literal(at, &self.text[range])?, rest)
                        }
                        Some(Capture::Position) => return Ok(None),
                        _ => return stop,
                    }
                }
                _ => match split_item(pattern) {
                    None => return stop,
                    Some((item, [mark @ (b'?' | b'*' | b'+' | b'-'), rest @ ..])) => {
                        return self.repeated(at, (item, *mark), rest, depth);
                    }
                    Some((item, rest)) => (self.has(at, item)?.then_some(at + 1), rest),
                },
            };
            let Some(end) = end else { return Ok(None) };
            (at, pattern) = (end, rest);
        }
    }

    fn repeated(
        &mut self,
        at: usize,
        (item, mark): (&[u8], u8),
        rest: &[u8],
        depth: usize,
    ) -> Result<Option<usize>> {
        let mut end = at;
        while mark != b'-' && (mark != b'?' || end == at) && self.has(end, item)? {
            end += 1;
        }
        while end >= at + usize::from(mark == b'+') {
            if let found @ Some(_) = self.rest(end, rest, depth)? {
                return Ok(found);
            }
            end = match mark {
                b'-' if self.has(end, item)? => end + 1,
                _ if mark == b'-' || end == at => break,
                _ => end - 1,
            };
        }
        Ok(None)
    }

    fn balanced(&mut self, at: usize, open: u8, close: u8) -> Result<Option<usize>> {
        let Some(rest) = self.text[at..].strip_prefix(&[open]) else { return Ok(None) };
        let mut depth = 1;
        let len = rest.iter().position(|byte| {
            depth += if *byte == close { -1 } else { i64::from(*byte == open) };
            depth == 0
        });
        self.spend(len.unwrap_or(rest.len())).map(|()| len.map(|len| at + len + 2))
    }
}

#[test]
fn a_rehearsal_ends_where_lua_does() {
    let (lua, mut random) = (mlua::Lua::new(), fastrand::Rng::with_seed(1));
    let find: mlua::Function = lua.load("return string.find").eval().unwrap();
    let items = "a b . %a %D [ab] [^a] [%d-] [a-c] []] * + - ? ( ) $ %bab %f[b] %1 1 %]";
    let (items, mut compared) = (Vec::from_iter(items.split(' ')), 0);
    for _ in 0..20_000 {
        let pattern: String =
            (0..random.usize(..6)).map(|_| items[random.usize(..items.len())]).collect();
        let text: String =
            (0..random.usize(..6)).map(|_| random.choice(['a', 'b', '1', ']']).unwrap()).collect();
        let Ok((_, end)) =
            find.call::<(mlua::Value, Option<usize>)>((&*text, format!("^{pattern}")))
        else {
            continue;
        };
        let mut matcher =
            Matcher { text: text.as_bytes(), captures: Vec::new(), steps: 0, check: &|| Ok(()) };
        assert_eq!(matcher.rest(0, pattern.as_bytes(), 0).unwrap(), end, "{pattern} in {text}");
        compared += usize::from(end.is_some());
    }
    assert!(compared > 1000, "{compared}");
}
