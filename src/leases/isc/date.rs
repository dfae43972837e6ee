//! dhcpd's three ways to write a time.

use super::scanner::Scanner;
use crate::leases::{Stop, fields};

const EXPECTED: &str = "a time such as `5 2100/01/01 00:00:00`, `epoch 4102444800` or `never`";

/// Reads a time and the `;` after it. `None` is never.
pub(super) fn read(scanner: &mut Scanner<'_>) -> Result<Option<i64>, Stop> {
    let first = scanner.word()?;
    let time = if first.eq_ignore_ascii_case(b"never") {
        None
    } else if first.eq_ignore_ascii_case(b"epoch") {
        Some(scanner.value(fields::number, EXPECTED)?)
    } else if fields::number(first).is_some() {
        let time = scanner.value(days, EXPECTED)? * 86_400 + scanner.value(seconds, EXPECTED)?;
        // OpenBSD's dhcpd names the zone. Any other zone would shift the time, so it is refused.
        scanner.value(|zone| (zone.is_empty() || zone.eq_ignore_ascii_case(b"UTC")).then_some(()), "`;` or `UTC`")?;
        Some(time)
    } else {
        return Err(scanner.wrong_word(EXPECTED));
    };
    scanner.expect(b';', "`;`")?;
    Ok(time)
}

/// Days from 1970 to `YYYY/MM/DD`. Like dhcpd, it lets a day past the end of its month run into the next.
fn days(text: &[u8]) -> Option<i64> {
    let [year @ 1..=9999, month @ 1..=12, day @ 1..=31] = three_numbers(text, b'/')? else { return None };
    // With years that start in March, the leap day comes last and month lengths follow a formula.
    let (year, month) = if month < 3 { (year - 1, month + 9) } else { (year, month - 3) };
    const DAYS_TO_1970: i64 = 719_468;
    Some(year * 365 + year / 4 - year / 100 + year / 400 + (153 * month + 2) / 5 + day - 1 - DAYS_TO_1970)
}

fn seconds(text: &[u8]) -> Option<i64> {
    let [hour @ 0..=23, minute @ 0..=59, second @ 0..=60] = three_numbers(text, b':')? else { return None };
    Some(hour * 3600 + minute * 60 + second)
}

fn three_numbers(text: &[u8], separator: u8) -> Option<[i64; 3]> {
    let mut numbers = text.splitn(3, |&byte| byte == separator).map(fields::number);
    Some([numbers.next()??, numbers.next()??, numbers.next()??])
}
