//! `ssl.principal.mapping.rules`: from a certificate's subject to a user's name.
//!
//! ACLs that come from Kafka name the users that Kafka's rules gave. A rule therefore gives the
//! same name here, even where that is an accident of Java's `replaceAll`, or it is refused.

use std::str::FromStr;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::java_regex;

/// One rule, and the comma after it.
static RULE: LazyLock<Regex> = LazyLock::new(|| {
    let part = r"((?:\\.|[^\\/])*)";
    Regex::new(&format!(r"^(?:DEFAULT|RULE:{part}/{part}/([LU]?))\s*(?:,|$)")).expect("it is valid")
});

#[derive(Clone, Debug, Default)]
pub struct PrincipalRules {
    text: String,
    /// `None` is `DEFAULT`, which keeps the whole subject.
    rules: Vec<Option<Rule>>,
}

#[derive(Clone, Debug)]
struct Rule {
    pattern: Regex,
    /// The pattern, for the whole of a subject.
    whole: Regex,
    replacement: Vec<Piece>,
    case: Option<fn(&str) -> String>,
}

#[derive(Clone, Debug)]
enum Piece {
    Literal(char),
    Group(usize),
}

impl PartialEq for PrincipalRules {
    fn eq(&self, other: &PrincipalRules) -> bool {
        self.text == other.text
    }
}

impl FromStr for PrincipalRules {
    type Err = String;

    fn from_str(text: &str) -> Result<PrincipalRules, String> {
        let is_gap = |c: char| c == ',' || c.is_whitespace();
        let (mut rules, mut rest) = (Vec::new(), text.trim_start_matches(is_gap));
        while !rest.is_empty() {
            let found = RULE.captures(rest).ok_or_else(|| {
                format!("{rest:?} is not a rule; write DEFAULT, or RULE:PATTERN/REPLACEMENT/")
            })?;
            rules.push(
                found.get(1).map(|_| Rule::new(&found[1], &found[2], &found[3])).transpose()?,
            );
            rest = rest[found[0].len()..].trim_start_matches(is_gap);
        }
        if rules.is_empty() {
            rules.push(None);
        }
        Ok(PrincipalRules { text: text.into(), rules })
    }
}

impl PrincipalRules {
    /// The name that the first matching rule gives, if any rule matches.
    pub fn user(&self, subject: &str) -> Option<String> {
        self.rules.iter().find_map(|rule| match rule {
            Some(rule) => rule.apply(subject),
            None => Some(subject.into()),
        })
    }
}

impl Rule {
    fn new(java: &str, replacement: &str, flag: &str) -> Result<Rule, String> {
        let compile = |pattern: &str| {
            Regex::new(pattern).map_err(|_| {
                format!(
                    "{java:?} is not a regular expression that corelog can use; check its \
                     brackets, and do without look-around and back-references"
                )
            })
        };
        let translated = java_regex::translate(java);
        let (pattern, whole) = (compile(&translated)?, compile(&format!(r"\A(?:{translated})\z"))?);
        let replacement = pieces(replacement, &pattern).ok_or_else(|| {
            format!("{replacement:?} has a $ that names no group; write $1, or \\$ for the sign")
        })?;
        let case: Option<fn(&str) -> String> = match flag {
            "L" => Some(str::to_lowercase),
            "U" => Some(str::to_uppercase),
            _ => None,
        };
        Ok(Rule { pattern, whole, replacement, case })
    }

    fn apply(&self, subject: &str) -> Option<String> {
        if !self.whole.is_match(subject) {
            return None;
        }
        // Unlike `Regex::replace_all`, Java also replaces an empty match right after another one.
        let (mut name, mut copied, mut next) = (String::new(), 0, Some(0));
        while let Some(groups) = next.and_then(|at| self.pattern.captures_at(subject, at)) {
            let found = groups.get(0).expect("group 0 is the match");
            name += &subject[copied..found.start()];
            self.expand(&groups, &mut name);
            copied = found.end();
            next = match found.is_empty() {
                true => subject[copied..].chars().next().map(|c| copied + c.len_utf8()),
                false => Some(copied),
            };
        }
        name += &subject[copied..];
        Some(self.case.map_or_else(|| name.clone(), |change| change(&name)))
    }

