import numpy as np
import pytest

import ckptcodec as cc

FILE = """\
unmatched = "drop"  # everything else

[[rule]]
from = "größe"
to = "w"
rearrange = "i o -> o i"
"""


@pytest.fixture
def source(tmp_path):
    return cc.save(tmp_path / "m", {"größe": np.ones((2, 3)), "step": 1}, durable=False)


@pytest.mark.parametrize(
    "content", [FILE.encode(), FILE.encode("utf-8-sig"), FILE.replace("\n", "\r\n").encode()]
)
def test_a_file_as_editors_save_it(source, tmp_path, content):
    (tmp_path / "r.toml").write_bytes(content)
    assert {n: a.shape for n, a in cc.load(source, rules=tmp_path / "r.toml").items()} == {
        "w": (3, 2)
    }


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (FILE.encode("latin-1"), "line 4 is not UTF-8"),
        (FILE.replace('"w"', "w").encode(), "not valid TOML.*line 5"),
        (FILE.encode() + b"split = [", "not valid TOML.*line 7"),
        (FILE.replace("[[rule]]", "[rule]").encode(), r"each starts with \[\[rule"),
        (FILE.replace("[[rule]]", "[[rules]]").encode(), "unknown key 'rules'"),
        (FILE.encode() + b'unmatched = "keep"', "goes above the first"),
        (FILE.replace('"drop"', '"skip"').encode(), "unmatched must be"),
        (b"# nothing yet", "it has no rules"),
    ],
)
def test_a_faulty_file_is_named_with_its_line_or_rule(source, tmp_path, content, message):
    (tmp_path / "r.toml").write_bytes(content)
    with pytest.raises(cc.CheckpointError, match=f"(?s)r.toml.*{message}"):
        cc.load(source, rules=tmp_path / "r.toml")


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ({"rearange": "a -> a"}, "unknown key 'rearange'; did you mean 'rearrange'"),
        ({"transpose": True}, "unknown key 'transpose'; the keys are from, to"),
        ({"from": []}, "from must be"),
        ({"to": ""}, "to must be"),
        ({"to": ["a", "b"]}, "a list in to needs split"),
        ({"from": ["a", "b"], "to": "c"}, "a list in from needs concat"),
        ({"from": ["a", "b"], "concat": 0}, "concat needs a name in to"),
        ({"from": ["a{n}", "b"], "to": "c", "concat": 0}, "the same fields"),
        ({"split": 0}, "split needs a list in to"),
        ({"to": ["a", "b"], "split": True}, "split must be"),
        ({"to": ["a", "b"], "split": 0, "parts": [1]}, "one length for each"),
        ({"parts": [1]}, "parts needs split or concat"),
        ({"sizes": {"h": 2}}, "sizes needs rearrange"),
        ({"rearrange": "o i"}, "rearrange must be"),
        ({"resize": {"axis": 0, "size": -1}}, "resize must be"),
        ({"resize": {"axis": 0, "size": 1, "fill": "ones"}}, "resize must be"),
        ({"drop": "true"}, "drop must be"),
        ({"drop": True, "to": "a"}, "cannot have to"),
        ({"to": "{n}"}, "which from does not have"),
        ({"from": "{x"}, "has no partner"),
        *(
            ({"from": "{x}", "to": text}, "not of the form")
            for text in ("{x.__class__}", "{x[0]}", "{x!r}", "{x:>999999}", "{}", "{0}", "{x:{x}}")
        ),
    ],
    ids=str,
)
def test_a_faulty_rule(source, rule, message):
    with pytest.raises(ValueError, match=f"rule 2 .*{message}"):
        cc.load(source, rules=[{"from": "step"}, {"from": "w"} | rule])


def test_every_faulty_rule_has_a_line_of_its_own(source, tmp_path, command):
    (tmp_path / "r.toml").write_text('[[rule]]\nto = "a"\n[[rule]]\nfrom = "\\u001b"\nvalue = []\n')
    status, _, err = command("convert", source, tmp_path / "out", "--rules", tmp_path / "r.toml")
    assert status == 2
    assert err.splitlines()[1:] == [
        "  rule 1: it has no from",
        "  rule 2 ('\\x1b'): value must be a number, true, false or a string, not []",
    ]


def test_a_name_that_is_neither_a_file_nor_built_in(source):
    with pytest.raises(FileNotFoundError, match=r"\(bert, gpt2, t5\)"):
        cc.load(source, rules="roberta")
