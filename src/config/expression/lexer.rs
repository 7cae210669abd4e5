//! Splits an expression into tokens.

use super::Mistake;

const SYMBOLS: [&str; 20] =
    ["<>", "!=", "<=", ">=", "||", "::", "=", "<", ">", "+", "-", "*", "/", "%", "(", ")", "[", "]", ",", "."];

/// Each of these is written in other languages, and has the word that SQL uses for it.
const FOREIGN: [(&str, &str); 5] =
    [("~", "regexp_like(text, pattern)"), ("==", "="), ("&&", "AND"), ("!", "NOT"), ("`", "double quotes")];

#[derive(Clone, Debug, PartialEq)]
pub enum Token<'a> {
    /// A word is a keyword or a name, as its place decides.
    Word(&'a str),
    QuotedName(String),
    Text(String),
    Number(&'a str),
    Symbol(&'a str),
    End,
}

/// Returns each token with its first byte. The last is [`Token::End`].
pub fn tokens(text: &str) -> Result<Vec<(usize, Token<'_>)>, Mistake> {
    let (mut tokens, mut rest) = (Vec::new(), text.trim_start());
    while !rest.is_empty() {
        let at = text.len() - rest.len();
        if rest.starts_with("--") {
            rest = rest.split_once('\n').map_or("", |(_, after)| after).trim_start();
            continue;
        }
        let (token, length) = first_token(rest).map_err(|cause| Mistake(at, cause))?;
        tokens.push((at, token));
        rest = rest[length..].trim_start();
    }
    tokens.push((text.len(), Token::End));
    Ok(tokens)
}

fn first_token(text: &str) -> Result<(Token<'_>, usize), String> {
    let is_in_word = |letter: char| letter.is_alphanumeric() || letter == '_';
    match text.as_bytes() {
        [b'\'', ..] => quoted(text, '\'').map(|(content, length)| (Token::Text(content), length)),
        [b'"', ..] => quoted(text, '"').map(|(content, length)| (Token::QuotedName(content), length)),
        [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => {
            let is_in_number = |&(at, letter): &(usize, char)| {
                is_in_word(letter) || letter == '.' || ("+-".contains(letter) && text[..at].ends_with(['e', 'E']))
            };
            let length = text.char_indices().find(|next| !is_in_number(next)).map_or(text.len(), |(at, _)| at);
            let number = Some(&text[..length]).filter(|number| number.parse().is_ok_and(f64::is_finite));
            let number = number.ok_or("this is not a number; put a field of that name in double quotes")?;
            Ok((Token::Number(number), length))
        }
        _ if text.starts_with(is_in_word) => {
            let length = text.find(|letter| !is_in_word(letter)).unwrap_or(text.len());
            Ok((Token::Word(&text[..length]), length))
        }
        _ => {
            let foreign = FOREIGN.iter().find(|(written, _)| text.starts_with(written) && !text.starts_with("!="));
            if let Some((written, wanted)) = foreign {
                return Err(format!("write {wanted} in place of {written}"));
            }
            let symbol = SYMBOLS.iter().find(|symbol| text.starts_with(*symbol));
            let cause = "this is no operator; put text in single quotes, and a field's unusual name in double quotes";
            symbol.map(|symbol| (Token::Symbol(symbol), symbol.len())).ok_or(cause.into())
        }
    }
}

/// A quote is doubled to stand for itself.
fn quoted(text: &str, quote: char) -> Result<(String, usize), String> {
    let (mut content, mut rest) = (String::new(), &text[1..]);
    loop {
        let (part, after) = rest.split_once(quote).ok_or(format!("this {quote} is never closed"))?;
        content.push_str(part);
        let Some(more) = after.strip_prefix(quote) else { return Ok((content, text.len() - after.len())) };
        content.push(quote);
        rest = more;
    }
}
