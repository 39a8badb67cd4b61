"""The chat page, with pending reviews inline."""

from fastapi import APIRouter, Response

from sayso.web._api.chat import SearchText, list_chats
from sayso.web._auth.dependencies import RequireChat
from sayso.web._schemas import StepId
from sayso.web._views.conversation import ToolCallItem, read_conversation
from sayso.web._views.markdown import render_markdown
from sayso.web._views.rendering import render_page
from sayso.web._views.review_card import build_review_card

router = APIRouter()

_PAGE_SIZE = 30


@router.get("/chat", name="chat_page")
def render_chat_page(
    context: RequireChat,
    thread: str = "",
    first: StepId | None = None,
    search: SearchText = "",
    after: str = "",
) -> Response:
    conversation = read_conversation(context, thread, first) if thread else None
    cards, cancellable_calls = {}, set()
    for item in conversation.items if conversation else ():
        if not isinstance(item, ToolCallItem) or not item.review:
            continue
        if item.state == "waiting":
            cards[item.id] = build_review_card(context, item.review)
        elif item.state == "running" and context.reviews.may_cancel(
            item.review, by=context.username
        ):
            cancellable_calls.add(item.id)
    chats = list_chats(context, _PAGE_SIZE + 1, search, after)
    return render_page(
        "chat.html",
        context,
        chats=chats[:_PAGE_SIZE],
        search=search,
        after=after,
        next_cursor=chats[_PAGE_SIZE - 1].cursor if len(chats) > _PAGE_SIZE else None,
        render_markdown=render_markdown,
        chat=conversation,
        cards=cards,
        cancellable_calls=cancellable_calls,
    )
