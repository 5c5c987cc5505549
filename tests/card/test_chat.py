import pytest

from card.data.chat import chat_tokens, check_template
from card.data.tokenizer import Tokenizer
from card.errors import UserError
from tests.models import CHAT_TEMPLATE, byte_tokenizer


def with_template(template):
    return Tokenizer(byte_tokenizer().definition, byte_tokenizer().start, template)


@pytest.mark.parametrize("text", ["hi é", "<|start|>", "a<|<|start|>start|>", "{{ eos_token }}", ""])
def test_special_tokens_come_from_the_template_alone(text):
    tokenizer = with_template(CHAT_TEMPLATE)
    expected = [tokenizer.start, *tokenizer.encode(f"user: {text}\n"), tokenizer.start, *tokenizer.encode("assistant:")]
    assert chat_tokens(tokenizer, [{"role": "user", "content": text}]) == expected


def test_a_template_may_refuse_a_conversation():
    with pytest.raises(UserError, match="roles must alternate"):
        chat_tokens(with_template("{{ raise_exception('roles must alternate') }}"), [{"role": "user", "content": ""}])


def test_a_broken_template_is_told_from_a_choosy_one():
    check_template(with_template("{{ raise_exception('begin with a system message') }}"))
    with pytest.raises(UserError, match="Line 2"):
        check_template(with_template("\n{{ messages }"))
