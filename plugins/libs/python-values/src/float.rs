//! Python's `repr` of a finite float.

pub fn repr(value: f64) -> String {
    let scientific = shortest(value.abs());
    let (mantissa, exponent) = scientific.split_once('e').unwrap_or((&scientific, "0"));
    let exponent: i32 = exponent.parse().unwrap_or_default();
    let sign = if value.is_sign_negative() { "-" } else { "" };
    let digits = mantissa.replace('.', "");
    let places = exponent.unsigned_abs() as usize;
    match exponent {
        -4..0 => format!("{sign}0.{}{digits}", "0".repeat(places - 1)),
        0..16 => {
            let padded = format!("{digits:0<width$}", width = places + 2);
            let (whole, fraction) = padded.split_at(places + 1);
            format!("{sign}{whole}.{fraction}")
        }
        _ => format!("{sign}{mantissa}e{exponent:+03}"),
    }
}

/// The fewest digits that read back as `value`. Where two such texts are equally near, Rust's
/// shortest form rounds up, while Python and Rust's fixed precision take the even one.
fn shortest(value: f64) -> String {
    let rounded_up = format!("{value:e}");
    let precision = rounded_up.find('e').unwrap_or_default().saturating_sub("0.".len());
    let even = format!("{value:.precision$e}");
    if even.parse() == Ok(value) { even } else { rounded_up }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn floats_read_as_in_python() {
        for (value, text) in [
            (0.0, "0.0"),
            (-0.0, "-0.0"),
            (1e-4, "0.0001"),
            (-3e-5, "-3e-05"),
            (0.25, "0.25"),
            (1e3, "1000.0"),
            (1234.5, "1234.5"),
            (1e15, "1000000000000000.0"),
            (1e16, "1e+16"),
            (1.5e300, "1.5e+300"),
            (5e-324, "5e-324"),
            (1.0 / 33_554_432.0, "2.9802322387695312e-08"),
        ] {
            assert_eq!(repr(value), text);
        }
    }
}
