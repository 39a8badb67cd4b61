import pytest

from sayso.guard import JudgeReply
from tests.support.judges import RecordingJudge

REASON = "Office 41 <script>pay()</script>\u202e"
ESCAPED_REASON = "Office 41 &lt;script&gt;pay()&lt;/script&gt;"

pytestmark = pytest.mark.parametrize(
    "app", [{"judge": RecordingJudge(lambda _: JudgeReply(0.83, REASON, 100, 10))}], indirect=True
)


def test_queue_and_timeline_pages_show_escaped_reason(app, server):
    review = app.create_review("pay 5")
    for page in (
        server.get("rae", "/queue", review=review.id),
        server.get("aud", "/audit/thread", thread=review.thread),
    ):
        assert ESCAPED_REASON in page.text
        assert "\u202e" not in page.text


def test_pages_of_thread_owner_omit_reason_that_may_quote_system_prompt(app, server):
    review = app.create_review("pay 5")
    chat_page = server.get("uma", "/chat", thread=review.thread).text
    assert "Judge: <b>0.83" in chat_page
    assert "Office 41" not in chat_page
    assert "Office 41" not in server.get("uma", f"/api/reviews/{review.id}").text


def test_guard_page_shows_judge_usage(app, server):
    app.create_review("pay 5")
    assert "The judge used 1 call and 110 tokens." in server.get("ada", "/guard").text
