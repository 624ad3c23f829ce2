//! Progress bars: lines that redraw themselves, one frame after each `\r`.

/// Whether `line`, which has no `\n`, is text that goes back to its start at least `times` times.
/// Binary data never qualifies, so it is never altered.
pub(super) fn redraws(line: &[u8], times: usize) -> bool {
    let is_text_control = |byte: u8| matches!(byte, b'\r' | b'\t' | b'\x08' | b'\x1b');
    // A read may have cut the last character short.
    let is_utf8 = || str::from_utf8(line).err().is_none_or(|error| error.error_len().is_none());
    memchr::memchr_iter(b'\r', line).take(times).count() == times
        && line.iter().all(|&byte| byte >= b' ' || is_text_control(byte))
        && is_utf8()
}

/// Where the last frame that has any text begins.
pub(crate) fn last_frame(line: &[u8]) -> usize {
    let end = line.iter().rposition(|&byte| byte != b'\r').unwrap_or(line.len().saturating_sub(1));
    memchr::memrchr(b'\r', &line[..end]).map_or(0, |index| index + 1)
}

/// Appends `line[from..]` to `out`, with `tag` before each frame, since a frame covers the last.
pub(super) fn draw(out: &mut Vec<u8>, tag: &[u8], line: &[u8], from: usize) {
    for (index, &byte) in line.iter().enumerate().skip(from) {
        if byte != b'\r' && (index == 0 || line[index - 1] == b'\r') {
            out.extend_from_slice(tag);
        }
        out.push(byte);
    }
}
