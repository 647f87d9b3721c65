//! The expressions and the condition of an index of SQLite, which it gives only as the statement that made it.

/// Each of the index's terms without its direction, and its `WHERE` clause, if any, without that word.
pub(super) fn parts(create_index: &str) -> (Vec<String>, Option<String>) {
    let (mut terms, mut piece, mut depth, mut rest) = (Vec::new(), String::new(), 0, create_index);
    while let Some(first) = rest.chars().next() {
        let up_to =
            |skip: usize, end: &str| rest[skip..].find(end).map_or(rest.len(), |at| skip + at + end.len());
        let length = match first {
            '\'' | '"' | '`' => up_to(1, &rest[..1]),
            '[' => up_to(1, "]"),
            _ if rest.starts_with("--") => up_to(2, "\n"),
            _ if rest.starts_with("/*") => up_to(2, "*/"),
            _ => first.len_utf8(),
        };
        let token;
        (token, rest) = rest.split_at(length);
        depth += i32::from(token == "(") - i32::from(token == ")");
        match (token, depth) {
            ("(", 1) if terms.is_empty() => piece.clear(),
            (",", 1) | (")", 0) if !terms.last().is_some_and(String::is_empty) => {
                terms.push(without_direction(&std::mem::take(&mut piece)).into());
                // An empty term marks the end of the list.
                terms.extend((depth == 0).then(String::new));
            }
            _ if token.starts_with("--") || token.starts_with("/*") => piece.push(' '),
            _ => piece += token,
        }
    }
    terms.pop();
    (terms, piece.trim().get("WHERE".len()..).map(Into::into))
}

fn without_direction(term: &str) -> &str {
    let term = term.trim();
    let before = term.trim_end_matches(|letter: char| letter.is_alphanumeric() || letter == '_');
    let is_direction = ["ASC", "DESC"].iter().any(|word| word.eq_ignore_ascii_case(&term[before.len()..]));
    if is_direction && !before.is_empty() { before } else { term }
}

#[cfg(test)]
mod tests {
    #[test]
    fn quotes_comments_and_brackets_hide_what_they_hold() {
        let sql = "CREATE UNIQUE INDEX \"a(\" ON [t,(] /* ( */ (substr(a, 1, 2) desc, `b)` || ')' -- ,\n, c_asc) where (a, b) > (1, 2)";
        let (terms, condition) = super::parts(sql);
        assert_eq!(terms, ["substr(a, 1, 2) ", "`b)` || ')'", "c_asc"]);
        assert_eq!(condition.as_deref(), Some(" (a, b) > (1, 2)"));
        assert_eq!(super::parts("CREATE UNIQUE INDEX i ON t (a)").1, None);
    }
}
