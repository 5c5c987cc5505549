"""The tokens that a model is judged on."""

from pathlib import Path

from card.data.corpus import Tokens, token_stream
from card.data.tokenizer import Tokenizer
from flows.config import Config
from flows.prepare import documents_of, prepare, prepared, report_skipped
from flows.workspace import Workspace


def held_out_tokens(workspace: Workspace, text: str | None, config: Config, tokenizer: Tokenizer) -> Tokens:
    """All of a file or folder, or the test split of a corpus."""
    if text is None:
        return prepare(workspace, None, config).tokens("test", tokenizer)
    if corpus := prepared(workspace, text):
        return corpus.tokens("test", tokenizer)
    documents = documents_of(workspace, Path(text), config.settings.data)
    tokens = token_stream(documents, tokenizer)
    report_skipped(documents)
    return tokens
