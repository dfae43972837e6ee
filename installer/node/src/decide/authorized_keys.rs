//! Edits of an `authorized_keys` file. A key is known by its base64 text, whatever options or comment its line has.

fn holds(line: &str, key: &str) -> bool {
    let body = key.split_whitespace().nth(1);
    !line.trim_start().starts_with('#') && line.split_whitespace().any(|word| Some(word) == body)
}

/// The new key gets the options of the former one's lines, such as `from=`, so that it opens no more than that did.
pub fn with_successor(file: &str, former: &str, new: &str) -> String {
    if file.lines().any(|line| holds(line, new)) {
        return file.into();
    }
    let kind_and_body = |key: &str| Vec::from_iter(key.split_whitespace().take(2).map(String::from));
    let (old, new) = (kind_and_body(former), kind_and_body(new).join(" "));
    let options = |line: &'_ str| {
        let before_body = line.rsplit_once(old.get(1)?.as_str())?.0.trim_end();
        Some(before_body.strip_suffix(old.first()?.as_str())?.to_owned())
    };
    let mut prefixes = Vec::from_iter(file.lines().filter(|line| holds(line, former)).filter_map(options));
    prefixes.resize(prefixes.len().max(1), String::new());
    let separator = if file.is_empty() || file.ends_with('\n') { "" } else { "\n" };
    format!(
        "{file}{separator}{}",
        String::from_iter(prefixes.iter().map(|prefix| format!("{prefix}{new} bpa-operator\n")))
    )
}

pub fn without(file: &str, key: &str) -> String {
    file.split_inclusive('\n').filter(|line| !holds(line, key)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const OLD: &str = "ssh-rsa AAAAold me@laptop";
    const NEW: &str = "ssh-ed25519 AAAAnew";

    #[test]
    fn the_new_key_is_as_restricted_as_the_former_and_other_lines_stay() {
        let others = "# ssh-rsa AAAAold\r\nssh-rsa AAAAolder admin\r\n";
        let file = format!("{others}from=\"192.0.2.0/24\",no-pty ssh-rsa\tAAAAold  note");
        let both = with_successor(&file, OLD, NEW);
        assert_eq!(with_successor(&both, OLD, NEW), both);
        assert_eq!(without(&both, OLD), format!("{others}from=\"192.0.2.0/24\",no-pty {NEW} bpa-operator\n"));
    }

    #[test]
    fn a_file_that_lacks_the_former_key_still_gets_the_new_one() {
        assert_eq!(with_successor("", OLD, NEW), format!("{NEW} bpa-operator\n"));
    }
}
