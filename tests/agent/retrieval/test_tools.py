import pytest
from pydantic import ValidationError

from sayso.agent.retrieval import _source
from sayso.agent.retrieval.retriever import InfinigramRetriever
from sayso.agent.retrieval.tools import corpus_tools
from sayso.guard.errors import InputError
from sayso.lm import LOOSE, EditDistance, Infinigram, StemVariants

DOCUMENTS = {
    "refunds.md": "# Refunds\nRefunds  over $200\nneed a manager.\nRefunds are paid in five days.",
    "hours.md": "The café opens at nine. Refunds are paid by card. Refunds are paid by card only.",
}


def invoke_tool(tools, name, **arguments):
    return next(tool for tool in tools if tool.name == name).invoke(arguments)


@pytest.fixture(scope="module")
def tools():
    return corpus_tools(DOCUMENTS)


def test_corpus_tools_every_source_type_gives_same_count(tools, tmp_path):
    (tmp_path / "files").mkdir()
    for name, text in DOCUMENTS.items():
        (tmp_path / "files" / name).write_bytes(text.encode())
    plain = Infinigram.build(DOCUMENTS, folder=tmp_path / "plain")
    Infinigram.build(DOCUMENTS, normal_form=LOOSE, folder=tmp_path / "loose")
    expected = invoke_tool(tools, "count_phrase", phrase="REFUNDS")
    assert expected == "Occurrences: 5. Documents: 2. Most in:\n[refunds.md] 3\n[hours.md] 2"
    for source in plain, tmp_path / "files", str(tmp_path / "plain"), tmp_path / "loose":
        assert invoke_tool(corpus_tools(source), "count_phrase", phrase="REFUNDS") == expected
        assert "0 times" in invoke_tool(
            corpus_tools(source, exact=True), "count_phrase", phrase="REFUNDS"
        )


def test_search_documents_loose_match_quotes_original(tools):
    result = invoke_tool(
        tools, "search_documents", query="manager", must_contain=["OVER $200 NEED"]
    )
    assert result.startswith("[refunds.md, line 3]")
    assert "Refunds  over $200\nneed" in result
    assert "hours.md" not in result
    assert invoke_tool(tools, "search_documents", query="CAFE\u0301").startswith(
        "[hours.md, line 1]"
    )
    assert invoke_tool(tools, "search_documents", query="zzz") == "No document matches."


def test_complete_phrase_lists_most_frequent_first(tools):
    _, first, second = invoke_tool(tools, "complete_phrase", beginning="refunds are paid").split(
        "\n\n"
    )
    assert first.startswith("[hours.md, line 1] Refunds are paid by card")
    assert second == "[refunds.md, line 4] Refunds are paid in five days."
    assert "Only the ending" in invoke_tool(tools, "complete_phrase", beginning="The shop opens at")
    assert "do not continue" in invoke_tool(tools, "complete_phrase", beginning="Shipping is")


@pytest.mark.parametrize(
    ("quotation", "expected_prefix"),
    [
        ("Refunds are paid in five days.", "Found exactly."),
        ("refunds over $200 need a manager", "Found, but for case, spacing or Unicode form."),
        ("over $200", "Found exactly."),
        ("Refunds  over $20", "Not found as quoted: it begins or ends inside"),
        ("ive day", "Not found as quoted: it begins or ends inside"),
        ("Refunds over $900 need a manager", "Not found as quoted."),
    ],
)
def test_check_quotation_reports_match_with_citation(tools, quotation, expected_prefix):
    answer = invoke_tool(tools, "check_quotation", quotation=quotation)
    assert answer.startswith(expected_prefix)
    assert "[refunds.md, line " in answer


def test_check_quotation_partial_amount_is_not_found():
    for text, expected_prefix in (
        ("pay $20,000", "Not"),
        ("pay $20.50", "Not"),
        ("pay $200, pay $20.", "Found"),
    ):
        assert invoke_tool(
            corpus_tools({"a": text}), "check_quotation", quotation="pay $20"
        ).startswith(expected_prefix)


def test_count_phrase_miss_suggests_nearest_phrase(tools):
    answer = invoke_tool(tools, "count_phrase", phrase="a manoger")
    assert answer.startswith("It occurs 0 times. The nearest is [refunds.md, line 3]")


def test_count_phrase_fallback_lookup_is_reported():
    typo = invoke_tool(
        corpus_tools(DOCUMENTS, projection=EditDistance()), "count_phrase", phrase="a manoger"
    )
    assert typo.startswith('Not found as written. This is for "a manager". Occurrences: 1.')
    stemmed = corpus_tools(Infinigram.build(DOCUMENTS, augmentation=StemVariants()))
    assert "in variants" in invoke_tool(stemmed, "count_phrase", phrase="open at nine")


def test_corpus_tools_limit_input_and_output_size():
    line = "the quick brown fox jumps over the lazy dog" + " " * 3000
    tools = corpus_tools({f"{n}" * 900: f"{n} {line}" * 20 for n in range(30)})
    for name, arguments in [
        ("search_documents", {"query": "fox", "limit": 10}),
        ("count_phrase", {"phrase": " "}),
        ("complete_phrase", {"beginning": "dog"}),
        ("check_quotation", {"quotation": "the quick brown fox# " * 190}),
    ]:
        assert 0 < len(invoke_tool(tools, name, **arguments)) < 13_000
    for arguments in {"query": "x" * 501}, {"query": ""}, {"query": "x", "limit": 11}:
        with pytest.raises(ValidationError):
            invoke_tool(tools, "search_documents", **arguments)


def test_corpus_tools_unusable_source_raises_input_error(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="missing does not exist"):
        corpus_tools(tmp_path / "missing")
    monkeypatch.setattr(_source, "MAX_REINDEX_BYTES", 10)
    with pytest.raises(InputError, match="with the loose normal form"):
        corpus_tools(Infinigram.build(DOCUMENTS))


def test_retriever_invoke_gives_ranked_passages():
    retriever = InfinigramRetriever.from_source(DOCUMENTS)
    result = retriever.invoke("Which refunds need a MANAGER?")
    assert [document.metadata["source"] for document in result] == ["refunds.md", "hours.md"]
    assert result[0].page_content == DOCUMENTS["refunds.md"]
    assert result[0].metadata["score"] > result[1].metadata["score"]
    assert len(retriever.invoke("refunds", k=1)) == 1
    assert retriever.invoke("") == []
