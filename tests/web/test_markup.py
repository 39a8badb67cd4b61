import html
import re

from hypothesis import example, given, settings
from hypothesis import strategies as st

from sayso.guard.escaping import escape_control_characters
from sayso.web._views.markup import highlight_text

MARKUP_TAGS = re.compile(
    r'</(mark|span)>|<mark class="from-tool">|<span class="hidden-character" title="[\w ]+">'
)
texts = st.text("<>&\"'a5.0 \\\n\r\u202e\u200b", max_size=12)


@settings(derandomize=True, database=None, deadline=None)
@given(texts, st.lists(texts, max_size=3))
@example("5.00 5.0.0", ["5", "5.0"])
def test_highlight_text_preserves_text_and_adds_only_markup_tags(text, values):
    stripped = MARKUP_TAGS.sub("", str(highlight_text(text, dict.fromkeys(values, "tool"))))
    assert "<" not in stripped
    assert html.unescape(stripped) == escape_control_characters(text)


def test_highlight_text_marks_only_complete_numbers():
    marks = re.findall(
        ">(.*?)</mark>", highlight_text("20 20.0 20.5 1.20 120, 20.", {"20": "tool"})
    )
    assert marks == ["20", "20.0", "20"]
