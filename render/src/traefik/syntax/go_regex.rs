//! Checks whether Go's `regexp` compiles a pattern. The `regex` crate cannot tell us: it refuses
//! `/{id}` and `[\w-.]`, which are common in rules, and accepts `a++`.

use winnow::ascii::{digit1, hex_digit1};
use winnow::combinator::{alt, cut_err, delimited, not, opt, preceded, repeat, terminated};
use winnow::token::{any, one_of, rest, take_until, take_while};
use winnow::{ModalResult, Parser};

const MAX_COUNT: u32 = 1000;
/// Bounds the stack. A pattern with more groups is assumed to be valid.
const MAX_GROUPS: usize = 100;

/// Go's limits on a pattern's size, and the names of Unicode and POSIX classes, are not checked.
pub(crate) fn compiles(pattern: &str) -> bool {
    pattern.matches('(').count() > MAX_GROUPS || sequence.parse(pattern).is_ok()
}

fn sequence(input: &mut &str) -> ModalResult<()> {
    let repeated = (atom, opt((repetition, opt('?')))).void();
    repeat(0.., alt(('|'.void(), repeated))).parse_next(input)
}

fn atom(input: &mut &str) -> ModalResult<()> {
    let word = take_while(1.., |c: char| c.is_ascii_alphanumeric() || c == '_');
    let name = delimited((opt('P'), '<'), word, '>');
    let kind = preceded('?', alt((name.void(), terminated(flags, ':'))));
    alt((
        delimited("(?", flags, ')'),
        delimited(('(', opt(kind)), cut_err(sequence), cut_err(')')),
        preceded('[', cut_err(class)),
        preceded(r"\Q", alt((terminated(take_until(0.., r"\E"), r"\E"), rest))).void(),
        preceded('\\', one_of(['A', 'z', 'b', 'B'])).void(),
        named_class,
        escape.void(),
        preceded(not(repetition), any.verify(|c| !r"()[|\".contains(*c))).void(),
    ))
    .parse_next(input)
}

fn flags(input: &mut &str) -> ModalResult<()> {
    let letters = |least| take_while(least.., ['i', 'm', 's', 'U']);
    (letters(0_usize), opt(('-', letters(1)))).void().parse_next(input)
}

/// A brace that starts no count is plain text.
fn repetition(input: &mut &str) -> ModalResult<()> {
    let number = || {
        let digits = digit1.verify(|it: &str| it == "0" || !it.starts_with('0'));
        digits.map(|it: &str| it.parse().unwrap_or(u32::MAX))
    };
    let mut count = delimited('{', (number(), opt(preceded(',', opt(number())))), '}');
    if opt(one_of(['*', '+', '?'])).parse_next(input)?.is_some() {
        return Ok(());
    }
    let (least, most): (u32, Option<Option<u32>>) = count.parse_next(input)?;
    require((least..=MAX_COUNT).contains(&most.flatten().unwrap_or(least)), input)
}

/// What follows `[`. A `]` at the start is plain text.
fn class(input: &mut &str) -> ModalResult<()> {
    let character = || alt((escape, any.verify(|c| *c != '\\')));
    opt('^').parse_next(input)?;
    loop {
        let posix = ("[:", take_until(0.., ":]"), ":]").void();
        if opt(alt((posix, named_class))).parse_next(input)?.is_none() {
            let first = character().parse_next(input)?;
            let last = opt(preceded(('-', not(']')), cut_err(character()))).parse_next(input)?;
            require(last.is_none_or(|last| first <= last), input)?;
        }
        if opt(']').parse_next(input)?.is_some() {
            return Ok(());
        }
    }
}

fn named_class(input: &mut &str) -> ModalResult<()> {
    let name = alt((delimited('{', take_until(1.., '}'), '}').void(), one_of('A'..='Z').void()));
    let unicode = preceded(one_of(['p', 'P']), name);
    preceded('\\', alt((one_of(['d', 'D', 's', 'S', 'w', 'W']).void(), unicode))).parse_next(input)
}

fn escape(input: &mut &str) -> ModalResult<char> {
    let code = |radix| {
        move |digits| {
            let code = u32::from_str_radix(digits, radix).ok().filter(|it| *it <= char::MAX.into());
            code.map(|code| char::from_u32(code).unwrap_or('\u{d7ff}'))
        }
    };
    // A lone digit would be a backreference.
    let octal = take_while(1..=3, '0'..='7').verify(|it: &str| it == "0" || it.len() > 1);
    let hex =
        alt((delimited('{', hex_digit1, '}'), take_while(2, |c: char| c.is_ascii_hexdigit())));
    let letter = any.verify_map(|c| "\x07\x0c\n\r\t\x0b".chars().nth("afnrtv".find(c)?));
    let punctuation = any.verify(|c: &char| c.is_ascii() && !c.is_ascii_alphanumeric());
    let forms =
        (octal.verify_map(code(8)), preceded('x', hex).verify_map(code(16)), letter, punctuation);
    preceded('\\', alt(forms)).parse_next(input)
}

fn require(holds: bool, input: &mut &str) -> ModalResult<()> {
    cut_err(winnow::combinator::empty.verify(|()| holds)).parse_next(input)
}
