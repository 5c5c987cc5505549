"""The tokens that a model is judged on."""

from collections.abc import Sequence

from card.data.bulk import Tokens, token_stream
from card.data.reading.documents import Documents
from card.data.tokenizer import Tokenizer
from flows import sources
from flows.config import Config
from flows.prepare import prepare
from flows.stored_corpora import prepared
from flows.workspace import Workspace


def held_out_tokens(workspace: Workspace, texts: Sequence[str], config: Config, tokenizer: Tokenizer) -> Tokens:
    """All of some files, or the test split of a corpus."""
    if corpus := prepared(workspace, texts) if texts else prepare(workspace, texts, config):
        return corpus.tokens("test", tokenizer)
    documents = Documents(sources.listing_of(workspace, texts), config.settings.data)
    tokens = token_stream(documents, tokenizer)
    sources.tell(sources.remarks(documents.findings, config.settings.data))
    return tokens
