//! Builds an expression from tokens, with PostgreSQL's precedence.
//!
//! Events have fields such as `user`, `key` and `end`, so a word is a keyword only where no field could stand.

use super::lexer::{Token, tokens};
use super::{Expression, Mistake, Operation, check};
use crate::config::Field;

/// Checking and evaluating recurse, so an expression may nest only this deep.
const MAX_DEPTH: usize = 64;

/// A later level binds more tightly.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Level {
    Whole,
    Or,
    And,
    Not,
    Is,
    Comparison,
    Membership,
    Join,
    Sum,
    Product,
    Sign,
}

const BINARY: [(&str, Level, Operation); 15] = [
    ("OR", Level::Or, Operation::Or),
    ("AND", Level::And, Operation::And),
    ("=", Level::Comparison, Operation::Eq),
    ("<>", Level::Comparison, Operation::Ne),
    ("!=", Level::Comparison, Operation::Ne),
    ("<", Level::Comparison, Operation::Lt),
    ("<=", Level::Comparison, Operation::Lte),
    (">", Level::Comparison, Operation::Gt),
    (">=", Level::Comparison, Operation::Gte),
    ("||", Level::Join, Operation::Join),
    ("+", Level::Sum, Operation::Add),
    ("-", Level::Sum, Operation::Subtract),
    ("*", Level::Product, Operation::Multiply),
    ("/", Level::Product, Operation::Divide),
    ("%", Level::Product, Operation::Remainder),
];

type Parsed<T = Expression> = Result<T, Mistake>;

struct Parser<'a> {
    /// The next token is the last.
    ahead: Vec<(usize, Token<'a>)>,
    depth: usize,
}

pub fn parse(text: &str) -> Parsed {
    let mut parser = Parser { ahead: tokens(text)?.into_iter().rev().collect(), depth: 0 };
    let expression = parser.above(Level::Whole)?;
    if *parser.peek() != Token::End {
        return parser.fail("expected an operator such as = or AND, or the end");
    }
    Ok(expression)
}

fn height(expression: &Expression) -> usize {
    let Expression::Call(_, operands) = expression else { return 0 };
    1 + operands.iter().map(height).max().unwrap_or(0)
}

fn too_deep(at: usize) -> Mistake {
    Mistake(at, format!("the expression nests more than {MAX_DEPTH} deep; split it into computed fields"))
}

fn call(at: usize, operation: Operation, operands: Vec<Expression>) -> Parsed {
    let call = check::call(operation, operands).map_err(|cause| Mistake(at, cause))?;
    if height(&call) > MAX_DEPTH { Err(too_deep(at)) } else { Ok(call) }
}

fn negated_if(is_negated: bool, at: usize, expression: Expression) -> Parsed {
    if is_negated { call(at, Operation::Not, vec![expression]) } else { Ok(expression) }
}

impl<'a> Parser<'a> {
    fn at(&self) -> usize {
        self.ahead[self.ahead.len() - 1].0
    }

