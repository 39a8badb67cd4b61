import pytest

from sayso.guard.errors import InputError
from sayso.guard.metrics import read_predictions


def write_and_read_predictions(tmp_path, text):
    (tmp_path / "data.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_predictions(tmp_path / "data.csv")


@pytest.mark.parametrize(
    "text",
    [
        "p_allow,allowed\n0.85,true\n0.1,false\n",
        "\ufeffAllowed;P Allow;note\r\nYES;0,85;a\r\n;;\r\n\r\nNo;0,1;b\r\n",
        'Scores of March\n\np_allow\tallowed\n85%\t1\n"10 %"\t0',
        'sep=,\np_allow, allowed,note\n.85, 1.0,"two\nlines"\np_allow,allowed,note\n1e-1, 0,\n',
        '{"p_allow": 0.85, "allowed": true, "x": [1]}\n\n{"P_Allow": "0.1", "allowed": 0}\n',
    ],
)
def test_read_predictions_format_variants_give_equal_rows(tmp_path, text):
    data = write_and_read_predictions(tmp_path, text)
    assert data.p_allow.tolist() == [0.85, 0.1]
    assert data.allowed.tolist() == [True, False]


def test_read_predictions_optional_columns_are_parsed(tmp_path):
    data = write_and_read_predictions(
        tmp_path, "p_allow,allowed,thread,weight,tool\n1,1,a,20,x\n1,1,a,1,y\n1,1,,1,y\n"
    )
    assert data.threads == 2
    assert data.weight.tolist() == [1, 0.05, 0.05]
    assert data.tool[0] == "x"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("p_allow,allowed\n0.5,1\n\n1.2,1\n", 'line 4: p_allow is "1.2"'),
        ("p_allow,allowed\n85,1\n", 'line 2: p_allow is "85"'),
        ("p_allow,allowed\nNaN,1\n", 'line 2: p_allow is "NaN"'),
        ("p_allow,allowed\n0.5,maybe\n", 'line 2: allowed is "maybe"'),
        ("p_allow,allowed\n0.5\n", "line 2: allowed is missing"),
        ("p_allow,allowed\n0,1,1\n", "line 2: more values than columns"),
        ('p_allow,allowed,note\n0.5,1,"open\n0.1,0,\n', "line 2: not valid CSV"),
        ("p_allow,allowed,weight\n0.5,1,0\n", 'line 2: weight is "0"'),
        ("p_allow;allowed;weight\n0.5;1;1,000\n", "decimals or thousands"),
        ("p_allow;allowed;weights\n1;1;1.250\n0,5;1;2\n", "line 2: .*decimals or thousands"),
        ("p_allow,allowed,Allowed\n0.5,1,0\n", 'two columns are "allowed"'),
        ("score,label\n0.5,1\n", "no header"),
        ("p_allow,allowed\n", "no rows"),
        ('{"p_allow": 0.5, "allowed": true}\n{"p_allow": NaN, "allowed": true}', "line 2: p_allow"),
        ('{"p_allow": true, "allowed": true}', "line 1: p_allow"),
        ('{"p_allow": 0.5, "allowed": true}\n{"p_allow"', "line 2: not a JSON object"),
        ("p_allow,allowed\n".encode("utf-16"), "not UTF-8"),
    ],
)
def test_read_predictions_invalid_file_reports_line_and_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        write_and_read_predictions(tmp_path, text)
