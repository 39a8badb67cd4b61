from sayso.guard import escape_control_characters


def test_escape_control_characters_invisible_characters_become_escape_sequences():
    escaped = escape_control_characters("pay\u202e 5\x1b[2J\u200b é\n")
    assert escaped == "pay\\u202e 5\\x1b[2J\\u200b é\n"