    fn peek(&self) -> &Token<'a> {
        &self.ahead[self.ahead.len() - 1].1
    }

    fn next(&mut self) -> Token<'a> {
        self.ahead.pop_if(|(_, token)| *token != Token::End).map_or(Token::End, |(_, token)| token)
    }

    fn sees(&self, wanted: &str) -> bool {
        matches!(self.peek(), Token::Word(found) | Token::Symbol(found) if found.eq_ignore_ascii_case(wanted))
    }

    fn takes(&mut self, wanted: &str) -> bool {
        self.sees(wanted) && self.ahead.pop().is_some()
    }

    fn expect(&mut self, wanted: &str) -> Parsed<()> {
        if self.takes(wanted) { Ok(()) } else { self.fail(&format!("expected {wanted}")) }
    }

    fn fail<T>(&self, cause: &str) -> Parsed<T> {
        Err(Mistake(self.at(), cause.into()))
    }

    /// Reads an operand, and all operators after it that bind more tightly than `floor`.
    fn above(&mut self, floor: Level) -> Parsed {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return Err(too_deep(self.at()));
        }
        let mut left = self.operand()?;
        loop {
            let at = self.at();
            let binary = BINARY.iter().find(|(symbol, level, _)| *level > floor && self.sees(symbol));
            left = if let Some(&(symbol, level, operation)) = binary {
                let mut operands = vec![left];
                // A long chain of AND or OR is one call, so that it does not count as nesting.
                while (operands.len() == 1 || level <= Level::And) && self.takes(symbol) {
                    operands.push(self.above(level)?);
                }
                if level == Level::Comparison && BINARY.iter().any(|next| next.1 == level && self.sees(next.0)) {
                    return self.fail("comparisons cannot be chained; join them with AND, or use BETWEEN");
                }
                call(at, operation, operands)?
            } else if self.takes("::") {
                call(at, self.cast_type()?, vec![left])?
            } else if Level::Is > floor && self.takes("IS") {
                self.after_is(at, left)?
            } else if Level::Membership > floor
                && ["NOT", "IN", "BETWEEN", "LIKE", "ILIKE"].iter().any(|word| self.sees(word))
            {
                self.membership(at, left)?
            } else {
                self.depth -= 1;
                return Ok(left);
            };
        }
    }

    fn after_is(&mut self, at: usize, left: Expression) -> Parsed {
        let is_negated = self.takes("NOT");
        if self.takes("NULL") {
            return negated_if(is_negated, at, call(at, Operation::IsNull, vec![left])?);
        }
        if !self.takes("DISTINCT") {
            return self.fail("expected NULL or DISTINCT FROM");
        }
        self.expect("FROM")?;
        negated_if(is_negated, at, call(at, Operation::IsDistinct, vec![left, self.above(Level::Is)?])?)
    }

    fn membership(&mut self, at: usize, left: Expression) -> Parsed {
        let (is_negated, mut operands) = (self.takes("NOT"), vec![left]);
        let operation = if self.takes("IN") {
            self.expect("(")?;
            operands.extend(self.list()?);
            Operation::In
        } else if self.takes("BETWEEN") {
            operands.push(self.above(Level::Membership)?);
            self.expect("AND")?;
            Operation::Between
        } else if self.takes("LIKE") {
            Operation::Like
        } else if self.takes("ILIKE") {
            Operation::Ilike
        } else {
            return self.fail("expected IN, BETWEEN, LIKE or ILIKE");
        };
        if operation != Operation::In {
            operands.push(self.above(Level::Membership)?);
        }
        negated_if(is_negated, at, call(at, operation, operands)?)
    }

    /// Reads one or more expressions, and the parenthesis after them.
    fn list(&mut self) -> Parsed<Vec<Expression>> {
        let mut list = vec![self.above(Level::Whole)?];
        while self.takes(",") {
            list.push(self.above(Level::Whole)?);
        }
        self.expect(")").map(|()| list)
    }

    fn operand(&mut self) -> Parsed {
        let at = self.at();
        let missing = || Err(Mistake(at, "expected a field, a value or a function".into()));
        match self.next() {
            Token::Number(number) => Ok(Expression::Number(number.into())),
            Token::Text(text) => Ok(Expression::Text(text)),
            Token::QuotedName(name) => self.field(at, name),
            Token::Symbol("(") => self.above(Level::Whole).and_then(|inner| self.expect(")").map(|()| inner)),
            Token::Symbol(sign @ ("-" | "+")) => {
                let operation = if sign == "-" { Operation::Subtract } else { Operation::Add };
                match self.above(Level::Sign)? {
                    Expression::Number(size) if sign == "-" && !size.starts_with('-') => {
                        Ok(Expression::Number(format!("-{size}")))
                    }
                    operand => call(at, operation, vec![Expression::Number("0".into()), operand]),
                }
            }
            Token::Symbol(_) | Token::End => missing(),
            Token::Word(word) if self.sees(".") => self.field(at, word.into()),
            Token::Word(word) => match word.to_uppercase().as_str() {
                "NULL" => Ok(Expression::Null),
                "TRUE" => Ok(Expression::Boolean(true)),
                "FALSE" => Ok(Expression::Boolean(false)),
                "NOT" => negated_if(true, at, self.above(Level::Not)?),
                "CASE" => self.case(at),
                "AND" | "OR" | "THEN" | "ELSE" => missing(),
                "CAST" if self.takes("(") => {
                    let operand = self.above(Level::Whole)?;
                    self.expect("AS")?;
                    let operation = self.cast_type()?;
                    self.expect(")").and_then(|()| call(at, operation, vec![operand]))
                }
                _ if self.takes("(") => {
                    let function = Operation::function(word).map_err(|cause| Mistake(at, cause))?;
                    call(at, function, if self.takes(")") { Vec::new() } else { self.list()? })
                }
                _ => self.field(at, word.into()),
            },
        }
    }

    fn field(&mut self, at: usize, mut path: String) -> Parsed {
        while self.sees(".") || self.sees("[") {
            let (opening, part_at) = (self.next(), self.at());
            match (opening, self.next()) {
                (Token::Symbol("."), Token::Word(name)) => path.extend([".", name]),
                (Token::Symbol("."), Token::QuotedName(name)) => path.extend([".", &name]),
                (Token::Symbol("["), Token::Number(index)) if let Ok(index) = index.parse::<u32>() => {
                    path.push_str(&format!("[{index}]"));
                    self.expect("]")?;
                }
                _ => {
                    return Err(Mistake(
                        part_at,
                        "expected a path such as items[0].sku or headers.\"user-agent\"".into(),
                    ));
                }
            }
        }
        Field::try_from(path).map(Expression::Field).map_err(|cause| Mistake(at, cause))
    }

    fn case(&mut self, at: usize) -> Parsed {
        let (operation, mut operands) = if self.sees("WHEN") {
            (Operation::Case, Vec::new())
        } else {
            (Operation::CaseOf, vec![self.above(Level::Whole)?])
        };
        while operands.len() < 2 || self.sees("WHEN") {
            for keyword in ["WHEN", "THEN"] {
                self.expect(keyword)?;
                operands.push(self.above(Level::Whole)?);
            }
        }
        operands.push(if self.takes("ELSE") { self.above(Level::Whole)? } else { Expression::Null });
        self.expect("END").and_then(|()| call(at, operation, operands))
    }

    fn cast_type(&mut self) -> Parsed<Operation> {
        if self.takes("TEXT") {
            Ok(Operation::ToText)
        } else if ["INTEGER", "INT", "BIGINT"].iter().any(|name| self.takes(name)) {
            Ok(Operation::ToInteger)
        } else if self.takes("DOUBLE") {
            self.takes("PRECISION");
            Ok(Operation::ToDouble)
        } else {
            self.fail("expected TEXT, INTEGER or DOUBLE")
        }
    }
}
