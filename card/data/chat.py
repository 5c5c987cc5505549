"""A conversation as a prompt, by the model's chat template."""

import re
import secrets

from jinja2 import TemplateError, TemplateSyntaxError
from transformers.utils.chat_template_utils import render_jinja_template

from card.data.tokenizer import Tokenizer
from card.errors import UserError


def check_template(tokenizer: Tokenizer) -> None:
    """Refuse one that no conversation could use."""
    try:
        chat_tokens(tokenizer, [{"role": "user", "content": ""}])
    except UserError as error:
        if isinstance(cause := error.__context__, TemplateSyntaxError):
            raise UserError(f"Line {cause.lineno} of its chat_template.jinja is broken: {cause.message}.") from None


def chat_tokens(tokenizer: Tokenizer, messages: list[dict[str, str]]) -> list[int]:
    """Special tokens come from the template alone: in a message, their spelling is text."""
    token_of = {spelling: token for token, spelling in tokenizer.specials.items()}
    special = re.compile(f"({'|'.join(map(re.escape, sorted(token_of, key=len, reverse=True)))})")
    # A mark that nobody can guess breaks each spelling in a message, until the template's own have been found.
    mark = str(secrets.randbits(100))

    def broken(text: str) -> str:
        return special.sub(lambda found: found[0][0] + mark + found[0][1:], text)

    conversation = [{key: broken(value) for key, value in message.items()} for message in messages]
    try:
        (text,), _ = render_jinja_template(
            [conversation], chat_template=tokenizer.chat_template, add_generation_prompt=True, **tokenizer.markers.roles
        )
    except (TemplateError, TypeError) as error:
        raise UserError(f"The model's chat template does not take these messages: {error}") from None
    if mark not in text:
        return tokenizer.encode(text, specials=True)
    tokens: list[int] = []
    for place, part in enumerate(special.split(text)):
        tokens += [token_of[part]] if place % 2 else tokenizer.encode(part.replace(mark, ""))
    return tokens
