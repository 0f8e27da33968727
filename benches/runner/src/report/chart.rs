//! The chart in the manual: a bar for each comparison that has a target.

use super::history::History;
use crate::text::times;

const LINE: usize = 22;
const TOP: usize = 52;
const BARS_LEFT: f64 = 460.0;
const BARS_WIDTH: f64 = 360.0;

/// Bars grow from 1x on a scale of doublings, since a hot key's ratio would dwarf the others.
pub fn draw(all: &[History<'_>]) -> String {
    let targeted = all.iter().filter(|history| history.row.has_target());
    let bars: Vec<_> = targeted
        .filter_map(|history| Some((history, history.usual().filter(|usual| usual.lead > 0.0)?)))
        .collect();
    let doublings = bars.iter().map(|(_, usual)| usual.lead.log2());
    let low = doublings.clone().fold(0.0, f64::min).floor();
    let high = doublings.fold(2.0, f64::max).ceil();
    let x = |ratio: f64| BARS_LEFT + (ratio.log2() - low) / (high - low) * BARS_WIDTH;
    let bottom = TOP + bars.len() * LINE;

    let mut svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 1000 {}" font-family="sans-serif" font-size="12" fill="#222">
<rect width="100%" height="100%" fill="#fff"/>
<text x="12" y="22" font-size="14" font-weight="bold">dlock's lead over the fastest peer (orange: some run missed a target)</text>
"##,
        bottom + 12
    );
    for doubling in low as i32..=high as i32 {
        let ratio = 2f64.powi(doubling);
        let (x, stroke) = (x(ratio), if doubling == 0 { "#222" } else { "#ddd" });
        svg += &format!(
            r#"<path d="M{x:.1} {TOP}V{bottom}" stroke="{stroke}"/><text x="{x:.1}" y="{}" text-anchor="middle">{ratio}x</text>"#,
            TOP - 6
        );
        svg += "\n";
    }
    for (index, (history, usual)) in bars.into_iter().enumerate() {
        let ratio = usual.lead;
        let (top, baseline) = (TOP + index * LINE + 4, TOP + index * LINE + 15);
        let (left, right) = (x(ratio.min(1.0)), x(ratio.max(1.0)));
        let fill = if history.is_always_met() {
            "#2a6fb0"
        } else {
            "#e08a1e"
        };
        let (title, figure, peer) = (&history.row.title, times(ratio), usual.peer.entrant.name());
        svg += &format!(
            r#"<text x="{}" y="{baseline}" text-anchor="end">{title}</text>
<rect x="{left:.1}" y="{top}" width="{:.1}" height="14" fill="{fill}"/>
<text x="{:.1}" y="{baseline}">{figure} {peer}</text>
"#,
            BARS_LEFT - 10.0,
            right - left,
            right + 6.0,
        );
    }
    svg + "</svg>\n"
}
