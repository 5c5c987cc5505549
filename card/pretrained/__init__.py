"""Models in the format of Hugging Face's `transformers`: finding, importing and exporting them."""