    fn expand(&self, groups: &Captures, name: &mut String) {
        for piece in &self.replacement {
            match *piece {
                Piece::Literal(c) => name.push(c),
                Piece::Group(index) => {
                    name.push_str(groups.get(index).map_or("", |it| it.as_str()))
                }
            }
        }
    }
}

/// Reads a replacement as Java does: a group's number has as many digits as still name a group.
fn pieces(mut text: &str, pattern: &Regex) -> Option<Vec<Piece>> {
    let mut pieces = Vec::new();
    while let Some(c) = text.chars().next() {
        let rest = &text[c.len_utf8()..];
        let (piece, len) = match c {
            '\\' => rest.chars().next().map(|c| (Piece::Literal(c), c.len_utf8()))?,
            '$' if rest.starts_with('{') => {
                let (name, _) = rest[1..].split_once('}')?;
                let index = pattern.capture_names().position(|it| it == Some(name))?;
                (Piece::Group(index), name.len() + 2)
            }
            '$' => {
                let digits = rest.bytes().take_while(u8::is_ascii_digit).count();
                let group = |len| {
                    let index = rest[..len].parse().ok().filter(|it| *it < pattern.captures_len());
                    Some((Piece::Group(index?), len))
                };
                // Kafka keeps the number of a group that does not exist as it is written.
                let literal = (digits > 0).then_some((Piece::Literal('$'), 0));
                (1..=digits).rev().find_map(group).or(literal)?
            }
            c => (Piece::Literal(c), 0),
        };
        pieces.push(piece);
        text = &rest[len..];
    }
    Some(pieces)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The names are those that Kafka 4.4's `SslPrincipalMapper` gives.
    #[test]
    fn a_subject_gets_the_name_that_kafka_gives_it() {
        let several =
            "RULE:^CN=(.*?),OU=Services.*$/$1/L, RULE:^CN=(.*?),OU=(.*?)$/$1@$2/U,DEFAULT";
        for (rules, subject, name) in [
            (several, "CN=Billing,OU=Services,O=Acme", Some("billing")),
            (several, "CN=ada,OU=data", Some("ADA@DATA")),
            (several, "O=Acme", Some("O=Acme")),
            ("RULE:CN=(.*)/$1/", "O=Acme,CN=ada", None),
            ("RULE:CN=(.*?)/<$1>/", "CN=ada", Some("<>ada")),
            ("RULE:.*/all/", "CN=ada", Some("allall")),
            ("RULE:^CN=(a)da$/$1_$12$2/", "CN=ada", Some("a_a2$2")),
            (r"RULE:^CN=(?<who>\w+)\/(.*)$/${who}\/\$$2/", "CN=ada/x", Some("ada/$x")),
            (r"RULE:^CN=(\w+)$/$1/", "CN=zoë", None),
            (r"RULE:^CN=\Qa.\E([\d,]{1,3})$/$1/", "CN=a.1,2", Some("1,2")),
            ("RULE:^CN=(.*)$/$1/ ,,", "CN=Ada", Some("Ada")),
        ] {
            let found = rules.parse::<PrincipalRules>().unwrap().user(subject);

            assert_eq!(found.as_deref(), name, "{rules} on {subject}");
        }
    }

    #[test]
    fn a_bad_rule_is_refused_with_its_cause() {
        for (rules, cause) in [
            ("RULE:^CN=(.*)$/$1", "is not a rule"),
            ("DEFAULT,default", "\"default\" is not a rule"),
            ("RULE:^CN=(.*$/$1/", "check its brackets"),
            ("RULE:(?!CN=x)(.*)/$1/", "look-around"),
            ("RULE:(.*)/$x/", "names no group"),
            ("RULE:^CN=(.*)$/$1/l", "is not a rule"),
        ] {
            let error = rules.parse::<PrincipalRules>().unwrap_err();

            assert!(error.contains(cause), "{rules}: {error}");
        }
    }
}
