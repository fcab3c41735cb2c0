import io
import runpy
from pathlib import Path

import pytest

from mila.applications import PretrainedDecoder
from tests.applications.chatting import chatty, said, script

EXAMPLE = Path(__file__).parents[2] / "examples/chat.py"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    def run(lines, *arguments):
        monkeypatch.setattr("sys.argv", ["chat.py", str(tmp_path), *arguments])
        monkeypatch.setattr("sys.stdin", io.StringIO("\n".join(lines)))
        runpy.run_path(str(EXAMPLE), run_name="__main__")
        return capsys.readouterr()

    return run


def test_a_conversation_outlasts_the_context_and_too_long_a_line(run, tmp_path, monkeypatch):
    script(monkeypatch, chatty(tmp_path).tokenizer.encode("Yes.<|im_end|>").ids)
    printed = run(["7" * 30, "", "7" * 30, "7" * 200, "7" * 30], "--system", "Hello")
    assert printed.out.count("Yes.") == 3
    assert "oldest messages are forgotten" in printed.err
    assert "context of 128 tokens" in printed.err


def test_an_interrupted_reply_stays_until_it_is_cleared(run, tmp_path, monkeypatch):
    chatty(tmp_path)
    asked = []

    def chat(self, messages, **settings):
        asked.append(messages)
        yield "Well"
        raise KeyboardInterrupt

    monkeypatch.setattr(PretrainedDecoder, "chat", chat)
    assert run(["a", "b", "/clear", "c"]).out.count("Well [interrupted]") == 3
    assert asked == [[said("a")], [said("a"), said("Well", "assistant"), said("b")], [said("c")]]


def test_a_model_without_a_template_is_refused(run, tmp_path):
    chatty(tmp_path, chat_template=None)
    with pytest.raises(SystemExit, match="no chat template"):
        run(["Hi"])
