"""The README's chart: a sweep's times as bars, in colours that show on light and on dark."""

from xml.sax.saxutils import escape

from tests.benchmarks.report import Figure

_WIDTH, _ROW, _LABELS, _LONGEST = 680, 22, 270, 330
_OURS, _THEIRS, _TEXT = "#2f81f7", "#9aa4af", "#737d88"
_NOTE = "On an NVML stand-in, not real GPUs: jobs that share a card do not slow each other."


class Bar(Figure):
    """A figure that the chart shows. Its label is `who, how`."""


def chart(title, bars):
    scale, y = _LONGEST / max(bar.value for bar in bars), 24
    shapes = [_text(0, 16, f"Time for {title}", 'font-weight="bold"')]
    for bar in bars:
        colour, length = _OURS if bar.label.startswith("gpuqueue") else _THEIRS, bar.value * scale
        y += 8 if bar is bars[0] or colour == _OURS else 0
        shapes += [
            _text(_LABELS - 8, y + 13, bar.label, 'text-anchor="end"'),
            f'<rect x="{_LABELS}" y="{y}" width="{length:.1f}" height="16" rx="2" fill="{colour}"/>',
            _text(_LABELS + length + 6, y + 13, bar.form.format(bar.value)),
        ]
        y += _ROW
    shapes.append(_text(0, y + 18, _NOTE, 'font-size="12"'))
    size = f'width="{_WIDTH}" height="{y + 24}" viewBox="0 0 {_WIDTH} {y + 24}"'
    font = f'font-family="Helvetica, Arial, sans-serif" font-size="14" fill="{_TEXT}"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size} {font}>', *shapes, "</svg>\n"])


def _text(x, y, words, style=""):
    return f'<text x="{x:.0f}" y="{y}" {style}>{escape(words)}</text>'
