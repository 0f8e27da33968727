//! Numbers and Markdown tables that also read well in a terminal.

/// Three digits that matter, or a whole number with its thousands set apart.
pub fn number(value: f64) -> String {
    if !value.is_finite() {
        return "?".into();
    }
    if value < 0.0 {
        return format!("-{}", number(-value));
    }
    if value < 100.0 && value.fract() != 0.0 {
        let decimals = (2.0 - value.log10().floor()).min(3.0) as usize;
        return format!("{value:.decimals$}");
    }
    let mut digits = format!("{value:.0}");
    for place in (1..digits.len()).rev().skip(2).step_by(3) {
        digits.insert(place, ',');
    }
    digits
}

/// With two digits that matter, or more from 100.
pub fn times(ratio: f64) -> String {
    let decimals = usize::from(ratio < 9.95) + usize::from(ratio < 0.995);
    format!("{ratio:.decimals$}x")
}

/// With a blank line after it. A table with no lines is nothing at all.
pub fn table<const N: usize>(
    headings: [&str; N],
    lines: impl Iterator<Item = [String; N]>,
) -> String {
    let mut lines: Vec<_> = [headings.map(String::from)]
        .into_iter()
        .chain(lines)
        .collect();
    if lines.len() == 1 {
        return String::new();
    }
    let widest = |column: usize| {
        lines
            .iter()
            .map(|line| line[column].chars().count())
            .max()
            .unwrap_or(0)
    };
    let widths: [usize; N] = std::array::from_fn(widest);
    lines.insert(1, widths.map(|width| "-".repeat(width)));
    let draw = |line: &[String; N]| {
        let cells: Vec<_> = line
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell:width$}"))
            .collect();
        format!("| {} |\n", cells.join(" | "))
    };
    lines.iter().map(draw).collect::<String>() + "\n"
}
